// The step slider that moves every card together, and a second one to compare with.

const PLAY_MS = 200;

class Timeline {
  /** The chosen step, or null to follow the newest. It is kept as chosen, so changing tabs does not move it. */
  step = null;
  pinned = null;
  #stops = [];
  #player = null;

  constructor(onChange) {
    this.onChange = onChange;
    byId("step").oninput = ({ target }) => this.go(target.valueAsNumber);
    byId("pinned").oninput = ({ target }) => this.#pin(this.#stops[target.valueAsNumber].step);
    byId("previous").onclick = () => this.move(-1);
    byId("next").onclick = () => this.move(1);
    byId("play").onclick = () => this.togglePlay();
    byId("compare").onclick = () => this.toggleCompare();
    byId("latest").onclick = () => this.#choose(this.step === null ? this.current : null);
  }

  get current() {
    return this.#stops[this.#index(this.step)]?.step ?? 0;
  }

  /** The steps to show, left to right. */
  get shown() {
    if (this.pinned === null) return [this.current];
    return [this.#stops[this.#index(this.pinned)]?.step ?? 0, this.current];
  }

  /** Stop at every step that one of these series has. */
  cover(list) {
    const steps = new Set();
    for (const series of list) for (const point of series.points) steps.add(point.step);
    this.#stops = Array.from(Float64Array.from(steps).sort(), (step) => ({ step }));
    if (!steps.size) this.#pause();
  }

  /** Reaching the last stop means following the run again. */
  go(index) {
    this.#choose(index >= this.#stops.length - 1 ? null : this.#stops[Math.max(index, 0)].step);
  }

  move(by) {
    this.go(this.#index(this.step) + by);
  }

  toggleCompare() {
    if (!this.#stops.length) return;
    this.#pin(this.pinned !== null ? null : (this.step ?? this.#stops[0].step));
  }

  togglePlay() {
    if (this.#player !== null) return this.#pause();
    if (this.#index(this.step) === this.#stops.length - 1) this.go(0);
    this.#player = setInterval(() => (this.step === null ? this.#pause() : this.move(1)), PLAY_MS);
    setPressed(byId("play"), true);
  }

  draw() {
    for (const [id, step] of [
      ["step", this.step],
      ["pinned", this.pinned],
    ]) {
      const index = this.#index(step);
      const label = `step ${whole(this.#stops[index]?.step ?? 0)}`;
      Object.assign(byId(id), { max: Math.max(this.#stops.length - 1, 0), value: index });
      byId(id).setAttribute("aria-valuetext", label);
      setText(byId(`${id}-label`), label);
    }
    byId("pinned-row").hidden = this.pinned === null;
    document.body.classList.toggle("comparing", this.pinned !== null);
    setPressed(byId("compare"), this.pinned !== null);
    setPressed(byId("latest"), this.step === null);
  }

  #index(step) {
    return Math.max(indexAfter(this.#stops, step ?? Infinity) - 1, 0);
  }

  #choose(step) {
    this.step = step;
    this.onChange();
  }

  #pin(step) {
    this.pinned = step;
    this.onChange();
  }

  #pause() {
    clearInterval(this.#player);
    this.#player = null;
    setPressed(byId("play"), false);
  }
}
