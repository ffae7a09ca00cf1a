// Nodes, a page at a time.

import { h } from "../dom.js";
import { count, number } from "../format.js";
import { card, empty, field, heading, pager, quiet, table } from "../parts.js";
import { href } from "../route.js";
import { findNode, nodeDetails, nodeState, resourceUsage, usage } from "./node.js";

const PAGE = 50;

export default {
  tab: "Nodes",
  title: () => "Nodes",
  async load(api, { query }) {
    const nodes = api.get("nodes", { search: query.search, limit: PAGE, continue: query.continue });
    const [list, node] = await Promise.all([nodes, query.node && findNode(api, query.node)]);
    return { list, node };
  },
  draw({ list, node }, { query }) {
    const link = (name) => href("nodes", { ...query, node: name });
    const columns = [
      ["Node", ({ name, gpuModel }) => [h("a.name", { href: link(name) }, name), h("div.quiet.small", {}, gpuModel)]],
      ["Rack", ({ rack }) => rack || quiet("–"), "extra"],
      ["State", nodeState],
      ["GPU", ({ gpus }) => usage("gpu", gpus.used, gpus.held, gpus.total)],
      ["CPU", (each) => resourceUsage(each, "cpu"), "extra"],
      ["Memory", (each) => resourceUsage(each, "memory"), "extra"],
      ["Pods", ({ pods }) => number(pods), "number"],
    ];
    const nothing = query.search ? empty("No node matches") : empty("No nodes", "Nothing can run until one joins.");
    const content = [list.items.length ? table(columns, list.items, ({ name }) => name) : nothing, pager(list, query)];
    return [
      heading("Nodes", "What pods have asked for, of what each node offers.", field("search", "Search nodes", query)),
      h(
        "div.map",
        {},
        card(query.search ? "Matching nodes" : "All nodes", content, quiet(count(list.total, "node"))),
        query.node && nodeDetails(node, query.node, link("")),
      ),
    ];
  },
};
