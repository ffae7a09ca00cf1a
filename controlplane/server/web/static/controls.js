// Filters and keys. Views have no handlers: a field named after a parameter of the URL sets that parameter.

import { hrefWith } from "./route.js";

const TYPING_MS = 200;
const STEPS = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 };

export function listen(main) {
  let typing;
  main.addEventListener("input", ({ target }) => {
    clearTimeout(typing);
    // Replaced, so that Back does not undo a search letter by letter.
    const apply = () => target.isConnected && location.replace(hrefWith({ [target.name]: target.value.trim() }));
    typing = setTimeout(apply, target.tagName === "SELECT" ? 0 : TYPING_MS);
  });
  document.getElementById("skip").addEventListener("click", () => main.focus());
  document.addEventListener("keydown", (event) => {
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
