// The page that lists the connectors.

import { connectorTable } from "../views/connectors.js";
import { listsPage, pagedList } from "../views/lists.js";

export const connectorsPage = () =>
  listsPage({ title: "Connectors", note: "What the broker forwards, loads and reports by itself." }, [
    pagedList(
      {
        title: "Forwarders, file sources and alerts",
        noun: "connector",
        advice: "Each [[forwarder]], [[file_source]] and [[alert]] of the configuration shows here.",
      },
      connectorTable,
    ),
  ]);
