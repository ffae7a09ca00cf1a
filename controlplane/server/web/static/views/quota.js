// One resource of a queue, as a bar: its own use, what it borrows, and where its quota ends.

import { h } from "../dom.js";
import { amount, byInterest, resourceName } from "../format.js";
import { legend, meter, quiet } from "../parts.js";

export const quotaLegend = () => legend({ used: "Within quota", borrowed: "Borrowed", held: "Reserved for a job" });
export const sorted = (resources) => resources.toSorted((one, other) => byInterest(one.resource, other.resource));

/** The queue's scarcest resource, in the flavor of which it uses the largest part. */
export function fullest(resources) {
  const rows = resources.filter(({ resource }) => resource === sorted(resources)[0].resource);
  const part = ({ used, nominal }) => used && used / (nominal ?? Infinity);
  return quota(rows.toSorted((one, other) => part(other) - part(one) || 0)[0], rows.length > 1);
}

export function quota({ flavor, resource, nominal, used, borrowed, held, limit }, withFlavor) {
  const said = (value) => amount(resource, value);
  const whole = nominal ?? limit;
  const figures = whole === null ? said(used) : `${said(used)} / ${said(whole)}`;
  const bound = limit === null || limit === undefined ? "no limit" : `limit ${said(limit)}`;
  const label = `${said(used)} used, quota ${said(nominal ?? 0)}, ${said(borrowed ?? 0)} borrowed, ${said(held)} reserved, ${bound}`;
  return h(
    "div.quota",
    { key: `${flavor} ${resource}` },
    h("span.resource", {}, resourceName(resource), withFlavor && flavor && quiet(` ${flavor}`)),
    meter(label, { used: used - borrowed, borrowed, held }, Math.max(whole, used + held), nominal),
    h("span.figures", {}, figures, borrowed > 0 && h("em", {}, ` +${said(borrowed)}`)),
  );
}
