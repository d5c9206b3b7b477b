// Folds rows into points, by the rules of rankcast_core/runfolder/history.py. Nothing here touches the page.

const GROUPS = { scalar: "curves", histogram: "histograms", text: "text", graph: "text", table: "tables" };
const CUT_GROUPS = { scalar: "scalar", histogram: "histogram", text: "text", table: "text" };

/** Held to the FOLDS of rankcast_core/schema/reductions.py by tests/vectors/folds.json. Any other name is a mean. */
function reduceScalars(a, b, reduce) {
  if (reduce === "sum") return a.value + b.value;
  if (reduce === "min" || reduce === "max") return Math[reduce](a.value, b.value);
  const power = reduce === "rms" ? 2 : 1;
  const share = (part) => (part.weight ? part.value ** power * part.weight : 0);
  return ((share(a) + share(b)) / (a.weight + b.weight)) ** (1 / power);
}

const total = (numbers) => numbers.reduce((sum, number) => sum + number, 0);

function evenEdges(low, high, bins) {
  return Array.from({ length: bins + 1 }, (_, i) => low * (1 - i / bins) + high * (i / bins));
}

/** Evenly spaced edges arrive as their two ends. */
function edgesOf({ edges, counts }) {
  return edges.length === 2 ? evenEdges(edges[0], edges[1], counts.length) : edges;
}

function countBelow(histogram, marks) {
  const edges = edgesOf(histogram);
  const { counts } = histogram;
  let at = 0;
  let passed = 0;
  return marks.map((mark) => {
    while (at < counts.length && edges[at + 1] <= mark) passed += counts[at++];
    const inside = at < counts.length && edges[at] < mark;
    return passed + (inside ? (counts[at] * (mark - edges[at])) / (edges[at + 1] - edges[at]) : 0);
  });
}

function poolHistograms(a, b) {
  const nonfinite = a.nonfinite + b.nonfinite;
  if (!a.counts.length || !b.counts.length) return { ...(a.counts.length ? a : b), nonfinite };
  if (String(edgesOf(a)) === String(edgesOf(b))) {
    return { edges: a.edges, counts: a.counts.map((count, i) => count + b.counts[i]), nonfinite };
  }
  const ends = [Math.min(a.edges[0], b.edges[0]), Math.max(a.edges.at(-1), b.edges.at(-1))];
  const inner = evenEdges(...ends, Math.max(a.counts.length, b.counts.length)).slice(1, -1);
  const others = countBelow(b, inner);
  const running = countBelow(a, inner).map((count, i) => Math.round(count + others[i]));
  running.push(total(a.counts) + total(b.counts));
  return { edges: ends, counts: running.map((count, i) => count - (running[i - 1] ?? 0)), nonfinite };
}

function foldPart(point, part, reduce) {
  const folded = { ...point, ranks: point.ranks + part.ranks, weight: point.weight + part.weight };
  if (point.kind === "histogram") return { ...folded, value: poolHistograms(point.value, part.value) };
  if (point.kind === "table") return { ...folded, late: [...(point.late ?? []), part.value] };
  if (point.kind === "scalar") {
    return { ...folded, value: reduceScalars(point, part, reduce), spread: foldSpread(point, part) };
  }
  const markdown = (point.markdown || part.markdown) && [point, part].flatMap((it) => it.markdown ?? [["p", it.value]]);
  return { ...folded, value: `${point.value}\n\n${part.value}`, markdown };
}

/** One key in one launch: runs of ascending steps, a new one beginning wherever the steps went back. */
class Track {
  points = [];
  starts = [0];

  add(point, revision, reduce) {
    const { points } = this;
    const at = revision === "replace" || revision === "late" ? this.find(point) : -1;
    if (revision === "late" && (at < 0 || (point.value.url !== undefined && point.kind !== "table"))) {
      point.ranks = Math.max(point.ranks, 1);
      if (at >= 0) this.starts = this.starts.map((start) => start + (start > at));
      points.splice(at < 0 ? indexAfter(points, point.step, this.starts.at(-1)) : at + 1, 0, point);
    } else if (at >= 0) {
      points[at] = revision === "replace" ? point : foldPart(points[at], point, reduce);
    } else {
      if (points.length && point.step < points[points.length - 1].step) this.starts.push(points.length);
      points.push(point);
    }
  }

