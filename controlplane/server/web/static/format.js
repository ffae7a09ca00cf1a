// Numbers, resources and times as people say them.

const NUMBER = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const BYTES = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
const SPANS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
  ["s", 1],
];
const NAMES = new Map(Object.entries({ cpu: "CPU", memory: "Memory", pods: "Pods", "nvidia.com/gpu": "GPU" }));

export const number = (value) => NUMBER.format(value);
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;
export const percent = (part, whole) => `${whole ? Math.round((100 * part) / whole) : 0}%`;
export const resourceName = (resource) => NAMES.get(resource) ?? resource;
export const isGpu = (resource) => resource.endsWith("/gpu");
export const sum = (values) => values.reduce((total, value) => total + value, 0);

/** "NodeSelector" becomes "Node selector". */
export function words(code) {
  const spaced = code.replace(/(?<=[a-z])[A-Z]/g, (letter) => ` ${letter.toLowerCase()}`);
  return spaced === "Numa" ? "NUMA" : sentence(spaced);
}

export const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);

export function amount(resource, value) {
  if (!/^(memory|ephemeral-storage|hugepages-.*)$/.test(resource) || !value) return number(value);
  const power = Math.min(Math.max(0, Math.floor(Math.log2(value) / 10)), BYTES.length - 1);
  return `${number(Number((value / 1024 ** power).toPrecision(3)))} ${BYTES[power]}`;
}

/** Devices first, since they are what is scarce. */
export function byInterest(first, second) {
  const rank = (resource) => (isGpu(resource) ? -2 : ["cpu", "memory", "pods"].indexOf(resource));
  return rank(first) - rank(second) || first.localeCompare(second);
}

export function amounts(byResource) {
  const named = Object.keys(byResource ?? {}).filter((resource) => resource !== "pods" && byResource[resource]);
  const said = (resource) => [amount(resource, byResource[resource]), resource !== "memory" && resourceName(resource)];
  return (
    named
      .sort(byInterest)
      .map((resource) => said(resource).filter(Boolean).join(" "))
      .join(" · ") || "–"
  );
}

export function span(seconds) {
  const index = SPANS.findIndex(([, length]) => seconds >= length);
  if (index < 0) return "0 s";
  const [[unit, length], [smaller, part] = []] = SPANS.slice(index);
  const rest = index < 2 && Math.floor((seconds % length) / part);
  return `${Math.floor(seconds / length)} ${unit}${rest ? ` ${rest} ${smaller}` : ""}`;
}

export const since = (time) => (Date.now() - Date.parse(time)) / 1000;
export const fromNow = (time) => (since(time) >= 0 ? "any moment" : `in ${span(-since(time))}`);

export function clock(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : date.toLocaleString();
}

/** Timestamps in a sentence become the reader's time. Those in quotes are a user's own words. */
export const inLocalTime = (text) => text?.replace(/(?<= )\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ/g, clock);

/** Cloud providers' node names differ only at their ends. This gives what each has beyond the part that all share. */
export function shortener(names) {
  const longest = Math.max(0, ...names.map(({ length }) => length));
  let shared = names[0] ?? "";
  while (shared && !names.every((name) => name.startsWith(shared) && name !== shared)) shared = shared.slice(0, -1);
  const cut = shared.search(/[^-.]*$/);
  return (name) => (longest > 14 && cut > 3 ? `…${name.slice(cut)}` : name);
}

/** "ClusterQueue/vision" becomes "vision". */
export const queueName = (id) => id.slice(id.indexOf("/") + 1);
