// Building elements and formatting numbers. Users' text only ever becomes a text node or a plain property.

const byId = (id) => document.getElementById(id);

function el(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** Rewriting equal text would drop the viewer's selection. */
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function setPressed(button, pressed) {
  button.setAttribute("aria-pressed", String(pressed));
}

/** Give `parent` exactly these children. Those that stay are not moved, so they keep focus and go on playing. */
function setChildren(parent, children) {
  const wanted = new Set(children);
  for (const child of [...parent.children]) if (!wanted.has(child)) child.remove();
  let next = parent.firstElementChild;
  for (const child of children) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
}

const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
/** `toLocaleString` is slow, above all the first time. */
const whole = (number) =>
  Number.isSafeInteger(number)
    ? String(number).replace(/\B(?=(\d{3})+$)/g, ",")
    : Number(number).toLocaleString("en-US");
const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
const naturalOrder = new Intl.Collator("en", { numeric: true }).compare;

function short(number, digits = 5) {
  if (!Number.isFinite(number)) return String(number);
  const size = Math.abs(number);
  const rounded = Number(number.toPrecision(digits));
  return size !== 0 && (size < 1e-3 || size >= 1e6) ? rounded.toExponential().replace("+", "") : String(rounded);
}

/** The index after the last of the ascending `items[start:end]` whose step is at most `step`. */
function indexAfter(items, step, start = 0, end = items.length) {
  while (start < end) {
    const middle = (start + end) >>> 1;
    if (items[middle].step <= step) start = middle + 1;
    else end = middle;
  }
  return start;
}

/** Rewriting an equal value would move the caret. */
function setValue(input, value) {
  if (input.value !== (value ?? "")) input.value = value ?? "";
}
