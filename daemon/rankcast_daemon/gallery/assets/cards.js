// A grid of cards, one per key. Cards outlive refreshes, and only those near the screen are drawn.

class Card {
  note = el("span", { className: "note" });
  body = el("div", { className: "body" });

  constructor(key) {
    const heading = el("h2", { dir: "auto", title: key }, key || "model");
    this.node = el(
      "article",
      { className: "card" },
      el("div", { className: "card-head" }, heading, this.note),
      this.body,
    );
  }
}

class Grid {
  #cards = new Map();
  #owners = new WeakMap();
  #near = new Set();
  #observer = new IntersectionObserver((entries) => this.#moved(entries), { rootMargin: "400px" });

  /** `CardType` has `draw(series)`. */
  constructor(node, CardType) {
    this.node = node;
    this.CardType = CardType;
  }

  show(list) {
    setChildren(
      this.node,
      list.map((series) => Object.assign(this.#card(series.key), { series }).node),
    );
  }

  draw() {
    for (const card of this.#near) if (card.node.isConnected) card.draw(card.series);
  }

  #card(key) {
    if (!this.#cards.has(key)) {
      const card = new this.CardType(key);
      this.#cards.set(key, card);
      this.#owners.set(card.node, card);
      this.#observer.observe(card.node);
    }
    return this.#cards.get(key);
  }

  #moved(entries) {
    for (const { target, isIntersecting } of entries) {
      const card = this.#owners.get(target);
      this.#near[isIntersecting ? "add" : "delete"](card);
      if (isIntersecting && !this.node.hidden) card.draw(card.series);
    }
  }
}

const MOST_AT_ONE_STEP = 8;

/** A card with a pane for each step on the timeline. Subclasses give `slot(form)`: a `node`, and `show(point, series)`. */
class SteppedCard extends Card {
  #panes = [];

  draw(series) {
    const steps = timeline.shown;
    // A canvas has no size until it is on the page, so the panes go there before they are filled.
    setChildren(
      this.body,
      steps.map((_, i) => (this.#panes[i] ??= this.#newPane()).node),
    );
    steps.forEach((step, i) => this.#fill(this.#panes[i], series, step));
  }

  #newPane() {
    const caption = el("figcaption");
    return { node: el("figure", {}, caption), caption, slots: [] };
  }

  #fill(pane, series, step) {
    const all = series.at(step);
    const points = all.slice(-MOST_AT_ONE_STEP);
    pane.slots = points.map((point, i) => {
      const form = this.form(point);
      return pane.slots[i]?.form === form ? pane.slots[i] : { form, ...this.slot(form) };
    });
    setChildren(pane.node, [...pane.slots.map((slot) => slot.node), pane.caption]);
    pane.slots.forEach((slot, i) => slot.show(points[i], series));
    const last = points.at(-1);
    const facts = last
      ? [`step ${whole(last.step)}`, ...this.facts(last)]
      : [`starts at step ${whole(series.byStep[0].step)}`];
    if (last?.ranks > 1) facts.push(plural(last.ranks, "rank"));
    if (all.length > points.length) facts.push(`last ${points.length} of ${whole(all.length)}`);
    setText(pane.caption, facts.join(" · "));
    pane.node.className = !last ? "absent" : last.step < step ? "earlier" : "";
  }

  /** Points of one form can share a slot, which is what keeps a picture from flickering. */
  form(point) {
    return point.kind;
  }

  facts() {
    return [];
  }
}