  find({ step, kind }) {
    for (let run = this.starts.length - 1; run >= 0; run--) {
      const start = this.starts[run];
      let at = indexAfter(this.points, step, start, this.starts[run + 1]) - 1;
      for (; at >= start && this.points[at].step === step; at--) if (this.points[at].kind === kind) return at;
    }
    return -1;
  }
}

/** One key across launches. Its lists are built on demand, and are the same objects until something changes. */
class Series {
  tracks = new Map();

  constructor(key, cuts) {
    this.key = key;
    this.cuts = cuts;
    this.touch();
  }

  touch() {
    this.logged = this.sorted = this.distinct = null;
  }

  /** The points that no later launch superseded, in the order logged. */
  get points() {
    if (this.logged) return this.logged;
    const parts = [...this.tracks]
      .sort(([a], [b]) => a - b)
      .map(([launch, { points }]) => {
        const cutOf = (kind) => this.cuts.get(JSON.stringify([launch, CUT_GROUPS[kind] ?? "media", this.key])) ?? Infinity;
        // Texts and graphs share a list here, and are cut apart.
        const [text, other] = [cutOf("text"), cutOf(points.find(({ kind }) => kind !== "text")?.kind)];
        return Math.min(text, other) === Infinity ? points : points.filter((p) => p.step < (p.kind === "text" ? text : other));
      });
    return (this.logged = [].concat(...parts));
  }

  get byStep() {
    if (this.sorted) return this.sorted;
    const { points } = this;
    const [first] = this.tracks.values();
    const oneRun = this.tracks.size === 1 && first.starts.length === 1;
    const ascending = oneRun || points.every((point, i) => i === 0 || points[i - 1].step <= point.step);
    return (this.sorted = ascending ? points : [...points].sort((a, b) => a.step - b.step));
  }

  get steps() {
    return (this.distinct ??= [...new Set(this.byStep.map(({ step }) => step))]);
  }

  /** Every point of the last step that is not after `step`. */
  at(step) {
    const points = this.byStep;
    const end = indexAfter(points, step);
    let start = end;
    while (start > 0 && points[start - 1].step === points[end - 1].step) start--;
    return points.slice(start, end);
  }
}

class Store {
  groups = { media: new Map(), curves: new Map(), tables: new Map(), histograms: new Map(), text: new Map() };
  /** System samples, each `[host, rank, time, figures]`. */
  figures = [];
  cuts = new Map();
  cutsJson = "[]";
  rows = 0;
  #time = 0;

  /** Take a batch whose first row has position `first`, skipping rows that are here already. */
  add(first, [names, rows]) {
    const takers = names.map((name) => this.taker(...name));
    for (let i = this.rows - first; i < rows.length; i++) takers[rows[i][0]](rows[i]);
    this.rows = first + rows.length;
  }

  taker(kind, key, launch) {
    if (kind === "other" || kind === "launch") return () => {};
    if (kind === "system") return ([, , sample]) => this.figures.push(sample);
    const group = this.groups[GROUPS[kind] ?? "media"];
    if (!group.has(key)) group.set(key, new Series(key, this.cuts));
    const series = group.get(key);
    if (!series.tracks.has(launch)) series.tracks.set(launch, new Track());
    const track = series.tracks.get(launch);
    series.touch();
    return ([, step, value, ranks, more, time, ...spread]) => {
      const point = { kind, step, value, ranks, weight: more?.weight ?? ranks };
      if (kind === "scalar") {
        point.value = Number(value);
        point.launch = launch;
        point.time = this.#time = time || this.#time;
        point.rank = more?.rank;
        point.spread = spread[2] >= 0 ? spread.map(Number) : null;
      } else if (more?.markdown) point.markdown = more.markdown;
      track.add(point, more?.revision, more?.reduce);
    };
  }

  /** Take the table of rankcast_core/runfolder/cuts.py. */
  cut(json) {
    if (json === this.cutsJson) return;
    this.cutsJson = json;
    this.cuts.clear();
    for (const row of JSON.parse(json)) this.cuts.set(JSON.stringify(row.slice(0, 3)), row[3]);
    for (const group of Object.values(this.groups)) for (const series of group.values()) series.touch();
  }
}
