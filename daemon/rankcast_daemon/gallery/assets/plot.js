// Axes on a canvas, shared by curves and histograms.

const PLOT_MARGIN = { left: 56, right: 14, top: 10, bottom: 22 };

function ticks(low, high, count, least = 0) {
  const rough = Math.max((high - low) / count, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const gap = power * ([1, 2, 5, 10].find((factor) => factor * power >= rough) ?? 10);
  const first = Math.ceil(low / gap);
  const length = clamp(Math.floor(high / gap) - first + 1, 0, 20) || 0;
  return Array.from({ length }, (_, i) => (first + i) * gap);
}

/** Round values for an axis whose range is given, and returned, as logarithms. */
function logTicks(low, high) {
  if (high - low < 0.8) return ticks(10 ** low, 10 ** high, 5).map(Math.log10);
  if (high - low > 2.2) return ticks(low, high, 5, 1);
  const decades = ticks(low - 1, high, 5, 1);
  return decades
    .flatMap((decade) => [1, 2, 5].map((n) => decade + Math.log10(n)))
    .filter((at) => at >= low && at <= high);
}

/** A range that is never empty. */
function widen(low, high, share = 0) {
  if (!(low <= high)) return [0, 1];
  const pad = low < high ? (high - low) * share : Math.abs(low) * 0.1 || 1;
  return [low - pad, high + pad];
}

/** As few digits as tell neighbouring ticks apart. */
function tickLabels(values, label) {
  for (let digits = 3; ; digits++) {
    const labels = values.map((value) => label(value, digits));
    if (digits === 15 || new Set(labels).size === labels.length) return labels;
  }
}

function countLabel(value, digits) {
  const [size, unit] = [
    [1e9, "G"],
    [1e6, "M"],
    [1e3, "k"],
  ].find(([size]) => Math.abs(value) >= size) ?? [1, ""];
  return short(value / size, digits + 2) + unit;
}

class Plot {
  /** Clears the canvas. An axis is `{ range, label }`, with its `ticks` or the `least` gap between them. */
  constructor(canvas, across, up) {
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    canvas.width = Math.round(width * devicePixelRatio);
    canvas.height = Math.round(height * devicePixelRatio);
    this.style = getComputedStyle(canvas);
    this.pen = canvas.getContext("2d");
    this.pen.scale(devicePixelRatio, devicePixelRatio);
    this.pen.font = `11px ${this.style.fontFamily}`;
    [this.across, this.up] = [across.range, up.range];
    [this.top, this.right, this.bottom] = [PLOT_MARGIN.top, width - PLOT_MARGIN.right, height - PLOT_MARGIN.bottom];
    this.#drawAxes(across, up);
  }

  color(name) {
    return this.style.getPropertyValue(`--${name}`);
  }

  x(value) {
    return this.left + ((value - this.across[0]) / (this.across[1] - this.across[0])) * (this.right - this.left);
  }

  y(value) {
    return this.bottom - ((value - this.up[0]) / (this.up[1] - this.up[0])) * (this.bottom - this.top);
  }

  valueAt(x) {
    return this.across[0] + ((x - this.left) / (this.right - this.left)) * (this.across[1] - this.across[0]);
  }

  #drawAxes(across, up) {
    const { pen } = this;
    const rows = up.ticks ?? ticks(...up.range, 5, up.least);
    const labels = tickLabels(rows, up.label);
    this.left = Math.max(PLOT_MARGIN.left, ...labels.map((label) => pen.measureText(label).width + 12));
    const columns = ticks(...across.range, Math.max((this.right - this.left) / 60, 2), across.least);
    pen.fillStyle = this.color("line");
    for (const value of rows) pen.fillRect(this.left, Math.round(this.y(value)), this.right - this.left, 1);
    for (const value of columns) pen.fillRect(Math.round(this.x(value)), this.bottom, 1, 4);
    Object.assign(pen, { fillStyle: this.color("muted"), textAlign: "right", textBaseline: "middle" });
    labels.forEach((label, i) => pen.fillText(label, this.left - 8, this.y(rows[i])));
    pen.textAlign = "center";
    tickLabels(columns, across.label).forEach((label, i) => pen.fillText(label, this.x(columns[i]), this.bottom + 13));
    pen.rect(this.left - 3, 0, this.right - this.left + 6, this.bottom + 3);
    pen.clip();
  }
}

const themeAndSize = (canvas) => [canvas.clientWidth, devicePixelRatio, getComputedStyle(canvas).color];
const sameItems = (a, b) => a?.length === b.length && a.every((item, i) => item === b[i]);
