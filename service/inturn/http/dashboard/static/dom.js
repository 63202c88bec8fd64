// Building and updating the page. Strings only ever become text nodes, so no key or error can be markup.

const SVG_TAGS = new Set(["svg", "path", "line"]);

export function h(tag, attributes = {}, ...children) {
  const node = SVG_TAGS.has(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node[name] = value;
    else if (isShown(value)) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter(isShown));
  return node;
}

// Changes only what differs, so that a refresh leaves focus, selections and typed text alone.
export function show(parent, ...children) {
  updateChildren(parent, h("div", {}, children));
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
  news.forEach((node, position) => {
    const old = current.childNodes[position];
    // A named row never turns into another, or the button under the cursor would act on something else.
    if (old?.nodeName === node.nodeName && nameOf(old) === nameOf(node)) update(old, node);
    else current.insertBefore(node, old ?? null);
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
    if (!wanted.hasAttribute(name) && name !== "open") current.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  current.onclick = wanted.onclick;
  current.onsubmit = wanted.onsubmit;
  updateChildren(current, wanted);
}
