// A page of several paged lists under one filter.

import { get } from "../lib/api.js";
import { plural } from "../lib/format.js";
import { filter, reload } from "../lib/live.js";
import { parameter } from "../lib/route.js";
import { Pager } from "./table.js";
import { emptyState, heading, panel, searchBox } from "./widgets.js";

/** @import { Content } from "../lib/dom.js" */
/** @typedef {{ reset: () => void, load: () => Promise<() => Content> }} PagedList */

const PAGE_SIZE = 20;

/**
 * @template T
 * @param {{ title: string, noun: string, advice: string }} list The API has it under the plural of `noun`.
 * @param {(items: T[]) => Content} rows
 * @returns {PagedList}
 */
export function pagedList({ title, noun, advice }, rows) {
  const pager = new Pager(reload);
  return {
    reset: () => pager.reset(),
    async load() {
      const search = parameter("search");
      /** @type {import("../lib/model.js").List<T>} */
      const { items, next, total } = await get([`${noun}s`], { search, cursor: pager.cursor, limit: PAGE_SIZE });
      const nothing = emptyState(`No ${noun}s`, search ? `None matches “${search}”.` : advice);
      return () =>
        panel(title, null, total ? rows(items) : nothing, pager.view(next, total ? plural(total, noun) : ""));
    },
  };
}

/**
 * @param {{ title: string, note?: string }} page
 * @param {PagedList[]} lists
 * @returns {import("../lib/live.js").Page}
 */
export function listsPage(page, lists) {
  /** @param {string} search */
  function change(search) {
    lists.forEach((list) => list.reset());
    filter({ search });
  }

  return {
    title: page.title,
    async load() {
      const views = await Promise.all(lists.map((list) => list.load()));
      return () => [
        heading(page, searchBox("Filter", parameter("search"), change)),
        ...views.flatMap((view) => view()),
      ];
    },
  };
}
