// A card with the curves of one key.

const MOST_IN_A_TIP = 8;
const REST_MS = 120;

class CurveCard extends PlotCard {
  /** How a value reads. */
  label = short;
  #ranksButton;
  /** The other lines' values at the pointer's very step, which the server may have thinned out. */
  #exact = null;
  #resting = null;

  constructor(key) {
    super(key);
    this.#ranksButton = this.addTool("Ranks", "See every rank's values", () => tabs.choose("ranks", { key }));
    this.tools.prepend(Object.assign(this.#ranksButton, { hidden: true }));
  }

  draw(spec) {
    this.#ranksButton.hidden = !spec.hasRanks;
    super.draw(spec);
  }

  paint(canvas, lines, options) {
    const summary = `${plural(this.#total("points"), "point")}, ${whole(this.#total("nonfinite"))} not finite`;
    canvas.setAttribute("aria-label", `${this.key}: ${summary}`);
    return new CurvePlot(canvas, lines, { ...options, label: this.label });
  }

  #total(name) {
    return this.lines.reduce((sum, line) => sum + (line.isPart ? 0 : (line[name] ?? 0)), 0);
  }

  /** All that is drawn and was not logged, and all that was logged and is not drawn. */
  remarks() {
    const { lines, plot } = this;
    const x = axisName(plot.axis);
    const counted = (name, text, className) => this.#total(name) && [`${whole(this.#total(name))} ${text}`, className];
    const relaunches = lines.flatMap((line) => (line.isPart ? [] : (line.relaunches ?? [])));
    const again = relaunches.length === 1 && `launch ${relaunches[0].launch} began again at step ${whole(relaunches[0].step)}`;
    const isMean = lines.some((line) => line.count);
    return [
      counted("nonfinite", "not finite", "bad"),
      plot.isLog && counted("nonpositive", "zero or negative", "warn"),
      plotView.log && !plot.isLog && this.#total("nonpositive") && ["linear: nothing above zero", "warn"],
      relaunches.length && [`${again || plural(relaunches.length, "relaunch").replace(/s$/, "es")}; steps done again are faint`, "warn"],
      counted("unplaced", `with no ${x}`, "warn"),
      counted("replaced", `left out for a later point at that ${x}`, "warn"),
      plot.axis !== "step" && [`x: ${x}${this.#total("carried") ? ", as last logged" : ""}`],
      lines.some((line) => line.low) && [isMean ? "mean and min–max of runs" : "min–max of ranks"],
      lines.some(({ dots, x, points, unplaced }) => dots && x.length < points - unplaced) && ["extremes, and a sample of the rest"],
      lines.some((line) => line.smooth) && [lines.every((line) => line.points <= SMOOTHING_PARTS) ? "too few points to smooth" : "smoothed"],
      ...(this.spec.remarks ?? []),
    ].filter(Boolean);
  }

  #pointOf(line, index) {
    const step = line.step?.[index] ?? (this.plot.axis === "step" ? line.x[index] : undefined);
    return { line, index, step, x: line.x[index] };
  }

  pointAt(left, top) {
    const found = snap(this.plot, this.lines, left, top);
    return found && this.#pointOf(found.line, found.index);
  }

  /** The same place, on lines that have been loaded anew. */
  again({ line: { label }, x }) {
    const line = this.lines.find((it) => it.label === label);
    const index = line ? indexNear(this.plot, line, x) : -1;
    return index < 0 ? null : this.#pointOf(line, index);
  }

  press(event) {
    const lines = this.lines.filter(({ x }) => x.length);
    if (!lines.length) return undefined;
    const { line, index, x } = this.point ?? this.#pointOf(lines[0], lines[0].x.length - 1);
    const along = movedTo(event, index, line.x.length);
    if (along !== undefined) return this.#pointOf(line, along);
    const other = lines.length > 1 && lines[movedTo(event, lines.indexOf(line), lines.length, ["ArrowUp", "ArrowDown"])];
    return other && this.#pointOf(other, Math.max(indexNear(this.plot, other, x), 0));
  }

