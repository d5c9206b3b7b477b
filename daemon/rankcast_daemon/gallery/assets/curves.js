// Scalar curves. Each pixel column is drawn from its lowest and highest value, so no spike is lost at any length.

class CurveSettings {
  /** The weight of the past in an exponential moving average. */
  smoothing = 0;
  log = false;
  /** The steps shown on every curve, or null for all. */
  range = null;

  constructor(onChange) {
    this.onChange = onChange;
    byId("smoothing").value = 0;
    byId("smoothing").oninput = ({ target }) => this.set({ smoothing: 1 - 10 ** -target.valueAsNumber });
    byId("log-scale").onclick = () => this.set({ log: !this.log });
    byId("all-steps").onclick = () => this.set({ range: null });
  }

  set(changes) {
    Object.assign(this, changes);
    setPressed(byId("log-scale"), this.log);
    byId("all-steps").disabled = this.range === null;
    this.onChange();
  }
}

/** The window is at most a tenth of the curve, so a setting that suits a long one does not flatten a short one. */
function smooth(values, smoothing) {
  const keep = clamp(1 - 10 / values.length, 0, smoothing);
  const smoothed = values.slice();
  for (let i = 0, sum = 0, weight = 0; i < values.length; i++) {
    if (!Number.isFinite(values[i])) continue;
    sum = sum * keep + values[i];
    weight = weight * keep + 1;
    smoothed[i] = sum / weight;
  }
  return smoothed;
}

function columnsOf(points) {
  const steps = new Float64Array(points.length);
  const values = new Float64Array(points.length);
  for (let i = 0; i < points.length; i++) {
    steps[i] = points[i].step;
    values[i] = points[i].value;
  }
  return { points, steps, values };
}

/** The lowest and highest finite value between two steps, and the steps there whose value is not finite. */
function survey(steps, values, from, to) {
  let low = Infinity;
  let high = -Infinity;
  const unusual = [];
  for (let i = 0; i < steps.length; i++) {
    if (steps[i] < from || steps[i] > to) continue;
    if (!Number.isFinite(values[i])) unusual.push(steps[i]);
    else {
      if (values[i] < low) low = values[i];
      if (values[i] > high) high = values[i];
    }
  }
  return { low, high, unusual };
}

/** Stroke a line that breaks at values it cannot show and wherever the steps go back. A lone point becomes a dot. */
function traceCurve(plot, steps, values, width) {
  const { pen } = plot;
  const [from, to] = plot.across;
  const perColumn = (to - from) / (plot.right - plot.left) / 2;
  const dots = new Path2D();
  const joined = (i) =>
    i > 0 && steps[i - 1] <= steps[i] && Number.isFinite(values[i - 1]) && Number.isFinite(values[i]);
  pen.beginPath();
  for (let i = 0, drawn = -2; i < steps.length; i++) {
    // Of the points outside the plot, only those that a line enters it from or leaves it for are drawn.
    const outside = steps[i] < from ? !(steps[i + 1] >= from) : steps[i] > to && !(steps[i - 1] <= to);
    if (outside || !Number.isFinite(values[i])) continue;
    const [x, y] = [plot.x(steps[i]), plot.y(values[i])];
    if (drawn === i - 1 && joined(i)) pen.lineTo(x, y);
    else pen.moveTo(x, y);
    if (!joined(i) && !joined(i + 1)) {
      dots.moveTo(x, y);
      dots.arc(x, y, 2.5, 0, 2 * Math.PI);
    }
    let low = values[i];
    let high = values[i];
    for (const end = steps[i] + perColumn; steps[i + 1] < end && joined(i + 1);) {
      i++;
      if (values[i] < low) low = values[i];
      if (values[i] > high) high = values[i];
    }
    if (low < high) for (const value of [low, high, values[i]]) pen.lineTo(x, plot.y(value));
    else pen.lineTo(plot.x(steps[i]), y);
    drawn = i;
  }
  Object.assign(pen, { lineWidth: width, lineJoin: "bevel" });
  pen.stroke();
  pen.fill(dots);
}

class CurveCard extends Card {
  #canvas = el("canvas", { tabIndex: 0 });
  #cursor = el("div", { className: "cursor", hidden: true });
  #plot = null;
  #columns = null;
  #drawn = null;
  #index = null;
  #dragFrom = null;

