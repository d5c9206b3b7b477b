// Folds rows into points, by the rules of rankcast_core/history.py. Nothing here touches the page.

const GROUPS = { scalar: "curves", histogram: "histograms", text: "text", graph: "text" };

function reduceScalars(a, b, reduce) {
  if (reduce === "sum") return a.value + b.value;
  if (reduce === "min" || reduce === "max") return Math[reduce](a.value, b.value);
  const share = (part) => (part.weight ? part.value * part.weight : 0);
  return (share(a) + share(b)) / (a.weight + b.weight);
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
  let value;
  if (point.kind === "scalar") value = reduceScalars(point, part, reduce);
  else if (point.kind === "text") value = `${point.value}\n\n${part.value}`;
  else value = poolHistograms(point.value, part.value);
  return { ...point, value, ranks: point.ranks + part.ranks, weight: point.weight + part.weight };
}

/** One key in one launch: runs of ascending steps, a new one beginning wherever the steps went back. */
class Track {
  points = [];
  starts = [0];

  add(point, revision, reduce) {
    const { points } = this;
    const at = revision === "replace" || revision === "late" ? this.find(point) : -1;
    if (revision === "late" && (at < 0 || point.value.url !== undefined)) {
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

  constructor(key, resumes) {
    this.key = key;
    this.resumes = resumes;
    this.touch();
  }

  touch() {
    this.logged = this.sorted = null;
  }

  /** The points that no later launch superseded, in the order logged. */
  get points() {
    if (this.logged) return this.logged;
    const parts = [...this.tracks]
      .sort(([a], [b]) => a - b)
      .map(([launch, { points }]) => {
        const cut = Math.min(...[...this.resumes].map(([later, step]) => (later > launch ? step : Infinity)));
        return cut === Infinity ? points : points.filter((point) => point.step < cut);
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
  groups = { media: new Map(), curves: new Map(), histograms: new Map(), text: new Map() };
  config = new Map();
  resumes = new Map();
  rows = 0;

  /** Take a batch whose first row has position `first`, skipping rows that are here already. */
  add(first, [names, rows]) {
    const takers = names.map((name) => this.taker(...name));
    for (let i = this.rows - first; i < rows.length; i++) takers[rows[i][0]](rows[i]);
    this.rows = first + rows.length;
  }

  taker(kind, key, launch) {
    if (kind === "other") return () => {};
    if (kind === "config") return ([, , config]) => Object.entries(config).forEach((pair) => this.config.set(...pair));
    if (kind === "launch") return ([, , resumeStep]) => this.resume(launch, resumeStep);
    const group = this.groups[GROUPS[kind] ?? "media"];
    if (!group.has(key)) group.set(key, new Series(key, this.resumes));
    const series = group.get(key);
    if (!series.tracks.has(launch)) series.tracks.set(launch, new Track());
    const track = series.tracks.get(launch);
    series.touch();
    return ([, step, raw, ranks, more]) => {
      const value = kind === "scalar" ? Number(raw) : raw;
      track.add({ kind, step, value, ranks, weight: more?.weight ?? ranks }, more?.revision, more?.reduce);
    };
  }

  resume(launch, step) {
    if (step === null) return;
    this.resumes.set(launch, step);
    for (const group of Object.values(this.groups)) for (const series of group.values()) series.touch();
  }

  /** The series of a group that have something to show and pass the filter, by key. */
  list(group, passes) {
    const found = [...this.groups[group].values()].filter((series) => passes(series.key) && series.points.length);
    return found.sort((a, b) => naturalOrder(a.key, b.key));
  }
}
