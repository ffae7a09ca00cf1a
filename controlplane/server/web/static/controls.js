// Filters and keys. Views have no handlers: a field named after a parameter of the URL sets that parameter.

import { edited } from "./dom.js";
import { hrefWith } from "./route.js";

const TYPING_MS = 200;
const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

let applied;

/** Whether the URL is one that typing has led to. After any other, the fields show what the URL says. */
export function isFromTyping() {
  const typed = location.hash === applied;
  applied = null;
  if (!typed) edited.clear();
  return typed;
}

export function listen(main) {
  let typing;
  const apply = () => {
    const fields = [...edited].filter((field) => field.isConnected);
    if (!fields.length) return;
    // Replaced, so that Back does not undo a search letter by letter.
    location.replace((applied = hrefWith(Object.fromEntries(fields.map(({ name, value }) => [name, value.trim()])))));
  };
  main.addEventListener("input", ({ target }) => {
    edited.add(target);
    clearTimeout(typing);
    typing = setTimeout(apply, target.tagName === "SELECT" ? 0 : TYPING_MS);
  });
  document.getElementById("skip").addEventListener("click", () => main.focus());
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") main.querySelector("[data-reveal]")?.click();
    if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
    const next = event.key === "/" ? main.querySelector("input[type=search]") : neighbour(event);
    if (!next) return;
    event.preventDefault();
    next.focus();
  });
}

/** A group of many links is one stop for Tab, and arrows move within it. */
function neighbour({ target, key }) {
  const group = key in STEPS && target.closest("[data-arrows]");
  const links = group ? [...group.querySelectorAll("a")] : [];
  return links[links.indexOf(target) + STEPS[key]];
}