  follow({ step }) {
    if (step === undefined) return;
    if (tabs.has("media")) tabs.choose("media", { step, filter: null });
    else view.set({ mark: step === view.number("mark") ? null : step });
  }

  #value(value) {
    return el("b", { className: Number.isFinite(value) ? "" : "bad" }, this.label(value, 6));
  }

  #where({ x, step }) {
    const { axis } = this.plot;
    const place = axis.startsWith("key:") ? `${axisKey(axis)} ${short(x, 6)}` : duration(x, 3);
    return [axis !== "step" && place, step !== undefined && `step ${whole(step)}`].filter(Boolean).join(" · ");
  }

  read(pen) {
    const { plot, point, lines } = this;
    this.#readNote();
    if (!point) return null;
    const { line, index } = point;
    const left = plot.x(point.x);
    plot.clip(pen);
    if (lines.length > 2) {
      Object.assign(pen, { fillStyle: plot.color("card"), globalAlpha: 0.55 });
      pen.fillRect(plot.left, plot.top + 1, plot.right - plot.left + 3, plot.bottom - plot.top - 1);
      pen.globalAlpha = 1;
      plot.trace(pen, [line], 1.25);
    }
    pen.fillStyle = plot.color("muted");
    pen.fillRect(Math.round(left), plot.top, 1, plot.bottom - plot.top);
    pen.beginPath();
    pen.arc(left, heightOf(plot, line.y[index]), 4, 0, 2 * Math.PI);
    Object.assign(pen, { fillStyle: Number.isFinite(line.y[index]) ? line.color : plot.color("bad"), strokeStyle: plot.color("card"), lineWidth: 1.5 });
    pen.fill();
    pen.stroke();
    const hint = point.step !== undefined && tabs.has("media") ? [el("p", { className: "hint" }, "Click for this step’s pictures")] : [];
    return { left, rows: [el("p", { className: "where" }, this.#where(point)), ...this.#tipRows(), ...hint] };
  }

  /** A lone curve's value is in the card's head: under the pointer, or else at the marked step, or else the newest. */
  #readNote() {
    const [line, ...others] = this.lines.filter((it) => !it.isPart);
    if (others.length || !line?.x.length || line.count) return this.note.replaceChildren();
    const marked = (line.step ?? (this.plot.axis === "step" ? line.x : [])).lastIndexOf(view.number("mark"));
    const point = this.point?.line === line ? this.point : this.#pointOf(line, marked < 0 ? line.x.length - 1 : marked);
    const ranks = line.ranks?.[point.index] > 1 ? ` · ${plural(line.ranks[point.index], "rank")}` : "";
    this.note.replaceChildren(this.#value(line.y[point.index]), point.step === undefined ? "" : ` step ${whole(point.step)}${ranks}`);
  }

  /** The lines nearest in value, highest first. One whose point is elsewhere says where. */
  #tipRows() {
    const { plot, point } = this;
    const exact = this.#exact?.plot === plot && this.#exact.step === point.step ? this.#exact.lines : null;
    const all = this.lines.map((line, i) => {
      const index = exact?.[i]?.x.lastIndexOf(point.step) ?? -1;
      if (line === point.line) return point;
      return index < 0 ? this.#pointOf(line, indexNear(plot, line, point.x)) : this.#pointOf({ ...line, ...exact[i] }, index);
    });
    clearTimeout(this.#resting);
    const isThinned = served && plot.axis === "step" && all.some(({ index, x }) => index >= 0 && x !== point.x);
    if (isThinned && !exact) this.#resting = setTimeout(() => this.#loadExact(point), REST_MS);
    const height = ({ line, index }) => heightOf(plot, line.y[index]);
    const there = all.filter(({ index }) => index >= 0).sort((a, b) => height(a) - height(b));
    const first = clamp(there.indexOf(point) - MOST_IN_A_TIP / 2, 0, Math.max(there.length - MOST_IN_A_TIP, 0));
    const rows = there.slice(first, first + MOST_IN_A_TIP).flatMap((it) => {
      const { color, label, y } = it.line;
      const place = plot.axis === "step" ? whole(it.x) : this.#where({ x: it.x });
      const elsewhere = it.x === point.x ? [] : [el("small", {}, `at ${place}`)];
      const row = el("p", { className: it === point ? "entry chosen" : "entry" }, swatchOf(color), el("bdi", {}, label), ...elsewhere, this.#value(y[it.index]));
      return it === point ? [row, ...this.#details(point).map((text) => el("p", { className: "detail" }, text))] : [row];
    });
    const more = there.length - MOST_IN_A_TIP;
    return more > 0 ? [...rows, el("p", { className: "hint" }, `and ${whole(more)} more`)] : rows;
  }

  /** If it fails, the tip stays as it is. */
  async #loadExact(point) {
    const [{ plot, spec }, { step }] = [this, point];
    if (this.point !== point || this.node.getAttribute("aria-busy") === "true") return;
    const params = { x: "step", from: step, to: step + 1, columns: 1, mark: step };
    const answers = await Promise.all(spec.sources.map((source) => this.ask(source, params))).catch(() => []);
    this.#exact = { plot, step, lines: answers.flat() };
    if (this.point === point) this.setPoint(point);
  }

  #details({ line, index }) {
    const who = (number) => line.members?.[number].name ?? `rank ${number}`;
    const edge = (word, values, whose) => `${word} ${this.label(values[index], 5)}, ${who(whose[index])}`;
    const hasBand = line.lowest?.[index] >= 0 && (line.count ?? line.ranks)?.[index] !== 1;
    return [
      line.count && `mean of ${whole(line.count[index])} of ${plural(line.members.length, "run")}`,
      line.smooth && Number.isFinite(line.smooth[index]) && `smoothed ${this.label(line.smooth[index], 5)}`,
      hasBand && edge("highest", line.high, line.highest),
      hasBand && edge("lowest", line.low, line.lowest),
      line.relaunches?.length && `launch ${line.launch[index]}${isRedone(line, index) ? "; a later one did this step again" : ""}`,
    ].filter(Boolean);
  }

  /** Every logged point in the range: none is thinned out or smoothed, and a mean gives those of its runs. */
  async csv() {
    const { axis, sources } = this.spec;
    const [from, to] = plotView.range(axis) ?? [-Infinity, Infinity];
    const columns = this.csvColumns(axis);
    const parts = [csvRow(columns.map(([name]) => name))];
    for (const source of sources) {
      const isWhole = source.route === "lines" || source.route === "mean";
      for (const run of source.runs) {
        const own = isWhole ? { route: "lines", params: { band: 1 }, runs: [run] } : source;
        for (const line of await this.ask(own, { x: this.params(0).x })) {
          const rows = [];
          const whose = { ...source.params, ...line, run: run.name, group: source.group };
          line.x.forEach((x, i) => x >= from && x <= to && rows.push(csvRow(columns.map(([, cell]) => cell(whose, i)))));
          parts.push(new Blob([rows.join("")]));
        }
      }
    }
    return parts;
  }

  csvColumns(axis) {
    const some = (test, column) => (this.spec.sources.some(test) ? [column] : []);
    const ofBand = (name) => (line, i) => (line.lowest?.[i] >= 0 ? line[name][i] : null);
    return [
      ["run", (line) => line.run],
      ...some((source) => source.group, ["group", (line) => line.group]),
      ["key", () => this.key],
      ...some((source) => source.route === "rank", ["rank", (line) => line.rank]),
      ["launch", (line, i) => line.launch[i]],
      ["step", (line, i) => (line.step ?? line.x)[i]],
      ["time", (line, i) => line.time[i]],
      ...(axis === "step" ? [] : [[axis === "time" ? "seconds" : `x: ${axisKey(axis)}`, (line, i) => line.x[i]]]),
      ["value", (line, i) => line.y[i]],
      ...Object.entries({ min: "low", min_rank: "lowest", max: "high", max_rank: "highest" }).map(([name, column]) => [name, ofBand(column)]),
    ];
  }
}
