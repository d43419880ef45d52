// Makes a page look like a newer copy of itself, touching only what differs, so scroll, focus and open panels stay.
// An element with data-kept holds something that the server's copy lacks, and is left alone.
export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.hasAttribute("data-kept")) return;
  const viewers = (name) => name === "open" && old.localName === "details";
  for (const { name } of [...old.attributes]) {
    if (!viewers(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (!viewers(name) && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

function morphChildren(old, fresh) {
  // A form's id is read as an attribute, since a field named "id" would hide the property.
  const key = (node) => `${node.nodeName}#${node.getAttribute?.("id") ?? ""}`;
  const spare = Map.groupBy(old.childNodes, key);
  const pairs = [...fresh.childNodes].map((node) => [spare.get(key(node))?.shift(), node]);
  for (const nodes of spare.values()) nodes.forEach((node) => node.remove());
  // Moving an element would take its focus away, so text moves around elements rather than they around text.
  const elements = pairs.filter(([, node]) => node.nodeType === Node.ELEMENT_NODE);
  let next = old.firstElementChild;
  for (const [match, node] of elements) {
    if (match && match === next) next = next.nextElementSibling;
    else old.insertBefore(match ?? node, next);
  }
  let following = null;
  for (const [match, node] of pairs.toReversed()) {
    const placed = match ?? node;
    const isText = node.nodeType !== Node.ELEMENT_NODE;
    if (isText && (placed.parentNode !== old || placed.nextSibling !== following)) old.insertBefore(placed, following);
    if (match) morph(match, node);
    following = placed;
  }
}
