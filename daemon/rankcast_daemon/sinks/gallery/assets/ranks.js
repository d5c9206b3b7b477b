// The heat map of ranks by steps. Every cell is one rank's logged value at one step.

const HEAT_LEVELS = 32;
const MOST_ROWS = 128;

/** The shades of a value that is not finite, of a rank that has none here but has at other steps, and of any other gap. */
const [ODD, GONE, BLANK] = [Infinity, -Infinity, NaN];
const hasValue = (shade) => shade > GONE;
const boldnessOf = (shade) => (shade === GONE ? 1 : hasValue(shade) ? Math.abs(shade) : -1);

/** Each cell's shade, for which the scale goes from -1 to 1. */
function heatShades({ steps, values, ranks, centres }, byValue) {
  const bits = new Uint32Array(values.buffer, values.byteOffset, values.length);
  const sorted = Array.from(steps, (_, i) => values.subarray(i * ranks, (i + 1) * ranks).filter(Number.isFinite).sort());
  const middles = sorted.map((own, i) => centres?.[i] ?? (own[(own.length - 1) >> 1] + own[own.length >> 1]) / 2);
  // The few most extreme steps are past the ends of the scale, or one spike would leave all else pale.
  const usual = (pick) => {
    const each = Float64Array.from(sorted, pick).filter(Number.isFinite).sort();
    return each[Math.ceil((each.length - 1) * 0.95)] || each.at(-1) || 0;
  };
  const reach = usual((own, i) => Math.max(own.at(-1) - middles[i], middles[i] - own[0]));
  const ends = byValue ? [-usual((own) => -own[0]), usual((own) => own.at(-1))] : [-reach, reach];
  const shades = new Float32Array(values.length);
  const takesPart = new Uint8Array(ranks);
  if (!centres) for (let at = 0; at < bits.length; at++) takesPart[at % ranks] |= bits[at] !== ABSENT_RANK;
  for (let at = 0; at < values.length; at++) {
    const amount = byValue ? values[at] - ends[0] : values[at] - middles[Math.floor(at / ranks)];
    const shade = amount / ((byValue ? ends[1] - ends[0] : reach) || 1) || 0;
    if (bits[at] === ABSENT_RANK) shades[at] = takesPart[at % ranks] ? GONE : BLANK;
    else shades[at] = Number.isFinite(values[at]) ? clamp(shade, -1e30, 1e30) : ODD;
  }
  return { shades, ends, middles };
}

class HeatPlot extends Plot {
  constructor(canvas, map, { range, mark, size, byValue, rank }) {
    const { steps, ranks } = map;
    const up = { range: [Math.max(ranks, 1) - 0.5, -0.5], label: whole, ticks: ticks(0, ranks - 1, 8, 1), isBare: true };
    if (ranks <= 8) up.ticks = Array.from({ length: ranks }, (_, i) => i);
    super(canvas, acrossAxis("step", range ?? extentOf([{ x: steps }])), up, size);
    Object.assign(this, { map, byValue }, heatShades(map, byValue));
    this.perRow = Math.ceil(ranks / Math.min(MOST_ROWS, this.bottom - this.top));
    const [low, high] = byValue ? [["low", "mild"], ["high", "hot"]] : [["below", "cold"], ["above", "hot"]];
    const labels = [low, high, this.shades.includes(ODD) && ["not finite", "odd"], this.shades.includes(GONE) && ["no value", "gone"]];
    this.labels = labels.filter(Boolean).map(([text, name]) => ({ text, color: this.color(name) }));
    this.#cells();
    const { pen } = this;
    if (rank !== null && rank < ranks) this.outline(pen, rank, this.color("ink"));
    if (mark !== null) this.flag(mark, `step ${whole(mark)}`, "ink", this.top + 8);
  }

  /** Of the ranks from `first` on, the one that stands out most in a column. */
  boldest(column, first, count) {
    const { ranks } = this.map;
    const boldness = (rank) => boldnessOf(this.shades[column * ranks + rank]);
    let best = clamp(first, 0, ranks - 1);
    for (let rank = best + 1; rank < Math.min(first + count, ranks); rank++) {
      if (boldness(rank) > boldness(best)) best = rank;
    }
    return best;
  }

  outline(pen, rank, color) {
    const [top, bottom] = [this.y(rank - 0.5), this.y(rank + 0.5)];
    const room = Math.max(0, 2.5 - (bottom - top) / 2);
    Object.assign(pen, { strokeStyle: color, lineWidth: 1 });
    pen.strokeRect(this.left - 0.5, Math.round(top - room) - 0.5, this.right - this.left + 1, Math.round(bottom - top + 2 * room) + 1);
  }

