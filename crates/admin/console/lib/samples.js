// The recent statistics that the charts draw.

import { MINUTE, SECOND } from "./format.js";

/** @import { Counters, Depths } from "./model.js" */
/** @typedef {{ now: number, messages: Depths, counters: Counters }} Sample */

/** The last five minutes of a virtual host or a queue, as the console saw them. */
export class Samples {
  /** @type {Sample[]} */
  #kept = [];

  /** @param {Sample} sample */
  add({ now, messages, counters }) {
    // Over a shorter step, one message would look like a spike.
    if (Math.abs(now - (this.#kept.at(-1)?.now ?? 0)) < SECOND) return;
    this.#kept = this.#kept.filter((sample) => sample.now < now && sample.now >= now - 5 * MINUTE);
    this.#kept.push({ now, messages, counters });
  }

  get times() {
    return this.#kept.map(({ now }) => now);
  }

  /** @param {keyof Depths} state */
  depths(state) {
    return this.#kept.map(({ messages }) => messages[state]);
  }

  /**
   * Per second, for each time but the first. A counter falls on a restart, which counts as no traffic.
   * @param {keyof Counters} counter
   */
  rates(counter) {
    return this.#kept.slice(1).map(({ now, counters }, index) => {
      const before = this.#kept[index];
      return (Math.max(0, counters[counter] - before.counters[counter]) * SECOND) / (now - before.now);
    });
  }
}
