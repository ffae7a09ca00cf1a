// One node: its room, and what runs on it.

import { h } from "../dom.js";
import { amount, byInterest, count, number, resourceName } from "../format.js";
import { badge, card, empty, facts, jobLink, meter, note, quiet, table } from "../parts.js";
import { jobHref } from "../route.js";

export async function findNode(api, name) {
  return (await api.get("nodes", { name })).items[0];
}

export function nodeState({ ready, cordoned }) {
  return [
    !ready && badge("Not ready", "bad"),
    cordoned && badge("Cordoned", "room"),
    ready && !cordoned && badge("Ready", "good"),
  ];
}

export function usage(resource, used = 0, held = 0, total = 0) {
  if (!total) return quiet("–");
  const figures = `${amount(resource, used)} / ${amount(resource, total)}`;
  const label = held ? `${figures}, and ${amount(resource, held)} reserved` : figures;
  return h("div.usage", {}, figures, meter(label, { used, held }, total));
}

export const resourceUsage = (node, name) => usage(name, node.used[name], node.held[name], node.capacity[name]);

export function nodeDetails(node, name, back) {
  const close = h("a", { href: back, "data-reveal": name }, "Close");
  if (!node) return card(name, empty("No such node", "It has left the cluster."), close);
  const resources = Object.keys(node.capacity)
    .filter((each) => node.capacity[each])
    .sort(byInterest);
  const columns = [
    ["Job", jobLink],
    ["GPUs", ({ gpus }) => number(gpus), "number"],
  ];
  const content = [
    facts([
      ["State", nodeState(node)],
      ["Rack", node.rack],
      ["GPU model", node.gpuModel],
      ["Reserved for", node.heldFor.length > 0 && node.heldFor.map((job) => h("div", { key: jobHref(job) }, jobLink(job)))],
      ...resources.map((each) => [resourceName(each), resourceUsage(node, each)]),
    ]),
    node.jobs.length > 0 && table(columns, node.jobs, jobHref),
    node.otherJobs > 0 && note(`Not listed: ${count(node.otherJobs, "job")}.`),
    !node.jobs.length && !node.otherJobs && note("No job runs here."),
  ];
  return card(name, content, close);
}