  /** A column reaches half way to its neighbours. */
  edges(column) {
    const { steps } = this.map;
    const half = (other) => (steps[other] === undefined ? undefined : (steps[column] + steps[other]) / 2);
    const [from, to] = [half(column - 1) ?? steps[column] - 0.5, half(column + 1) ?? steps[column] + 0.5];
    return [from, to].map((step) => clamp(this.x(step), this.left, this.right));
  }

  /** A pixel for each level from cold to hot, then for `ODD` and for `GONE`. */
  #palette() {
    const pen = Object.assign(el("canvas"), { width: 2 * HEAT_LEVELS + 3, height: 1 }).getContext("2d", { willReadFrequently: true });
    const fade = (pen.fillStyle = pen.createLinearGradient(0.5, 0, 2 * HEAT_LEVELS + 0.5, 0));
    ["cold", "mild", "hot"].forEach((name, i) => fade.addColorStop(i / 2, this.color(name)));
    pen.fillRect(0, 0, 2 * HEAT_LEVELS + 1, 1);
    ["odd", "gone"].forEach((name, i) => Object.assign(pen, { fillStyle: this.color(name) }).fillRect(2 * HEAT_LEVELS + 1 + i, 0, 1, 1));
    return new Uint32Array(pen.getImageData(0, 0, 2 * HEAT_LEVELS + 3, 1).data.buffer);
  }

  /** Where ranks share a row of pixels, it shows the one that stands out most. */
  #cells() {
    const { pen, perRow, shades } = this;
    const { steps, ranks } = this.map;
    if (!steps.length) return;
    const [rows, palette, odd] = [Math.ceil(ranks / perRow), this.#palette(), []];
    const image = new ImageData(steps.length, rows);
    const pixels = new Uint32Array(image.data.buffer);
    for (let column = 0; column < steps.length; column++) {
      for (let row = 0; row < rows; row++) {
        const shade = shades[column * ranks + this.boldest(column, row * perRow, perRow)];
        const level = shade === ODD ? -2 : shade === GONE ? -1 : Math.round((clamp(shade, this.byValue ? 0 : -1, 1) + 1) * HEAT_LEVELS);
        pixels[row * steps.length + column] = Number.isNaN(shade) ? 0 : palette.at(level);
        if (shade === ODD) odd.push([column, row]);
      }
    }
    const cells = Object.assign(el("canvas"), { width: steps.length, height: rows });
    cells.getContext("2d").putImageData(image, 0, 0);
    pen.imageSmoothingEnabled = false;
    const height = this.y(rows * perRow - 0.5) - this.top;
    // Narrow columns are given a pixel at least, and the boldest go on top, so that none is lost.
    const boldness = Array.from(steps, (_, column) => boldnessOf(shades[column * ranks + this.boldest(column, 0, ranks)]));
    for (const column of [...boldness.keys()].sort((a, b) => boldness[a] - boldness[b] || 0)) {
      const [from, to] = this.edges(column).map(Math.round);
      pen.drawImage(cells, column, 0, 1, rows, from, this.top, Math.max(to - from, boldness[column] > 1 ? 2 : 1), height);
    }
    pen.fillStyle = this.color("odd");
    for (const [column, row] of odd.slice(0, 500)) pen.fillRect(this.x(steps[column]) - 2.5, this.y((row + 0.5) * perRow - 0.5) - 2.5, 5, 5);
    pen.fillStyle = this.color("card");
    if (ranks <= 32) for (let rank = 1; rank < ranks; rank++) pen.fillRect(this.left, Math.round(this.y(rank - 0.5)), this.right - this.left, 1);
  }
}

class HeatCard extends PlotCard {
  constructor(key) {
    super(key, el("h2", {}, "Ranks by step"));
    this.node.classList.add("heat");
  }

  params(width) {
    const { from, to, mark } = super.params(width);
    return { from, to, mark, columns: Math.ceil(Math.max(width - 70, 64) / 96) * 32 };
  }

