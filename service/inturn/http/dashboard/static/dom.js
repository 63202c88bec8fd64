// Building and updating the page. Strings only ever become text nodes, so no key or error can be markup.

const SVG_TAGS = new Set(["svg", "path", "line"]);
// The user or the focus sets these, not a view.
const OWN_ATTRIBUTES = new Set(["open", "tabindex"]);

export function h(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (isShown(value)) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => isShown(child) && child !== ""));
  return node;
}

// Changes only what differs, so that a refresh leaves focus, selections and typed text alone.
// If what has the focus goes, the nearest thing around it takes it over, and the keyboard goes on from there.
export function show(parent, ...children) {
  const around = [];
  for (let node = document.activeElement; node; node = node.parentElement) around.push(node);
  updateChildren(parent, h("div", {}, children));
  if (around[0] === document.activeElement) return;
  const heir = around.find((node) => node.isConnected && node.offsetHeight) ?? document.body;
  const target = heir === document.body ? document.querySelector("main") : heir;
  if (target.tabIndex < 0) target.tabIndex = -1;
  target.focus({ preventScroll: true });
}

function isShown(value) {
  return value !== null && value !== undefined && value !== false;
}

function updateChildren(current, wanted) {
  const news = [...wanted.childNodes];
  const names = new Set(news.map(nameOf));
  for (const old of [...current.childNodes]) {
    if (nameOf(old) && !names.has(nameOf(old))) old.remove();
  }
  const named = new Map([...current.childNodes].filter(nameOf).map((old) => [nameOf(old), old]));
  news.forEach((node, position) => {
    const here = current.childNodes[position] ?? null;
    // A named row never turns into another, or the button under the cursor would act on something else.
    const old = nameOf(node) ? named.get(nameOf(node)) : here && !nameOf(here) ? here : null;
    named.delete(nameOf(node));
    const kept = old?.nodeName === node.nodeName ? old : node;
    if (kept !== here) current.insertBefore(kept, here);
    if (kept === old) update(old, node);
  });
  while (current.childNodes.length > news.length) current.lastChild.remove();
}

function nameOf(node) {
  return node.dataset?.name;
}

function update(current, wanted) {
  if (current.nodeType === Node.TEXT_NODE) {
    if (current.data !== wanted.data) current.data = wanted.data;
    return;
  }
  for (const name of current.getAttributeNames()) {
    if (!wanted.hasAttribute(name) && !OWN_ATTRIBUTES.has(name)) current.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  current.onclick = wanted.onclick;
  current.onsubmit = wanted.onsubmit;
  updateChildren(current, wanted);
}
