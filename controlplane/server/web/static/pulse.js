// Says how fresh the page is.

import { h, patch } from "./dom.js";

const [pulse, trouble] = ["pulse", "trouble"].map((id) => document.getElementById(id));

/** `state` is Live, Paused, Loading, Stale, Disconnected or empty. `warning` goes across the top of the page. */
export function showPulse(state, warning = "") {
  document.body.dataset.pulse = state;
  patch(pulse, state);
  patch(trouble, warning && h("p", {}, warning));
}
