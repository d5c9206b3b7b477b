// The tabs: which have something to show, which is shown, and the key filter that they share.

/** Every word must be in the key; a word that starts with "-" must not. */
function keyFilter(query) {
  const words = (query.toLowerCase().match(/\S+/g) ?? []).filter((word) => word !== "-");
  const fits = (key, word) => (word[0] === "-" ? !key.includes(word.slice(1)) : key.includes(word));
  return (key) => words.every((word) => fits(key.toLowerCase(), word));
}

class Tabs {
  /** The name of the shown tab. Null until the address names one or there is something to show. */
  current = null;
  #tabs = [];
  #default = null;
  #listeners = [];
  /** The picked runs for which the tabs that are not shown may list their keys. */
  #listedFor = null;
  #isWaiting = false;
  #isDue = false;
  #isDrawing = false;

  /**
   * A tab is `{ name, label, order, draw(keys) }`, and may have `keys()`, `controls`, `shortcut(event)` and `leave()`.
   * One with no `keys` is always there, and does its own filtering. Returns the tab's section.
   */
  add(spec) {
    const count = el("span", { className: "count" });
    const button = el("button", { hidden: true, onclick: () => this.choose(spec.name) }, spec.label, count);
    const section = el("section", { id: spec.name, hidden: true });
    section.setAttribute("aria-label", spec.label);
    byId("empty").before(section);
    if (spec.controls) byId("footer").append(Object.assign(spec.controls, { hidden: true }));
    this.#tabs.push({ spec, button, count, section, all: null, query: null, passing: [] });
    this.#tabs.sort((a, b) => a.spec.order - b.spec.order);
    setChildren(
      byId("tabs"),
      this.#tabs.map((tab) => tab.button),
    );
    return section;
  }

  /** `changes` are made to the view in the same step of the history. */
  choose(name, changes = {}) {
    view.set({ tab: name, ...changes }, { push: true });
    scrollTo(0, 0);
  }

  keys(name) {
    return this.#find(name)?.all ?? [];
  }

  has(name) {
    return this.keys(name).length > 0;
  }

  shortcut(event) {
    const tab = this.#find(this.current);
    return tab?.passing.length ? tab.spec.shortcut?.(event) : undefined;
  }

  /** For the parts of the page that are outside every tab. */
  onDraw(listener) {
    this.#listeners.push(listener);
  }

  refresh() {
    if (this.#isDue) return;
    this.#isDue = true;
    setTimeout(() => this.#isDue && this.draw());
  }

  draw() {
    if (this.#isDrawing) return this.refresh();
    [this.#isDue, this.#isDrawing] = [false, true];
    try {
      if (runs.loaded) this.#arrange();
      for (const listener of this.#listeners) listener();
      const shown = this.#find(this.current);
      shown?.spec.draw(shown.passing);
    } finally {
      this.#isDrawing = false;
    }
  }

  /** For when only the runs' health may have changed, and nothing that they logged. */
  drawHealth() {
    if (!this.#find(this.current)?.spec.keys) return this.draw();
    for (const listener of this.#listeners) listener();
  }

  #find(name) {
    return this.#tabs.find(({ spec }) => spec.name === name);
  }

  #arrange() {
    const query = view.get("filter")?.trim() ?? "";
    const wanted = this.#find(view.get("tab")) ?? this.#default ?? this.#find("curves");
    if (wanted.spec.keys) this.#list(wanted, query);
    // Asking the server for the other tabs' keys would hold up the one that is being looked at.
    if (!served || this.#listedFor === runs.selected || !wanted.spec.keys || (wanted.all && !wanted.passing.length)) {
      for (const tab of this.#tabs) if (tab.spec.keys && tab !== wanted) this.#list(tab, query);
    } else this.#listLater();
    const shown = this.#find(view.get("tab")) ?? this.#first();
    if (shown?.spec.name !== this.current) this.#find(this.current)?.spec.leave?.();
    this.current = shown?.spec.name ?? null;
    for (const tab of this.#tabs) {
      const { spec, button, all, passing } = tab;
      button.hidden = Boolean(spec.keys) && tab !== shown && !all?.length;
      button.setAttribute("aria-current", String(tab === shown));
      setText(tab.count, all ? whole(passing.length) : "");
      tab.section.hidden = tab !== shown;
      if (spec.controls) spec.controls.hidden = spec.controls !== shown?.spec.controls || !shown.passing.length;
    }
    const subjects = this.current === "runs" ? runs.all : shown?.spec.keys ? shown.passing : runs.selected;
    byId("empty").hidden = Boolean(shown && subjects.length);
    setText(byId("empty"), this.#whyEmpty(shown, query));
  }

  async #listLater() {
    if (this.#isWaiting) return;
    this.#isWaiting = true;
    await serverAtRest();
    [this.#isWaiting, this.#listedFor] = [false, runs.selected];
    this.draw();
  }

  #whyEmpty(shown, query) {
    if (!runs.all.length) return "There is no run in this folder yet. New ones appear by themselves.";
    if (!runs.selected.length) return "Pick a run to see it here.";
    if (shown ? !shown.all : this.#tabs.some(({ spec, all }) => spec.keys && !all)) return "Loading…";
    return query ? `No key here matches “${query}”.` : "Nothing has been logged here yet.";
  }

  /** The tab to show while the address names none. It stays the same while it has keys, so the page does not jump. */
  #first() {
    if (!this.#default?.all?.length) {
      const listing = [...(served ? [this.#find("curves")] : []), ...this.#tabs].filter((tab) => tab.spec.keys);
      this.#default = listing.find(({ all, passing }) => !all || passing.length);
    }
    return this.#default;
  }

  /** Keys are sorted and filtered only when they, or the filter, have changed. */
  #list(tab, query) {
    const all = tab.spec.keys() ?? null;
    const isSame = all?.length === tab.all?.length && (all ?? []).every((key, i) => key === tab.all[i]);
    if (isSame && query === tab.query) return;
    const passing = (all ?? []).filter(keyFilter(query)).sort(naturalOrder);
    Object.assign(tab, { all: all && [...all], query, passing });
  }
}

const tabs = new Tabs();