  constructor(key) {
    super(key);
    const canvas = this.#canvas;
    canvas.setAttribute("role", "img");
    this.body.append(el("div", { className: "chart" }, canvas, this.#cursor));
    canvas.onpointerdown = (event) => {
      this.#dragFrom = event.offsetX;
      canvas.setPointerCapture(event.pointerId);
      this.#hover(event.offsetX);
    };
    canvas.onpointermove = (event) => this.#hover(event.offsetX);
    canvas.onpointerup = (event) => this.#release(event.offsetX);
    canvas.onpointercancel = canvas.onblur = () => this.#leave();
    canvas.onpointerleave = (event) => event.pointerType === "mouse" && this.#leave();
    canvas.ondblclick = () => curves.set({ range: null });
    canvas.onkeydown = (event) => this.#press(event);
  }

  draw(series) {
    const inputs = [series.points, curves.smoothing, curves.log, curves.range, ...themeAndSize(this.#canvas)];
    if (sameItems(this.#drawn, inputs)) return;
    this.#drawn = inputs;
    const { points, byStep } = series;
    const [from, to] = curves.range ?? widen(byStep[0].step, byStep.at(-1).step);
    if (this.#columns?.points !== points) this.#columns = columnsOf(points);
    const { steps, values } = this.#columns;
    const linear = survey(steps, values, from, to);
    const { unusual } = linear;
    // A curve with nothing above zero has no logarithm, and stays linear.
    const log = curves.log && linear.high > 0;
    const scaled = (numbers) => (log ? numbers.map(Math.log10) : numbers);
    const raw = scaled(values);
    const smoothed = curves.smoothing ? scaled(smooth(values, curves.smoothing)) : null;
    const { low, high } = log ? survey(steps, raw, from, to) : linear;
    const up = { range: widen(low, high, 0.06), label: (value, digits) => short(log ? 10 ** value : value, digits) };
    if (log) up.ticks = logTicks(...up.range);
    const plot = (this.#plot = new Plot(this.#canvas, { range: [from, to], label: countLabel, least: 1 }, up));
    const { pen } = plot;
    pen.fillStyle = plot.color("bad");
    for (const x of new Set(unusual.map((step) => Math.round(plot.x(step))))) pen.fillRect(x - 1, 0, 2, plot.top + 2);
    pen.fillStyle = pen.strokeStyle = plot.color("accent");
    pen.globalAlpha = smoothed ? 0.25 : 1;
    traceCurve(plot, steps, raw, 1.25);
    pen.globalAlpha = 1;
    if (smoothed) traceCurve(plot, steps, smoothed, 1.75);
    const summary = `${series.key}: ${plural(points.length, "point")}, ${whole(unusual.length)} not finite`;
    this.#canvas.setAttribute("aria-label", summary);
    this.#read(this.#index);
  }

  /** Show a point's exact value; for null, the newest point's. */
  #read(index) {
    const { points, byStep } = this.series;
    this.#index = index === null ? null : clamp(index, 0, byStep.length - 1);
    const { step, value, ranks } = index === null ? points.at(-1) : byStep[this.#index];
    const facts = ` step ${whole(step)}${ranks > 1 ? ` · ${plural(ranks, "rank")}` : ""}`;
    this.note.replaceChildren(el("b", { className: Number.isFinite(value) ? "" : "bad" }, short(value, 6)), facts);
    const x = this.#plot.x(step);
    this.#cursor.hidden = index === null || x < this.#plot.left - 1 || x > this.#plot.right + 1;
    Object.assign(this.#cursor.style, { left: `${x}px`, width: "1px" });
  }

  #hover(x) {
    if (!this.#plot) return;
    const { byStep } = this.series;
    const step = this.#plot.valueAt(x);
    const after = indexAfter(byStep, step);
    this.#read(byStep[after]?.step - step < step - byStep[after - 1]?.step ? after : after - 1);
    if (this.#dragFrom === null) return;
    const [left, right] = [this.#dragFrom, x].map((edge) => clamp(edge, 0, this.#plot.right)).sort((a, b) => a - b);
    Object.assign(this.#cursor.style, { left: `${left}px`, width: `${right - left + 1}px` });
  }

  #release(x) {
    const from = this.#dragFrom;
    this.#dragFrom = null;
    if (!this.#plot || from === null || Math.abs(x - from) < 8) return;
    this.#narrow(this.#plot.valueAt(Math.min(from, x)), this.#plot.valueAt(Math.max(from, x)));
  }

  #narrow(from, to) {
    curves.set({ range: [Math.floor(from), Math.max(Math.ceil(to), Math.floor(from) + 1)] });
  }

  #leave() {
    this.#dragFrom = null;
    if (this.#plot) this.#read(null);
  }

  #press(event) {
    if (!this.#plot || event.ctrlKey || event.metaKey || event.altKey) return;
    const { byStep } = this.series;
    const index = this.#index ?? byStep.length - 1;
    const stride = event.shiftKey ? Math.ceil(byStep.length / 50) : 1;
    const target = { ArrowLeft: index - stride, ArrowRight: index + stride, Home: 0, End: Infinity }[event.key];
    const reach = (this.#plot.across[1] - this.#plot.across[0]) / 4;
    if (target !== undefined) this.#read(target);
    else if (event.key === "+" || event.key === "=")
      this.#narrow(byStep[index].step - reach, byStep[index].step + reach);
    else if (event.key === "0" || event.key === "-") curves.set({ range: null });
    else return;
    event.preventDefault();
  }
}
