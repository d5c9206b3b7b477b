// Drawing lines. Each column of pixels reaches its lowest and highest value, so no spike is lost at any length.

const FAINT = 0.35;
const LARGEST = 4e307;

function duration(seconds, parts = 2) {
  if (Math.abs(seconds) < 60) return `${short(seconds, parts + 1)}s`;
  let left = Math.round(Math.abs(seconds));
  const amounts = Object.entries({ d: 86400, h: 3600, m: 60, s: 1 }).map(([unit, size]) => {
    const count = Math.floor(left / size);
    left -= count * size;
    return count ? count + unit : "";
  });
  const first = amounts.findIndex(Boolean);
  return (seconds < 0 ? "-" : "") + amounts.slice(first, first + parts).filter(Boolean).join(" ");
}

function acrossAxis(axis, range) {
  if (axis === "step") return { range, label: countLabel, least: 1 };
  if (axis.startsWith("key:")) return { range, label: (value, digits) => (Math.abs(value) < 1e3 ? short : countLabel)(value, digits) };
  const gaps = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400];
  return { range, label: (value, digits) => duration(value, digits - 1), gaps };
}

function extentOf(lines) {
  let [from, to] = [Infinity, -Infinity];
  for (const { x } of lines) {
    for (let i = 0; i < x.length; i++) {
      if (x[i] < from) from = x[i];
      if (x[i] > to) to = x[i];
    }
  }
  return widen(from, to);
}

/** The lowest and highest finite values in a range, bands included, and the lowest that is above zero. */
function survey(lines, [from, to]) {
  let [low, high, positive] = [Infinity, -Infinity, Infinity];
  const take = (x, values) => {
    let least = Infinity;
    let most = -Infinity;
    let above = Infinity;
    for (let i = 0; i < x.length; i++) {
      const value = values[i];
      // A range may lie between two points.
      if (x[i] < from ? !(i + 1 < x.length && x[i + 1] > to) : x[i] > to && !(i > 0 && x[i - 1] < from)) continue;
      if (value < least && value > -Infinity) least = value;
      if (value > most && value < Infinity) most = value;
      if (value < above && value > 0) above = value;
    }
    [low, high, positive] = [Math.min(low, least), Math.max(high, most), Math.min(positive, above)];
  };
  for (const line of lines) for (const values of [line.y, line.low, line.high, line.smooth]) if (values) take(line.x, values);
  // An average of equal values differs from them by its rounding, which must not fill the plot.
  const isRounding = high - low < 1e-12 * Math.abs(high) && lines.some((line) => line.smooth || line.count);
  if (isRounding) low = positive = high;
  return { low: Math.max(low, -LARGEST), high: Math.min(high, LARGEST), positive };
}

/** The parts of a line that are joined and go one way across. It breaks at what cannot be shown, and where a stroke begins. */
function eachStretch({ strokes = [], dots }, across, upper, lower, take) {
  let first = -1;
  for (let i = 0, stroke = 0, direction = 0; i <= across.length; i++) {
    const isShown = i < across.length && Number.isFinite(upper[i] + lower[i]);
    while (stroke < strokes.length && strokes[stroke] < i) stroke++;
    if (first >= 0 && (!isShown || dots || (stroke < strokes.length && strokes[stroke] === i))) {
      take(first, i - 1);
      first = -1;
    }
    if (!isShown) continue;
    const way = first < 0 ? 0 : across[i] - across[i - 1];
    if (way * direction < 0) take(first, (first = i - 1));
    if (first < 0 || way) direction = way;
    if (first < 0) first = i;
  }
}

function turnsOf(values) {
  let turns = 0;
  for (let i = 2; i < values.length; i++) if ((values[i] - values[i - 1]) * (values[i - 1] - values[i - 2]) < 0) turns++;
  return turns;
}

let spareFloats = new Float64Array();

/** Cut from a larger array, since making a short one takes longer than filling it. */
function newFloats(length) {
  if (spareFloats.length < length) spareFloats = new Float64Array(Math.max(length, 16_384));
  const floats = spareFloats.subarray(0, length);
  spareFloats = spareFloats.subarray(length);
  return floats;
}

/** A plot of lines, each with a `color`. Options are `axis`, `range`, `log`, `mark`, `label` for values, and `size`. */
class CurvePlot extends Plot {
  constructor(canvas, lines, { axis, range, log, mark, label = short, size }) {
    range ??= extentOf(lines);
    const { low, high, positive } = survey(lines, range);
    // Curves with nothing above zero have no logarithm, and stay linear.
    const isLog = log && high > 0;
    const up = { range: isLog ? widen(Math.log10(positive), Math.log10(high), 0.06) : widen(low, high, 0.06) };
    up.label = (value, digits) => label(isLog ? 10 ** value : value, digits);
    if (isLog) up.ticks = logTicks(...up.range);
    super(canvas, acrossAxis(axis, range), up, size);
    Object.assign(this, { isLog, axis });
    this.trace(this.pen, lines, lines.length > 10 ? 1 : 1.25);
    for (const line of lines) this.#unusual(line, lines.length > 1);
    if (axis === "step" && lines.length <= 2) {
      for (const { launch, step } of lines[0]?.relaunches ?? []) this.flag(step, `launch ${launch}`, "muted", this.top + 22);
    }
    const marked = () => lines.map((line) => line.x[line.step?.lastIndexOf(mark)]).find((x) => x !== undefined);
    if (mark !== null) this.flag(axis === "step" ? mark : marked(), `step ${whole(mark)}`, "ink", this.top + 8);
  }

