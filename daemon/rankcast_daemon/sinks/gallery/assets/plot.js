// Axes on a canvas, shared by curves and histograms.

const PLOT_MARGIN = { left: 56, right: 14, top: 10, bottom: 22 };

function ticks(low, high, count, least = 0, gaps = []) {
  const rough = Math.max((high - low) / count, least);
  const power = 10 ** Math.floor(Math.log10(rough));
  const round = power * ([1, 2, 5, 10].find((factor) => factor * power >= rough) ?? 10);
  const gap = (rough > gaps[0] && gaps.find((it) => it >= rough)) || round;
  const first = Math.ceil(low / gap);
  const length = clamp(Math.floor(high / gap) - first + 1, 0, 20) || 0;
  return Array.from({ length }, (_, i) => (first + i) * gap);
}

/** Round values for an axis whose range is given, and returned, as logarithms. */
function logTicks(low, high) {
  if (high - low < 0.8) return ticks(10 ** low, 10 ** high, 5).map(Math.log10);
  if (high - low > 2.2) return ticks(low, high, 5, 1);
  const places = ticks(low - 1, high, 5, 1).flatMap((decade) => [1, 2, 5].map((n) => decade + Math.log10(n)));
  return places.filter((at) => at >= low && at <= high);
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
  const [unit, size] = Object.entries({ G: 1e9, M: 1e6, k: 1e3 }).find(([, n]) => Math.abs(value) >= n) ?? ["", 1];
  return short(value / size, digits + 2) + unit;
}

class Plot {
  #colors = {};

  /** Clears the canvas. An axis is `{ range, label }`, with its `ticks`, the `least` gap between them or the `gaps` to pick from. */
  constructor(canvas, across, up, size = { width: canvas.clientWidth, height: canvas.clientHeight, ratio: devicePixelRatio }) {
    const { width, height, ratio } = size;
    canvas.width = Math.round(width * ratio);
    canvas.height = Math.round(height * ratio);
    this.ratio = ratio;
    this.style = getComputedStyle(canvas.isConnected ? canvas : document.body);
    this.pen = canvas.getContext("2d");
    this.pen.scale(ratio, ratio);
    this.pen.font = `11px ${this.style.fontFamily}`;
    [this.across, this.up] = [across.range, up.range];
    [this.top, this.right, this.bottom] = [PLOT_MARGIN.top, width - PLOT_MARGIN.right, height - PLOT_MARGIN.bottom];
    this.#drawAxes(across, up);
  }

  color(name) {
    return (this.#colors[name] ??= this.style.getPropertyValue(`--${name}`));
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

  clip(pen) {
    pen.beginPath();
    pen.rect(this.left - 3, 0, this.right - this.left + 6, this.bottom + 3);
    pen.clip();
  }

  /** A dashed upright line with a label. */
  flag(value, label, color, top) {
    const { pen } = this;
    const left = Math.round(this.x(value));
    if (!(left >= this.left - 1 && left <= this.right + 1)) return;
    const width = pen.measureText(label).width;
    const start = left + width + 8 > this.right ? left - width - 4 : left + 5;
    Object.assign(pen, { fillStyle: this.color("card"), globalAlpha: 0.8 });
    pen.fillRect(start - 2, top - 7, width + 4, 13);
    Object.assign(pen, { fillStyle: this.color(color), globalAlpha: 1, textAlign: "left" });
    pen.fillText(label, start, top);
    for (let at = this.top; at < this.bottom; at += 7) pen.fillRect(left, at, 1, 3);
  }

  #drawAxes(across, up) {
    const { pen } = this;
    const rows = up.ticks ?? ticks(...up.range, Math.max((this.bottom - this.top) / 28, 3), up.least);
    const labels = tickLabels(rows, up.label);
    this.left = Math.max(PLOT_MARGIN.left, ...labels.map((label) => pen.measureText(label).width + 12));
    const count = Math.max((this.right - this.left) / (across.gaps ? 70 : 60), 2);
    const columns = ticks(...across.range, count, across.least, across.gaps);
    pen.fillStyle = this.color("line");
    for (const value of up.isBare ? [] : rows) pen.fillRect(this.left, Math.round(this.y(value)), this.right - this.left, 1);
    for (const value of columns) pen.fillRect(Math.round(this.x(value)), this.bottom, 1, 4);
    Object.assign(pen, { fillStyle: this.color("muted"), textAlign: "right", textBaseline: "middle" });
    labels.forEach((label, i) => pen.fillText(label, this.left - 8, this.y(rows[i])));
    pen.textAlign = "center";
    let free = 0;
    tickLabels(columns, across.label).forEach((label, i) => {
      const half = pen.measureText(label).width / 2;
      const middle = Math.min(this.x(columns[i]), this.right + PLOT_MARGIN.right - half - 1);
      if (middle - half < free) return;
      pen.fillText(label, middle, this.bottom + 13);
      free = middle + half + 8;
    });
    this.clip(pen);
  }
}

const themeAndSize = (canvas) => [canvas.clientWidth, devicePixelRatio, getComputedStyle(canvas).color];
const sameItems = (a, b) => a?.length === b.length && a.every((item, i) => item === b[i]);
