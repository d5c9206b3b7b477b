// The step slider that moves every card together, and a second one to compare with. Both steps are in the address.

const PLAY_MS = 200;

/** "12,000", "12k" or "1.2e4". Null for anything else. */
function typedStep(text) {
  const [, digits, unit] = /^(-?\d+(?:\.\d+)?(?:e\d+)?)([km]?)$/i.exec(text.replace(/step|[\s,_]/gi, "")) ?? [];
  const step = Math.round(digits * ({ k: 1e3, m: 1e6 }[unit?.toLowerCase()] ?? 1));
  return Number.isFinite(step) ? step : null;
}

function sortedUnion(lists) {
  const steps = new Set();
  for (const list of lists) for (const step of list) steps.add(step);
  return Float64Array.from(steps).sort();
}

class Timeline {
  #stops = [];
  #lists = [];
  #common = undefined;
  #player = null;

  constructor() {
    byId("step").oninput = ({ target }) => this.go(target.valueAsNumber);
    byId("pinned").oninput = ({ target }) => view.set({ compare: this.#stops[target.valueAsNumber] });
    byId("previous").onclick = () => this.move(-1);
    byId("next").onclick = () => this.move(1);
    byId("play").onclick = () => this.togglePlay();
    byId("compare").onclick = () => this.toggleCompare();
    byId("latest").onclick = () => view.set({ step: this.step === null ? this.#shownFor(null) : null });
    byId("common").onclick = () => view.set({ step: this.#common });
    this.#letType("step", "step");
    this.#letType("pinned", "compare");
  }

  /** The chosen step, or null to follow the newest. It is kept as chosen, so changing tabs does not move it. */
  get step() {
    return view.number("step");
  }

  get pinned() {
    return view.number("compare");
  }

  /** The steps to show, left to right. */
  get shown() {
    return (this.pinned === null ? [this.step] : [this.pinned, this.step]).map((step) => this.#shownFor(step));
  }

  /** Stop at every step that one of these lanes has. */
  cover(lanes) {
    const lists = lanes.map(({ series }) => series.steps);
    if (sameItems(this.#lists, lists)) return;
    this.#lists = lists;
    const byRun = new Map(lanes.map(({ run }) => [run.id, new Set()]));
    for (const { run, series } of lanes) byRun.get(run.id).add(series.steps);
    const each = [...byRun.values()].map(sortedUnion);
    this.#stops = each.length === 1 ? each[0] : sortedUnion(each);
    const isInAll = (step) => each.every((steps) => steps[stepsUpTo(steps, step) - 1] === step);
    this.#common = each.length > 1 ? each[0].findLast(isInAll) : undefined;
    if (!this.#stops.length) this.pause();
  }

  /** Reaching the last stop means following the run again. */
  go(index) {
    view.set({ step: index >= this.#stops.length - 1 ? null : this.#stops[Math.max(index, 0)] });
  }

  move(by) {
    const at = this.#index(this.step);
    const isBetween = this.#shownFor(this.step) > this.#stops[at];
    if (by < 0 && isBetween) view.set({ step: this.#stops[Math.max(at + by + 1, 0)] });
    else this.go(at + by);
  }

  toggleCompare() {
    if (this.#stops.length) view.set({ compare: this.pinned !== null ? null : (this.step ?? this.#stops[0]) });
  }

  togglePlay() {
    if (this.#player !== null) return this.pause();
    if (this.#index(this.step) === this.#stops.length - 1) this.go(0);
    this.#player = setInterval(() => (this.step === null ? this.pause() : this.move(1)), PLAY_MS);
    setPressed(byId("play"), true);
  }

  pause() {
    clearInterval(this.#player);
    this.#player = null;
    setPressed(byId("play"), false);
  }

  draw() {
    for (const [id, step] of Object.entries({ step: this.step, pinned: this.pinned })) {
      const label = `step ${whole(this.#shownFor(step))}`;
      Object.assign(byId(id), { max: Math.max(this.#stops.length - 1, 0), value: this.#index(step) });
      byId(id).setAttribute("aria-valuetext", label);
      setText(byId(`${id}-label`), label);
    }
    byId("pinned-row").hidden = this.pinned === null;
    byId("common").hidden = this.#common === undefined || this.#common === this.#stops.at(-1);
    setPressed(byId("common"), this.step === this.#common);
    setPressed(byId("compare"), this.pinned !== null);
    setPressed(byId("latest"), this.step === null);
  }

  shortcut({ key, shiftKey, target }) {
    if (!this.#stops.length) return undefined;
    const actions = { c: () => this.toggleCompare(), g: () => byId("step-label").click() };
    // These have their own use for the space bar and the arrow keys.
    if (!target.matches("button, a, pre, summary, .scrolls")) actions[" "] = () => this.togglePlay();
    if (!target.matches("#pinned, pre, .scrolls")) {
      actions.ArrowLeft = () => this.move(shiftKey ? -10 : -1);
      actions.ArrowRight = () => this.move(shiftKey ? 10 : 1);
      actions.Home = () => this.go(0);
      actions.End = () => this.go(Infinity);
    }
    return Object.hasOwn(actions, key) ? actions[key] : undefined;
  }

  /** A slider's label turns into a field. A typed step is held, even if it is the newest. */
  #letType(id, name) {
    const [label, field] = [byId(`${id}-label`), byId(`${id}-typed`)];
    const close = () => ([label.hidden, field.hidden] = [false, true]);
    label.onclick = () => {
      this.pause();
      [label.hidden, field.hidden] = [true, false];
      field.value = field.defaultValue = this.#shownFor(view.number(name));
      field.removeAttribute("aria-invalid");
      field.focus();
      field.select();
    };
    field.onblur = () => {
      // A phone's number pad may have no Enter key.
      const step = field.hidden || field.value === field.defaultValue ? null : typedStep(field.value);
      close();
      if (step !== null) view.set({ [name]: step });
    };
    field.onkeydown = (event) => {
      if (event.key !== "Enter" && event.key !== "Escape") return;
      event.preventDefault();
      const step = typedStep(field.value);
      if (event.key === "Enter" && step === null) return field.setAttribute("aria-invalid", "true");
      close();
      byId(id).focus();
      if (event.key === "Enter") view.set({ [name]: step });
    };
  }

  /** A step that nothing was logged at stays as asked for, and each card then says which earlier one it shows. */
  #shownFor(step) {
    return step === null ? (this.#stops.at(-1) ?? 0) : Math.max(step, this.#stops[0] ?? step);
  }

  #index(step) {
    return Math.max(stepsUpTo(this.#stops, step ?? Infinity) - 1, 0);
  }
}
