// Keeps one page fresh: one refresh at a time, and none while the tab is hidden or paused.

import { Api } from "./api.js";

const PERIOD_MS = 2000;
const LONGEST_REST_MS = 15_000;
const STALE_AFTER_MS = 5000;
// A replica that answers slowly is busy scheduling, and is asked less often.
const REST_PER_WAIT = 5;

export class Live {
  paused = false;
  #request = new AbortController();
  #timer;
  #failures = 0;

  /** `load(api)` gets the data for `show`. `fail(error)` says whether to try again. `late()` hears of a long wait. */
  constructor(handlers) {
    this.handlers = handlers;
    document.addEventListener("visibilitychange", () => {
      if (document.hidden) clearTimeout(this.#timer);
      else if (!this.paused) this.refresh();
    });
  }

  async refresh() {
    const { load, show, fail, late } = this.handlers;
    this.#stop();
    const { signal } = (this.#request = new AbortController());
    const began = performance.now();
    const overdue = setTimeout(() => signal.aborted || late(), STALE_AFTER_MS);
    try {
      const data = await load(new Api(signal));
      if (signal.aborted) return;
      show(data);
      this.#failures = 0;
      this.#rest(Math.max(PERIOD_MS, REST_PER_WAIT * (performance.now() - began)));
    } catch (error) {
      if (!signal.aborted && fail(error)) this.#rest(PERIOD_MS * 1.5 ** this.#failures++);
    } finally {
      clearTimeout(overdue);
    }
  }

  togglePause() {
    this.paused = !this.paused;
    if (this.paused) clearTimeout(this.#timer);
    else this.refresh();
  }

  #stop() {
    clearTimeout(this.#timer);
    this.#request.abort();
  }

  #rest(milliseconds) {
    if (this.paused || document.hidden) return;
    this.#timer = setTimeout(() => this.refresh(), Math.min(milliseconds, LONGEST_REST_MS));
  }
}
