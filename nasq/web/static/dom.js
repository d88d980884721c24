// Builds elements, and changes a part of the page without disturbing the reader.
"use strict";

const $ = (selector, within = document) => within.querySelector(selector);

// Create an element with attributes. Children that are strings become text, never markup.
function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) if (value != null) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

// Make `children` the content of `target`, but keep each node that is already there, so that the selection, the focus
// and the scrolling stay. Nodes are matched in order by their tag, or by `data-key` if they have one.
function patch(target, children) {
  const kindOf = (node) => `${node.nodeName} ${node.dataset?.key ?? ""}`;
  const unused = new Map();
  for (const node of target.childNodes) unused.get(kindOf(node))?.push(node) ?? unused.set(kindOf(node), [node]);
  const nodes = [...children].map((fresh) => patched(unused.get(kindOf(fresh))?.shift(), fresh));
  for (const node of [...unused.values()].flat()) node.remove();
  let next = target.firstChild;
  for (const node of nodes) {
    if (node === next) next = next.nextSibling;
    else target.insertBefore(node, next);
  }
}

function patched(node, fresh) {
  if (!node) return fresh;
  if (node.nodeType === Node.TEXT_NODE) {
    let same = 0;
    while (same < node.length && node.data[same] === fresh.data[same]) same++;
    if (node.data !== fresh.data) node.replaceData(same, node.length, fresh.data.slice(same));
  } else if (!node.isEqualNode(fresh)) {
    for (const name of node.getAttributeNames()) if (name !== "open" && !fresh.hasAttribute(name)) node.removeAttribute(name);
    for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
    patch(node, fresh.childNodes);
  }
  return node;
}
