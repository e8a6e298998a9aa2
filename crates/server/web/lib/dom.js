// Describes elements, and changes the document to match, so that a refresh keeps focus, selection and scrolling.
// A string is always text: nothing here, or anywhere in the page, parses markup.

const SVG = "http://www.w3.org/2000/svg";

/** @type {WeakMap<Node, Props>} */
const current = new WeakMap();

/**
 * @param {string} selector A tag with its classes, as in `a.button.primary`.
 * @param {Props} [props]
 * @param {Child[]} children
 * @returns {VNode}
 */
export function h(selector, props = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  return { tag, props: { ...props, class: [...classes, props.class || []].flat().join(" ") || null }, children };
}

/** @param {Element} parent @param {Child} content */
export function render(parent, content) {
  /** @type {(() => void)[]} */
  const afterwards = [];
  patchChildren(parent, [content], afterwards);
  for (const call of afterwards) call();
}

/** For content that depends on the room it has. @param {(width: number) => Child} draw */
export function measured(draw) {
  return h("div", { key: "measured", drawn: (element) => render(element, draw(element.clientWidth)) });
}

/** What is absent keeps its place as empty text, so that its siblings stay the same elements. @param {Child} child @returns {(VNode | string)[]} */
function flatten(child) {
  if (Array.isArray(child)) return child.flatMap(flatten);
  return [child === false || child == null ? "" : typeof child === "number" ? String(child) : child];
}

/** @param {Element} parent @param {Child[]} children @param {(() => void)[]} afterwards */
function patchChildren(parent, children, afterwards) {
  const wanted = flatten(children);
  const keys = new Set(wanted.map(keyOf).filter((key) => key !== undefined));
  let node = parent.firstChild;
  for (const child of wanted) {
    if (keyOf(child) !== undefined) node = advanceTo(node, child);
    if (!node || !fits(node, child)) {
      const fresh = create(parent, child);
      const key = node && current.get(node)?.key;
      if (node && (key == null || !keys.has(key))) node.replaceWith(fresh);
      else parent.insertBefore(fresh, node);
      node = fresh;
    }
    if (typeof child !== "string") patch(/** @type {HTMLElement} */ (node), child, afterwards);
    else if (node.nodeValue !== child) node.nodeValue = child;
    node = node.nextSibling;
  }
  while (node) {
    const next = node.nextSibling;
    node.remove();
    node = next;
  }
}

/** @param {VNode | string} child */
function keyOf(child) {
  return typeof child === "string" ? undefined : child.props.key;
}

/** If the child's element comes later, those before it go: to move it would take its focus. @param {ChildNode | null} from @param {VNode | string} child */
function advanceTo(from, child) {
  const passed = [];
  let node = from;
  for (; node && !fits(node, child); node = node.nextSibling) passed.push(node);
  if (node) for (const each of passed) each.remove();
  return node ?? from;
}

/** @param {Node} node @param {VNode | string} child */
function fits(node, child) {
  if (typeof child === "string") return node instanceof Text;
  return node instanceof Element && node.localName === child.tag && current.get(node)?.key === child.props.key;
}

/** @param {Element} parent @param {VNode | string} child */
function create(parent, child) {
  if (typeof child === "string") return new Text(child);
  const isSvg = child.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
}

/** @param {HTMLElement} element @param {VNode} wanted @param {(() => void)[]} afterwards */
function patch(element, { props, children }, afterwards) {
  const before = current.get(element) ?? {};
  current.set(element, props);
  // Before the value, as a `select` needs its options. `measured` draws its own.
  if (props.key !== "measured") patchChildren(element, children, afterwards);
  for (const name of Object.keys({ ...before, ...props })) {
    const value = props[name];
    if (name === "value" || name === "checked" || name.startsWith("on")) {
      if (Reflect.get(element, name) !== value) Reflect.set(element, name, value ?? null);
    } else if (value !== before[name] && name !== "key" && name !== "drawn") {
      if (name === "style") element.style.cssText = props.style ?? "";
      else if (value === false || value == null) element.removeAttribute(name);
      else element.setAttribute(name, String(value));
    }
  }
  if (props.drawn) afterwards.push(() => props.drawn?.(element));
}
