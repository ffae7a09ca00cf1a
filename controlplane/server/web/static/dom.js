// Views describe elements, and `patch` changes only what differs, so focus, scroll and selection outlast a refresh.
// Text becomes text nodes: nothing here parses markup.

/** `h("a.chip", {href}, "text")`. `key` pairs an element with its last version; `vars` sets CSS variables. */
export function h(selector, attributes, ...content) {
  const [tag, ...classes] = selector.split(".");
  const { key, vars, class: more, ...rest } = attributes ?? {};
  const names = [...classes, more].filter(Boolean).join(" ");
  return { tag, key, vars, attributes: names ? { class: names, ...rest } : rest, children: flatten(content) };
}

export function patch(parent, ...content) {
  patchChildren(parent, flatten(content));
}

/** The fields that have been typed in since the user last went anywhere. What they hold is newer than the URL. */
export const edited = new Set();

const absent = (value) => value === null || value === undefined || value === false;
const described = new WeakMap();

function flatten(content) {
  const present = content.flat(Infinity).filter((child) => !absent(child) && child !== "");
  return present.map((child) => (child.tag ? child : String(child)));
}

function identity(child) {
  return typeof child === "string" ? "" : `${child.tag} ${child.key ?? child.attributes.class ?? ""}`;
}

function patchChildren(parent, children) {
  const spare = Map.groupBy(parent.childNodes, (node) => identity(described.get(node)));
  for (const nodes of spare.values()) nodes.reverse();
  const nodes = children.map((child) => update(spare.get(identity(child))?.pop(), child));
  for (const unused of spare.values()) for (const node of unused) node.remove();
  // A node that is moved loses focus and selection, so the others move around the one that has either.
  const selection = getSelection();
  const held = selection.isCollapsed ? document.activeElement : selection.anchorNode;
  let next = parent.firstChild;
  for (const node of nodes) {
    if (node === next || node.contains(held)) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
}

function update(node, child) {
  if (typeof child === "string") {
    node ??= document.createTextNode(child);
    if (node.data !== child) node.data = child;
  } else {
    node ??= document.createElement(child.tag);
    patchChildren(node, child.children);
    patchAttributes(node, described.get(node) ?? { attributes: {} }, child);
  }
  described.set(node, child);
  return node;
}

function patchAttributes(element, before, { attributes, vars }) {
  for (const name in before.attributes) if (!(name in attributes)) element.removeAttribute(name);
  for (const [name, value] of Object.entries(attributes)) {
    if (value === before.attributes[name]) continue;
    if (absent(value)) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  for (const name in vars) if (vars[name] !== before.vars?.[name]) element.style.setProperty(`--${name}`, vars[name]);
  if ("value" in attributes && !edited.has(element)) element.value = attributes.value;
}
