// Cards, one per key. They outlive refreshes, and only those near the screen are drawn.

class Card {
  note = el("span", { className: "note" });
  body = el("div", { className: "body" });

  constructor(key) {
    // A long key wraps, at a separator if it can, since keys that differ only at the end are common.
    const parts = (key || "model").split(/(?<=[/._])/).flatMap((part) => [el("wbr"), part]);
    const heading = el("h2", { className: "key", dir: "auto" }, ...parts.slice(1));
    const head = el("div", { className: "card-head" }, heading, this.note);
    this.node = el("article", { className: "card" }, head, this.body);
  }
}

class Cards {
  #cards = new Map();
  #owners = new WeakMap();
  #near = new Set();
  #make;
  #draw;
  #observer;

  /** `make(key)` gives a card, and `draw(card)` draws one that is within `reach` pixels of the screen. */
  constructor(make, draw, reach) {
    this.#make = make;
    this.#draw = (card) => card.node.isConnected && !card.node.closest("[hidden]") && draw(card);
    this.#observer = new IntersectionObserver((entries) => this.#moved(entries), { rootMargin: `${reach}px` });
  }

  get(key) {
    if (!this.#cards.has(key)) {
      const card = this.#make(key);
      this.#cards.set(key, card);
      this.#owners.set(card.node, card);
      this.#observer.observe(card.node);
    }
    return this.#cards.get(key);
  }

  draw() {
    for (const card of this.#near) this.#draw(card);
  }

  #moved(entries) {
    for (const { target, isIntersecting } of entries) {
      const card = this.#owners.get(target);
      if (isIntersecting) this.#near.add(card) && this.#draw(card);
      else if (this.#near.delete(card)) card.sleep?.();
    }
  }
}
