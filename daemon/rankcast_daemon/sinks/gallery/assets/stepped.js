// A card that shows one key at the timeline's step: a lane for each run, and in it a pane for each step.

const [MOST_AT_ONE_STEP, MOST_LANES] = [8, 24];

/** What a caption says first. It always names the step that is shown, which need not be the one asked for. */
function stepFacts(series, point, wanted) {
  if (!point) return `starts at step ${whole(series.steps[0])}`;
  return `${point.step < wanted ? "last logged at " : ""}step ${whole(point.step)}`;
}

/**
 * Subclasses give `slot(form)`: a `node` and `show(point, place)`, where `place` is `{ run, key, index }`.
 * A slot may also have `isInUse()`, and then keeps its point until the viewer is done or picks another step.
 */
class SteppedCard extends Card {
  #lanes = new Map();
  /** The points on show, of every run and step. */
  points = [];
  #all = el("button", { className: "small", hidden: true, title: "Show all that was logged at this step" }, "Show all");

  constructor(key) {
    super(key);
    this.key = key;
    this.body.classList.add("lanes");
    this.#all.onclick = () => this.toggle("all");
    this.note.after(this.#all);
  }

  /** The address lists, under an option's name, the keys that have it switched on. */
  isOn(option) {
    return view.list(option).includes(this.key);
  }

  toggle(option) {
    const others = view.list(option).filter((key) => key !== this.key);
    view.set({ [option]: this.isOn(option) ? others : [...others, this.key] });
  }

  draw(group) {
    const all = items.lanes(group, this.key);
    const lanes = all.slice(0, MOST_LANES);
    const steps = timeline.shown;
    const names = lanes.map(({ run }) => run.id);
    this.#lanes = new Map(names.map((name) => [name, this.#lanes.get(name) ?? this.#newLane()]));
    const views = [...this.#lanes.values()];
    // A canvas has no size until it is on the page, so the panes go there before they are filled.
    setChildren(this.body, views.map(({ node }) => node));
    const fills = lanes.flatMap(({ run, series }, i) => {
      const { label, row, panes } = views[i];
      const shown = panes.slice(-steps.length);
      showRunLabel(label, run);
      setChildren(row, shown.map(({ node }) => node));
      return shown.map((pane, j) => ({ pane, run, series, step: steps[j], found: series.at(steps[j]) }));
    });
    this.points = fills.flatMap(({ found }) => (Array.isArray(found) ? this.#chosen(found) : []));
    this.#all.hidden = !fills.some(({ found }) => found?.length > MOST_AT_ONE_STEP);
    setPressed(this.#all, this.isOn("all"));
    for (const fill of fills) this.#fill(fill);
    const count = runs.selected.length;
    const which = all.length > lanes.length ? `first ${lanes.length} of ${all.length} runs` : `${all.length} of ${count} runs`;
    setText(this.note, [lanes.length < count && which, this.remark()].filter(Boolean).join(" · "));
  }

  #chosen(points) {
    return this.isOn("all") ? points : points.slice(-MOST_AT_ONE_STEP);
  }

  #newLane() {
    const newPane = (isPinned) => ({ isPinned, node: el("figure"), holder: el("div", { className: "slots" }), caption: el("figcaption"), slots: [] });
    const [label, row] = [el("div", { className: "lane-name" }), el("div", { className: "panes" })];
    return { node: el("div", { className: "lane" }, label, row), label, row, panes: [newPane(true), newPane(false)] };
  }

  #fill({ pane, run, series, step, found }) {
    pane.node.setAttribute("aria-busy", String(!found));
    if (!found) return; // What is there stays meanwhile, with its own caption.
    const all = found.error ? [] : found;
    const points = this.#chosen(all);
    const last = points.at(-1);
    const choice = `${run.birth} ${timeline.step} ${pane.isPinned && timeline.pinned}`;
    if (pane.choice === choice && pane.slots.some((slot) => slot.isInUse?.())) {
      const isNewer = last && ["url", "stamp"].some((name) => last.value[name] !== pane.last.value[name]);
      if (isNewer) return this.#offer(pane, last);
    }
    pane.slots = points.map((point, i) => {
      const form = this.form(point);
      return pane.slots[i]?.form === form ? pane.slots[i] : { form, ...this.slot(form) };
    });
    Object.assign(pane, { choice, last, offered: null });
    pane.node.className = !last ? "absent" : last.step < step ? "earlier" : "";
    pane.holder.classList.toggle("many", points.length > 1);
    setChildren(pane.holder, pane.slots.map((slot) => slot.node));
    setChildren(pane.node, [pane.holder, pane.caption]);
    const skipped = all.length - points.length;
    pane.slots.forEach((slot, i) => slot.show(points[i], { run, key: this.key, index: skipped + i }));
    const facts = [found.error ?? stepFacts(series, last, step), ...(last ? this.facts(last) : [])];
    if (last?.ranks > 1) facts.push(plural(last.ranks, "rank"));
    if (skipped) facts.push(`last ${points.length} of ${whole(all.length)}`);
    if (all.leftOut) facts.push(`${plural(all.leftOut, "earlier record")} left out`);
    setText(pane.caption, facts.join(" · "));
  }

  #offer(pane, newer) {
    if (pane.offered === newer.step) return;
    pane.offered = newer.step;
    const onclick = () => {
      pane.choice = null;
      tabs.refresh();
    };
    const button = el("button", { className: "small", onclick }, `Show step ${whole(newer.step)}`);
    pane.caption.replaceChildren([`step ${whole(pane.last.step)}`, ...this.facts(pane.last)].join(" · "), button);
  }

  /** Points of one form can share a slot, which is what keeps a picture from flickering. */
  form(point) {
    return point.kind;
  }

  facts() {
    return [];
  }

  /** Said beside the key, about all the points on show. */
  remark() {
    return "";
  }
}

/** Names a run, where there are several. */
function showRunLabel(node, run) {
  node.hidden = runs.selected.length < 2;
  const shown = `${run.color} ${run.name}`;
  if (node.dataset.run !== shown) node.replaceChildren(runLabel(run));
  node.dataset.run = shown;
}
