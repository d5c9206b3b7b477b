// The runs, and which of them are picked. A page on disk has just one.

const [PALETTE_SIZE, PICKED_AT_FIRST] = [10, 8];
const darkTheme = matchMedia("(prefers-color-scheme: dark)");
const palettes = new Map();

function paletteColor(index) {
  if (!palettes.has(darkTheme.matches)) {
    const style = getComputedStyle(document.documentElement);
    palettes.set(
      darkTheme.matches,
      Array.from({ length: PALETTE_SIZE }, (_, i) => style.getPropertyValue(`--run-${i}`)),
    );
  }
  return palettes.get(darkTheme.matches)[index % PALETTE_SIZE];
}

function runLabel(run) {
  const swatch = el("span", { className: "swatch" });
  swatch.style.background = `var(--run-${run.shade})`;
  return el("span", { className: "run-label", title: run.name }, swatch, el("bdi", {}, run.name));
}

class Run {
  /** Its place in the palette. */
  shade = 0;

  constructor(fields) {
    Object.assign(this, fields);
  }

  get color() {
    return paletteColor(this.shade);
  }
}

class RunList {
  /** Newest first. */
  all = [];
  selected = [];
  loaded = false;

  /**
   * Take the runs as they are now, and say whether any has changed. One that has not stays the same object.
   * Its `facts`, such as its health, change without that, since nothing that it logged need be drawn again.
   */
  update(list) {
    const [before, old] = [this.all, new Map(this.all.map((run) => [run.id, run]))];
    const names = new Map();
    for (const { name } of list) names.set(name, (names.get(name) ?? 0) + 1);
    this.all = list.map((entry) => {
      const { facts, ...fields } = entry;
      const { id, name } = entry;
      if (names.get(name) > 1) fields.name = id.split("/").at(-1) === name ? id : `${name} (${id})`;
      const run = old.get(id);
      if (run?.entry === entry && run.name === fields.name) return run;
      const json = JSON.stringify(fields);
      return Object.assign(run?.json === json ? run : new Run({ ...fields, json }), { entry, facts });
    });
    const isNew = !this.loaded || before.length !== list.length || before.some((run, i) => run !== this.all[i]);
    this.loaded = true;
    this.select();
    return isNew;
  }

  /** An address with no run in it stands for the newest few, so none at all is written as one empty id. */
  pick(picked) {
    view.set({ run: picked.length ? picked.map(({ id }) => id) : "" });
  }

  toggle(id) {
    const others = this.selected.filter((run) => run.id !== id);
    this.pick(others.length < this.selected.length ? others : [...others, { id }]);
  }

  /** Go to the page of one run. */
  open(id, tab = tabs.current === "runs" ? null : view.get("tab")) {
    tabs.choose(tab, { run: id, alerts: null });
  }

  select() {
    const ids = new Set(served ? view.list("run") : []);
    const picked = ids.size ? this.all.filter(({ id }) => ids.has(id)) : this.all.slice(0, PICKED_AT_FIRST);
    picked.sort((a, b) => naturalOrder(a.name, b.name) || naturalOrder(a.id, b.id));
    const shades = String(picked.map(({ shade }) => shade));
    this.#paint(picked);
    const isSame = picked.length === this.selected.length && picked.every((run, i) => run === this.selected[i]);
    if (!isSame || shades !== String(picked.map(({ shade }) => shade))) this.selected = picked;
  }

  /** A run has its own colour, by its age, unless an older run that is picked has the same. */
  #paint(picked) {
    const [taken, clashing] = [new Set(), []];
    const wanted = new Set(picked);
    this.all.toReversed().forEach((run, i) => {
      run.shade = i % PALETTE_SIZE;
      if (wanted.has(run) && taken.has(run.shade)) clashing.push(run);
      else if (wanted.has(run)) taken.add(run.shade);
    });
    for (const run of clashing) {
      if (taken.size === PALETTE_SIZE) taken.clear();
      while (taken.has(run.shade)) run.shade = (run.shade + 1) % PALETTE_SIZE;
      taken.add(run.shade);
    }
  }
}

const runs = new RunList();
view.subscribe(() => runs.select());
