// Cards in sections that fold, by the first part of their keys.

/** Sections begin open, smallest first, until they have this many cards. Those with a loss lead, and shut ones come last. */
const OPEN_AT_FIRST = 60;
/** A section shows this many cards, and twice as many for each time that the address has it under `more`. */
const SHOWN_AT_FIRST = 60;

function widenable(card) {
  card.widener = card.addTool("Wide", "Use the page's whole width", () => {
    const wide = view.list("wide");
    view.set({ wide: wide.includes(card.key) ? wide.filter((it) => it !== card.key) : [...wide, card.key] });
    card.node.scrollIntoView({ block: "nearest" });
  });
  card.widener.className = "widener";
  return card;
}

class PlotSections {
  node = el("div", { className: "plot-sections" });
  #sections = new Map();
  #cards;
  #shown = null;

  /** `specOf(key)` says what a card draws. */
  constructor(CardType, specOf) {
    this.#cards = new Cards((key) => widenable(new CardType(key)), (card) => card.draw(specOf(card.key)), 100);
  }

  draw(keys) {
    const inputs = [keys, JSON.stringify(["open", "shut", "wide", "more"].map((name) => view.list(name)))];
    if (!sameItems(this.#shown, inputs)) this.#arrange(keys);
    this.#shown = inputs;
    this.#cards.draw();
  }

  #arrange(keys) {
    const byName = gather(keys, (key) => key.slice(0, key.indexOf("/") + 1));
    const [open, shut, wide] = ["open", "shut", "wide"].map((name) => new Set(view.list(name)));
    const bySize = [...byName].sort(([, a], [, b]) => a.length - b.length);
    let cards = 0;
    const atFirst = new Set(bySize.filter(([, own]) => (cards += own.length) <= OPEN_AT_FIRST).map(([name]) => name));
    const isBare = byName.size === 1;
    const place = (name) => (!atFirst.has(name) ? 3 : byName.get(name).some((key) => /loss/i.test(key)) ? 0 : name ? 1 : 2);
    const names = [...byName.keys()].sort((a, b) => place(a) - place(b) || naturalOrder(a, b));
    const nodes = names.map((name) => {
      const { node, button, count, grid, more } = this.#section(name);
      const id = name || "/other";
      const isOpen = isBare || open.has(id) || (atFirst.has(name) && !shut.has(id));
      button.hidden = isBare;
      button.setAttribute("aria-expanded", String(isOpen));
      button.onclick = () => {
        const without = (names) => [...names].filter((it) => it !== id);
        const change = isOpen === atFirst.has(name) ? [id] : [];
        view.set({ open: [...without(open), ...(isOpen ? [] : change)], shut: [...without(shut), ...(isOpen ? change : [])] });
      };
      setText(count, whole(byName.get(name).length));
      const most = isOpen ? SHOWN_AT_FIRST * 2 ** view.list("more").filter((it) => it === id).length : 0;
      const own = byName.get(name).slice(0, most).map((key) => this.#cards.get(key));
      const rest = byName.get(name).length - own.length;
      more.hidden = !isOpen || !rest;
      more.onclick = () => view.set({ more: [...view.list("more"), id] });
      setText(more, rest > most ? `Show ${whole(most)} more of ${whole(rest)}` : `Show ${whole(rest)} more`);
      for (const card of own) {
        card.node.classList.toggle("wide", wide.has(card.key) || keys.length === 1);
        card.widener.hidden = keys.length === 1;
        setPressed(card.widener, wide.has(card.key));
      }
      // Small sections share a row.
      node.classList.toggle("whole", isBare || own.some(({ key }) => wide.has(key)));
      node.style.setProperty("--cards", own.length || 100);
      setChildren(grid, own.map((card) => card.node));
      return node;
    });
    setChildren(this.node, nodes);
  }

  #section(name) {
    if (!this.#sections.has(name)) {
      const [count, grid] = [el("span", { className: "note" }), el("div", { className: "grid" })];
      const button = el("button", { className: "fold" }, el("bdi", {}, name.slice(0, -1) || (name ? "/" : "Top level")), count);
      const more = el("button", { className: "more-plots" });
      this.#sections.set(name, { node: el("div", { className: "plot-section" }, button, grid, more), button, count, grid, more });
    }
    return this.#sections.get(name);
  }
}

/** A row of swatches and names. It is left out for a single name, which the page's head has. */
class Legend {
  node = el("div", { className: "legend" });
  #entries = new Map();

  draw(items, least = 2) {
    this.node.hidden = items.length < least;
    const entry = ({ label, color }) => el("span", { className: "run-label", title: label }, swatchOf(color), el("bdi", {}, label));
    const named = items.map((item) => [`${item.color} ${item.label}`, item]);
    this.#entries = new Map(named.map(([name, item]) => [name, this.#entries.get(name) ?? entry(item)]));
    setChildren(this.node, [...this.#entries.values()]);
  }
}

const optionLists = new WeakMap();

/** `options` are pairs of a value and its text. A choice that is not among them is added, so the list shows what is drawn. */
function setOptions(select, options, chosen) {
  if (!options.some(([value]) => value === chosen)) options = [...options, [chosen, chosen.replace(/^\w+:/, "")]];
  const inputs = options.flat();
  if (!sameItems(optionLists.get(select), inputs)) select.replaceChildren(...options.map(([value, text]) => el("option", { value }, text)));
  optionLists.set(select, inputs);
  if (select.value !== chosen) select.value = chosen;
}

function setField(input, value) {
  if (input.value === "" ? value !== null : input.valueAsNumber !== value) input.value = value ?? "";
}
