// Cards for texts and the summaries of graphs. Markdown arrives as the tree of markdown.py, never as HTML.

const MARKDOWN_TAGS = new Set("p a em strong s code pre blockquote ul ol li hr table thead tbody tr th td".split(" "));

function markdownNode(node) {
  if (!Array.isArray(node)) return String(node);
  const [tag, ...rest] = node;
  const { href, start, style } = rest[0]?.constructor === Object ? rest.shift() : {};
  const children = rest.map(markdownNode);
  // A text's headings rank below its card's.
  if (/^h[1-6]$/.test(tag)) return el(`h${Math.min(Number(tag[1]) + 2, 6)}`, {}, ...children);
  const made = el(MARKDOWN_TAGS.has(tag) ? tag : "span", {}, ...children);
  if (tag === "a" && /^(https?:\/\/|mailto:)/i.test(href)) {
    Object.assign(made, { href, title: href, target: "_blank", rel: "noopener noreferrer" });
  }
  if (tag === "ol" && Number.isInteger(start)) made.start = start;
  if (style) made.style.textAlign = /left|center|right/.exec(style)?.[0] ?? "";
  return made;
}

function markdownSlot() {
  const node = el("div", { className: "markdown scrolls", tabIndex: 0, dir: "auto" });
  let shown = null;
  const show = ({ value, markdown }) => {
    if (shown !== value) node.replaceChildren(...markdown.map(markdownNode));
    shown = value;
  };
  return { node, show };
}

class TextCard extends SteppedCard {
  #source = el("button", { className: "small", hidden: true, title: "Show the text as it was logged" }, "Source");

  constructor(key) {
    super(key);
    this.#source.onclick = () => this.toggle("source");
    this.note.after(this.#source);
  }

  draw(group) {
    super.draw(group);
    this.#source.hidden = !this.points.some(({ markdown }) => markdown);
    setPressed(this.#source, this.isOn("source"));
  }

  form({ kind, markdown }) {
    return markdown && !this.isOn("source") ? "markdown" : kind;
  }

  slot(form) {
    if (form === "markdown") return markdownSlot();
    const node = el("pre", { className: form, tabIndex: 0, dir: "auto" });
    return { node, show: ({ value }) => setText(node, form === "graph" ? (value.text ?? "No summary") : value) };
  }
}
