// All that a page shows follows from the URL's fragment: #/page/part/part?name=value

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const [page = "", ...parts] = path.split("/").filter(Boolean).map(decode);
  return { page, parts, query: Object.fromEntries(new URLSearchParams(query)) };
}

export function href(path, query = {}) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${[path].flat().map(encodeURIComponent).join("/")}${text && `?${text}`}`;
}

/** This page with other parameters, from the start of its list unless they say otherwise. */
export function hrefWith(changes) {
  const { page, parts, query } = currentRoute();
  return href([page, ...parts], { ...query, continue: "", skipped: "", ...changes });
}

export const jobHref = (job) => href(["jobs", job.namespace, job.kind, job.name]);

function decode(part) {
  try {
    return decodeURIComponent(part);
  } catch {
    return part;
  }
}
