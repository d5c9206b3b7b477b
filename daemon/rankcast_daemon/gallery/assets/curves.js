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
  let [sum, weight] = [0, 0];
  return values.map((value) => {
    if (!Number.isFinite(value)) return value;
    [sum, weight] = [sum * keep + value, weight * keep + 1];
    return sum / weight;
  });
}

/** Stroke a line that breaks at values it cannot show and wherever the steps go back. A lone point becomes a dot. */
function traceCurve(plot, points, values, width) {
  const { pen } = plot;
  const dots = new Path2D();
  let [column, low, high, last, length] = [NaN, 0, 0, 0, 0];
  const endColumn = () => {
    if (length && low < high) for (const value of [low, high, last]) pen.lineTo(column, plot.y(value));
  };
  const endLine = () => {
    endColumn();
    if (length === 1) {
      dots.moveTo(column, plot.y(last));
      dots.arc(column, plot.y(last), 2.5, 0, 2 * Math.PI);
    }
    length = 0;
  };
  pen.beginPath();
  for (let i = 0; i < points.length; i++) {
    const value = values[i];
    const x = Math.round(plot.x(points[i].step) * 2) / 2;
    const goesBack = i > 0 && points[i].step < points[i - 1].step;
    // Of the points outside the plot, only those that a line enters it from or leaves it for are drawn.
    const outside = x < 0 ? plot.x(points[i + 1]?.step) < 0 : x > plot.right && plot.x(points[i - 1]?.step) > plot.right + 9;
    if (goesBack || outside || !Number.isFinite(value)) endLine();
    if (outside || !Number.isFinite(value)) continue;
    if (length && x === column) {
      low = Math.min(low, value);
      high = Math.max(high, value);
    } else {
      endColumn();
      pen[length++ ? "lineTo" : "moveTo"](x, plot.y(value));
      [column, low, high] = [x, value, value];
    }
    last = value;
  }
  endLine();
  Object.assign(pen, { lineWidth: width, lineJoin: "bevel" });
  pen.stroke();
  pen.fill(dots);
}

class CurveCard extends Card {
  #canvas = el("canvas", { tabIndex: 0 });
  #cursor = el("div", { className: "cursor", hidden: true });
  #plot = null;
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
    let raw = new Float64Array(points.length);
    for (let i = 0; i < points.length; i++) raw[i] = points[i].value;
    let smoothed = curves.smoothing ? smooth(raw, curves.smoothing) : null;
    // A curve with nothing above zero has no logarithm, and stays linear.
    const log = curves.log && raw.some((value) => value > 0);
    if (log) [raw, smoothed] = [raw.map(Math.log10), smoothed?.map(Math.log10)];

    let [low, high] = [Infinity, -Infinity];
    const unusual = [];
    for (let i = 0; i < points.length; i++) {
      const { step, value } = points[i];
      if (step < from || step > to) continue;
      if (!Number.isFinite(value)) unusual.push(step);
      else if (Number.isFinite(raw[i])) {
        low = Math.min(low, raw[i]);
        high = Math.max(high, raw[i]);
      }
    }
    const up = { range: widen(low, high, 0.06), label: (value, digits) => short(log ? 10 ** value : value, digits) };
    if (log) up.ticks = logTicks(...up.range);
    const plot = (this.#plot = new Plot(this.#canvas, { range: [from, to], label: countLabel, least: 1 }, up));
    const { pen } = plot;
    pen.fillStyle = plot.color("bad");
    for (const x of new Set(unusual.map((step) => Math.round(plot.x(step))))) pen.fillRect(x - 1, 0, 2, plot.top + 2);
    pen.fillStyle = pen.strokeStyle = plot.color("accent");
    pen.globalAlpha = smoothed ? 0.25 : 1;
    traceCurve(plot, points, raw, 1.25);
    pen.globalAlpha = 1;
    if (smoothed) traceCurve(plot, points, smoothed, 1.75);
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
    else if (event.key === "+" || event.key === "=") this.#narrow(byStep[index].step - reach, byStep[index].step + reach);
    else if (event.key === "0" || event.key === "-") curves.set({ range: null });
    else return;
    event.preventDefault();
  }
}
