// One resource of a queue, as a bar: its own use, what it borrows, and where its quota ends.

import { h } from "../dom.js";
import { amount, byInterest, resourceName } from "../format.js";
import { legend, meter, quiet } from "../parts.js";

export const quotaLegend = () => legend({ used: "Within quota", borrowed: "Borrowed" });
export const sorted = (resources) => resources.toSorted((one, other) => byInterest(one.resource, other.resource));

export function quota({ flavor, resource, nominal, used, borrowed, limit }, withFlavor) {
  const said = (value) => amount(resource, value);
  const whole = nominal || limit || 0;
  const figures = whole ? `${said(used)} / ${said(whole)}` : said(used);
  const bound = limit === null || limit === undefined ? "no limit" : `limit ${said(limit)}`;
  const label = `${said(used)} used, quota ${said(nominal ?? 0)}, ${said(borrowed ?? 0)} borrowed, ${bound}`;
  return h(
    "div.quota",
    { key: `${flavor} ${resource}` },
    h("span.resource", {}, resourceName(resource), withFlavor && flavor && quiet(` ${flavor}`)),
    meter(label, { used: used - borrowed, borrowed }, Math.max(whole, used), nominal),
    h("span.figures", {}, figures, borrowed > 0 && h("em", {}, ` +${said(borrowed)}`)),
  );
}