  paint(canvas, [map], options) {
    const { byValue, rank, extent } = this.spec;
    this.node.dataset.ranks = map.ranks <= 4 ? "few" : map.ranks <= 32 ? "some" : "many";
    canvas.setAttribute("aria-label", `${this.key}: ${plural(map.ranks, "rank")} at ${plural(map.steps.length, "step")}`);
    const plot = new HeatPlot(canvas, map, { ...options, range: options.range ?? extent, byValue, rank });
    const [low, high] = byValue ? ["low", "high"] : ["below", "above"];
    const others = plot.labels.slice(2).flatMap(({ text, color }) => [swatchOf(color), text]);
    this.note.replaceChildren(low, el("span", { className: byValue ? "scale rising" : "scale" }), high, ...others);
    return plot;
  }

  remarks() {
    const { map, perRow, ends, byValue } = this.plot;
    if (!map.steps.length) return [["No rank’s values are stored for these steps.", "warn"]];
    const scale = byValue ? `${short(ends[0], 3)} or less to ${short(ends[1], 3)} or more` : `${short(ends[1], 3)} or more from the ${served ? "median rank" : "middle"}`;
    return [
      !served && map.ranks > 2 && ["Only each step’s lowest and highest rank. “rankcast view” shows them all.", "warn"],
      [`${byValue ? "colour" : "full colour"}: ${scale}`],
      map.steps.length < map.points && [`${whole(map.steps.length)} of ${plural(map.points, "step")}: those where ranks differ most`],
      perRow > 1 && [`a row is the most extreme of ${perRow} ranks`],
    ].filter(Boolean);
  }

  #pointOf(column, rank) {
    return { column, rank, x: this.plot.map.steps[column] };
  }

  #columnAt(step) {
    const { steps } = this.plot.map;
    return leastOf([...steps.keys()], (column) => Math.abs(steps[column] - step));
  }

  /** Among thin rows and narrow columns, the boldest cell within reach. */
  pointAt(left, top) {
    const { plot } = this;
    const { steps, ranks } = plot.map;
    if (!steps.length) return null;
    const perPixel = ranks / (plot.bottom - plot.top);
    const reach = perPixel > 0.2 ? Math.ceil(3 * perPixel) : 0;
    const first = clamp(Math.floor((top - plot.top) * perPixel), 0, ranks - 1) - reach;
    const nearest = this.#columnAt(plot.valueAt(left));
    const columns = [nearest, nearest - 1, nearest + 1].filter((it) => it === nearest || Math.abs(plot.x(steps[it]) - left) <= 3);
    const points = columns.map((column) => this.#pointOf(column, plot.boldest(column, first, 2 * reach + 1)));
    return leastOf(points, ({ column, rank }) => -boldnessOf(plot.shades[column * ranks + rank]));
  }

  again({ x, rank }) {
    return this.plot.map.steps.length && rank < this.plot.map.ranks ? this.#pointOf(this.#columnAt(x), rank) : null;
  }

  press(event) {
    const { steps, ranks } = this.plot.map;
    const { column, rank } = this.point ?? { column: steps.length - 1, rank: clamp(this.spec.rank ?? 0, 0, ranks - 1) };
    const [along, down] = [movedTo(event, column, steps.length), movedTo(event, rank, ranks, ["ArrowUp", "ArrowDown"])];
    return steps.length && (along ?? down) !== undefined && this.#pointOf(along ?? column, down ?? rank);
  }

  follow({ rank }) {
    view.set({ rank: rank === this.spec.rank ? null : rank }, { push: true });
  }

  read(pen) {
    const { plot, point } = this;
    if (!point) return null;
    const { column, rank, x } = point;
    const at = column * plot.map.ranks + rank;
    const [value, isAbsent] = [plot.map.values[at], !hasValue(plot.shades[at])];
    plot.outline(pen, rank, plot.color("muted"));
    pen.fillStyle = plot.color("muted");
    pen.fillRect(Math.round(plot.x(x)), plot.top, 1, plot.bottom - plot.top);
    const shown = el("b", { className: isAbsent || Number.isFinite(value) ? "" : "bad" }, isAbsent ? (served ? "no value" : "not known here") : short(value, 6));
    const rows = [el("p", { className: "where" }, `step ${whole(x)}`), el("p", { className: "entry chosen" }, el("bdi", {}, `rank ${rank}`), shown)];
    if (served && Number.isFinite(plot.middles[column])) rows.push(el("p", { className: "hint" }, `median ${short(plot.middles[column])}`));
    return { left: plot.x(x), rows: [...rows, el("p", { className: "hint" }, "Click for this rank’s curve")] };
  }

  /** The cells of the map. One rank's every step is in the CSV of its curve. */
  csv() {
    const { map, shades } = this.plot;
    const [{ name }] = this.spec.sources[0].runs;
    const cell = (at) => csvRow([name, this.key, map.steps[Math.floor(at / map.ranks)], at % map.ranks, map.values[at]]);
    return [csvRow(["run", "key", "step", "rank", "value"]), [...shades.keys()].filter((at) => hasValue(shades[at])).map(cell).join("")];
  }
}

