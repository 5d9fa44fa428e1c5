// The sections that the sidebar and the keyboard shortcuts lead to.

/**
 * The console's navigation. `key` follows `g` as a shortcut, and `within` names the pages below.
 * @type {{ path: string, label: string, icon: import("./icons.js").IconName, key: string, within?: string[] }[]}
 */
export const SECTIONS = [
  { path: "", label: "Overview", icon: "overview", key: "o" },
  { path: "queues", label: "Queues", icon: "queues", key: "q", within: ["queue", "message"] },
  { path: "failures", label: "Failures", icon: "warning", key: "f" },
  { path: "jobs", label: "Jobs", icon: "jobs", key: "j", within: ["job"] },
  { path: "routing", label: "Routing", icon: "routing", key: "r" },
  { path: "connectors", label: "Connectors", icon: "connectors", key: "n", within: ["connector"] },
  { path: "connections", label: "Connections", icon: "connections", key: "c" },
  { path: "send", label: "Send", icon: "send", key: "s" },
];
