// The GPUs of every node, rack by rack.

import { h } from "../dom.js";
import { count, number, percent, shortener, sum } from "../format.js";
import { empty, heading, legend, note, pager } from "../parts.js";
import { href } from "../route.js";
import { findNode, nodeDetails } from "./node.js";

const RACKS_PER_PAGE = 250;
// Beyond these, a node is one cell that fills up, and not a row of its GPUs.
const MOST_DETAILED = { nodes: 256, gpus: 16 };

const { compare } = new Intl.Collator("en", { numeric: true });
const byName = (one, other) => compare(one.name, other.name);

export default {
  tab: "GPU map",
  title: () => "GPU map",
  async load(api, { query }) {
    const racks = api.get("racks", { limit: RACKS_PER_PAGE, continue: query.continue });
    const [list, node] = await Promise.all([racks, query.node && findNode(api, query.node)]);
    return { list, node };
  },
  draw({ list, node }, { query }) {
    const withGpus = ({ name, nodes }) => ({ name, nodes: nodes.filter(({ gpus }) => gpus.total > 0).sort(byName) });
    const racks = list.items
      .map(withGpus)
      .filter(({ nodes }) => nodes.length)
      .sort(byName);
    const all = racks.flatMap(({ nodes }) => nodes);
    const detailed = all.length <= MOST_DETAILED.nodes && all.every(({ gpus }) => gpus.total <= MOST_DETAILED.gpus);
    const about = list.label ? ["Racks by the node label ", h("code", {}, list.label)] : "No node has a rack label";
    const key = legend({
      used: "Allocated",
      held: "Reserved for a job",
      free: "Free",
      cordoned: "Cordoned",
      down: "Not ready",
    });
    const map = h(
      "div.racks",
      { class: detailed ? "detailed" : "dense" },
      racks.map((each) => rack(each, detailed, query)),
    );
    return [
      heading("GPU map", about, key),
      h(
        "div.map",
        {},
        h("div.page", {}, racks.length ? map : nothing(list, query), pager(list, query)),
        query.node && nodeDetails(node, query.node, href("gpus", { ...query, node: "" })),
      ),
      racks.length > 0 && !query.node && note("Choose a node to see what runs on it."),
    ];
  },
};

function nothing(list, query) {
  const title = list.continue || query.continue ? "No GPUs in these racks" : "No GPUs";
  return empty(title, h("a", { href: href("nodes") }, "See the nodes"));
}

function rack({ name, nodes }, detailed, query) {
  const [used, total] = ["used", "total"].map((part) => sum(nodes.map(({ gpus }) => gpus[part])));
  const short = shortener(nodes.map((node) => node.name));
  const use = h("span.quiet.small", { title: percent(used, total) }, `${number(used)} / ${number(total)}`);
  return h(
    "section.card.rack",
    { key: name ?? "", class: nodes.length > 64 && "large" },
    h("header", {}, h("h2", {}, name || "No rack"), use),
    h(
      "div.cells",
      { "data-arrows": true },
      nodes.map((node, index) => cell(node, index, detailed && short, query)),
    ),
  );
}

/** With `short`, which gives its name, a node is a row of its GPUs. */
function cell({ name, ready, cordoned, gpus: { total, used, held } }, index, short, query) {
  const states = [
    `${number(used)} of ${count(total, "GPU")} allocated`,
    held && `${number(held)} reserved`,
    cordoned && "cordoned",
    !ready && "not ready",
  ];
  const label = `${name}: ${states.filter(Boolean).join(", ")}`;
  const fill = (first, size) => ({ taken: filled(used - first, size), kept: filled(used + held - first, size) });
  const attributes = {
    key: name,
    href: href("gpus", { ...query, node: name }),
    class: ready ? cordoned && "cordoned" : "down",
    title: label,
    "aria-label": label,
    "aria-current": name === query.node && "true",
    tabindex: index > 0 && "-1",
  };
  if (!short) return h("a.cell", { ...attributes, vars: fill(0, total) });
  const cards = Array.from({ length: total }, (_, card) => h("i.cell", { vars: fill(card, 1) }));
  return h("a.node", attributes, h("span", {}, short(name)), cards);
}

const filled = (part, size) => percent(Math.min(Math.max(part, 0), size), size);