/** One key of one run: its curve with the ranks' band and perhaps one rank's own curve, over the heat map. */
class RanksTab {
  #key = el("select", { id: "ranks-key", onchange: ({ target }) => view.set({ key: target.value }) });
  #run = el("select", { id: "ranks-run", onchange: ({ target }) => view.set({ of: target.value }) });
  #shade = el("select", { id: "ranks-shade", onchange: ({ target }) => view.set({ shade: target.value || null }) });
  #rank = el("input", { id: "ranks-rank", type: "number", min: 0, step: 1, placeholder: "none" });
  #legend = new Legend();
  #stack = el("div", { className: "stack" });
  #cards = null;

  constructor(section) {
    this.#rank.oninput = ({ target }) => view.set({ rank: Number.isInteger(target.valueAsNumber) ? target.valueAsNumber : null });
    const labels = Object.entries({ Key: this.#key, Run: this.#run, Rank: this.#rank, Colour: this.#shade });
    const bar = el("div", { className: "plot-bar" }, ...labels.map(([text, field]) => el("label", {}, el("span", {}, text), field)));
    bar.append(this.#legend.node);
    section.append(bar, this.#stack);
    this.section = section;
  }

  draw(keys) {
    for (const child of this.section.children) child.hidden = !keys.length;
    if (!keys.length) return;
    const ofRun = keys.filter((key) => curveKeys.runsWith(key, "ranked").some(({ id }) => id === view.get("of")));
    const usable = ofRun.length ? ofRun : keys;
    const losses = usable.filter((it) => /loss/i.test(it));
    const commonest = () => leastOf(losses.length ? losses : usable, (it) => -curveKeys.runsWith(it, "ranked").length);
    const key = keys.includes(view.get("key")) ? view.get("key") : commonest();
    const having = curveKeys.runsWith(key, "ranked");
    const run = having.find(({ id }) => id === view.get("of")) ?? having[0];
    const rank = Number.isInteger(view.number("rank")) && view.number("rank") >= 0 ? view.number("rank") : null;
    const byValue = view.get("shade") === "value";
    setOptions(this.#key, keys.map((it) => [it, it]), key);
    setOptions(this.#run, having.map(({ id, name }) => [id, name]), run.id);
    setOptions(this.#shade, [["", "Difference"], ["value", "Value"]], byValue ? "value" : "");
    setField(this.#rank, rank);
    this.#run.parentNode.hidden = runs.selected.length < 2;
    if (this.#cards?.[0].key !== key) this.#stack.replaceChildren(...(this.#cards = [new RankCurveCard(key), new HeatCard(key)]).map(({ node }) => node));
    const all = { label: "all ranks", color: rank === null ? run.color : paletteColor(PALETTE_SIZE - 1) };
    const own = { label: `rank ${rank}`, color: paletteColor(1), isPart: true };
    const sources = [{ route: "lines", runs: [run], params: { band: 1 }, dress: () => all }];
    if (rank !== null) sources.push({ route: "rank", runs: [run], params: { rank }, dress: () => own });
    this.#legend.draw(rank === null ? [all] : [all, own], 1);
    const [curve, heat] = this.#cards;
    curve.draw({ axis: "step", sources });
    // The map has the curve's range, so that a step is in the same place on both.
    const extent = curve.plot?.across;
    heat.draw({ axis: "step", sources: [{ route: "heat", runs: [run] }], byValue, rank, extent, looks: `${byValue} ${rank} ${extent}` });
  }
}

class RankCurveCard extends CurveCard {
  paint(...parts) {
    tabs.refresh();
    return super.paint(...parts);
  }

  remarks() {
    const own = this.lines.find((line) => line.isPart);
    const known = own && own.points < this.lines[0].points && `${own.label} has a value at ${whole(own.points)} of ${plural(this.lines[0].points, "step")}`;
    const why = served ? known : known && `${own.label} is shown where it was lowest or highest. “rankcast view” has its whole curve.`;
    return [...(why ? [[why, "warn"]] : []), ...super.remarks()];
  }
}