  /** Where a value is drawn. Not finite if it cannot be. */
  place(value) {
    return this.y(this.isLog ? Math.log10(value) : value);
  }

  /** Bands, then what is faint, then the lines. Those with few points or turns are stroked, which looks better. */
  trace(pen, lines, width) {
    const [raster, sparse, room] = [new Raster(this), [], this.right - this.left];
    const across = new Map(lines.map((line) => [line, this.#pixelsAcross(line.x)]));
    const draw = (line, values, style, isAll) => {
      const { pixels, inside } = across.get(line);
      const heights = this.#pixelsUp(line, values, isAll);
      const isDense = inside > room / 2 && (lines.length > 10 || inside > 4 * room || turnsOf(heights) > room / 4);
      const own = { ...style, color: line.color, width: style.width * this.ratio };
      const rest = [];
      eachStretch(line, pixels, heights, heights, (first, last) => {
        if (isDense && Math.abs(pixels[last] - pixels[first]) >= 1) raster.paint(pixels, heights, heights, first, last, own);
        else rest.push([first, last]);
      });
      if (rest.length) sparse.push(() => this.#stroke(pen, pixels, heights, rest, own));
    };
    for (const line of lines.filter((it) => it.low && !it.dots)) {
      const { pixels } = across.get(line);
      const [upper, lower] = [this.#pixelsUp(line, line.high), this.#pixelsUp(line, line.low, false, this.bottom)];
      const style = { color: line.color, alpha: 0.15, edgeAlpha: 0.2 };
      eachStretch(line, pixels, upper, lower, (first, last) => raster.paint(pixels, upper, lower, first, last, style));
    }
    for (const line of lines) if (line.smooth || line.relaunches?.length) draw(line, line.y, { width, alpha: FAINT }, true);
    for (const line of lines) draw(line, line.smooth ?? line.y, { width: line.smooth || line.count ? width * 1.4 : width, alpha: 1 });
    raster.drawOn(pen);
    for (const stroke of sparse) stroke();
  }

  #pixelsAcross(x) {
    const pixels = newFloats(x.length);
    const [from, to] = this.across;
    const [start, scale] = [this.left * this.ratio, ((this.right - this.left) * this.ratio) / (to - from)];
    let inside = 0;
    for (let i = 0; i < x.length; i++) {
      pixels[i] = start + (x[i] - from) * scale;
      if (x[i] >= from && x[i] <= to) inside++;
    }
    return { pixels, inside };
  }

  /** Not finite for what is not shown. A value that has no logarithm is at `floor`. */
  #pixelsUp(line, values, isAll = false, floor = NaN) {
    const pixels = newFloats(values.length);
    const [low, high] = this.up;
    const [start, scale] = [this.bottom * this.ratio, ((this.bottom - this.top) * this.ratio) / (high - low)];
    if (this.isLog) {
      for (let i = 0; i < values.length; i++) pixels[i] = values[i] <= 0 ? floor * this.ratio : start - (Math.log10(values[i]) - low) * scale;
    } else for (let i = 0; i < values.length; i++) pixels[i] = start - (values[i] - low) * scale;
    if (!isAll && line.relaunches?.length) for (let i = 0; i < values.length; i++) if (isRedone(line, i)) pixels[i] = NaN;
    return pixels;
  }

  /** A lone point becomes a dot. */
  #stroke(pen, across, up, stretches, { color, width, alpha }) {
    const { ratio } = this;
    const isOutside = (i) => across[i] < this.left * ratio - 0.01 || across[i] > this.right * ratio + 0.01;
    const dots = new Map();
    pen.beginPath();
    for (const [first, last] of stretches) {
      if (first === last && !isOutside(first)) dots.set(Math.round(across[first] / ratio) * 4096 + Math.round(up[first] / ratio), first);
      for (let i = first, drawn = -1; i < last; i++) {
        if (isOutside(i) && isOutside(i + 1) && across[i] < this.left * ratio === across[i + 1] < this.left * ratio) continue;
        if (drawn !== i) pen.moveTo(across[i] / ratio, up[i] / ratio);
        pen.lineTo(across[(drawn = i + 1)] / ratio, up[drawn] / ratio);
      }
    }
    Object.assign(pen, { lineWidth: width / ratio, lineJoin: "bevel", lineCap: "square", globalAlpha: alpha, strokeStyle: color, fillStyle: color });
    pen.stroke();
    for (const i of dots.values()) {
      pen.beginPath();
      pen.arc(across[i] / ratio, up[i] / ratio, dots.size > 50 ? 1.5 : 2.5, 0, 2 * Math.PI);
      pen.fill();
    }
    pen.globalAlpha = 1;
  }

  /** Ticks along the top for values that are not finite, and along the bottom for those that have no logarithm. */
  #unusual(line, isOneOfMany) {
    if (!line.nonfinite && !(this.isLog && line.nonpositive)) return;
    const { pen } = this;
    const [above, below] = [new Set(), new Set()];
    for (let i = 0, { x, y } = line; i < y.length; i++) {
      const set = !Number.isFinite(y[i]) ? above : this.isLog && y[i] <= 0 ? below : null;
      set?.add(Math.round(this.x(x[i])));
    }
    const tick = (columns, color, top, height) => {
      pen.fillStyle = color;
      for (const left of columns) pen.fillRect(left - 1, top, 3, height);
    };
    tick(above, this.color("bad"), 0, this.top + 1);
    if (isOneOfMany) tick(above, line.color, this.top - 3, 4);
    tick(below, this.color("warn"), this.bottom - 6, 8);
  }
}
