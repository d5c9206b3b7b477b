// A run's own page makes its lines from the feed, with every point. They are otherwise those of view/curves_lines.py.

/** The window of the smoothing is at most one of so many parts of a curve. */
const SMOOTHING_PARTS = 10;

/** The extremes of a point with a late part, as `_fold_scalars` in runfolder/points.py has them. */
function foldSpread(point, part) {
  const own = ({ spread, rank, value, ranks }) => spread ?? (ranks <= 1 && rank >= 0 ? [value, value, rank, rank] : null);
  const [a, b] = [own(point), own(part)];
  if (!a || !b || point.ranks + part.ranks <= 1) return point.spread;
  const pick = (at, sign) => {
    const order = Number.isNaN(b[at]) - Number.isNaN(a[at]) || sign * (a[at] - b[at]) || a[at + 2] - b[at + 2];
    return order <= 0 ? a : b;
  };
  const [low, high] = [pick(0, 1), pick(1, -1)];
  return [low[0], high[1], low[2], high[3]];
}

/** The window is at most a tenth of the curve, so a setting that suits a long one does not flatten a short one. */
function smooth(values, smoothing, restarts = []) {
  const smoothed = values.slice();
  [0, ...restarts].forEach((start, part) => {
    const end = restarts[part] ?? values.length;
    const keep = clamp(1 - SMOOTHING_PARTS / (end - start), 0, smoothing);
    for (let i = start, sum = 0, weight = 0; i < end; i++) {
      if (!Number.isFinite(values[i])) continue;
      sum = sum * keep + values[i];
      weight = weight * keep + 1;
      smoothed[i] = sum / weight;
    }
  });
  return smoothed;
}

function columnOf(items, pick) {
  const column = new Float64Array(items.length);
  for (let i = 0; i < items.length; i++) column[i] = pick(items[i]);
  return column;
}

const countOf = (column, test) => column.reduce((count, value) => count + test(value), 0);
const scalarPoints = (key) => feed.store.groups.curves.get(key)?.points ?? [];

/** For each point, the other key's value at its step or else the last before that, and how many are of the second sort. */
function joinKey(points, others) {
  const firsts = new Map();
  for (const { launch, step } of points) firsts.set(launch, Math.min(step, firsts.get(launch) ?? Infinity));
  const usable = new Map();
  for (const [launch, first] of firsts) {
    const fits = (other) => other.launch === launch || (other.launch < launch && other.step < first);
    usable.set(launch, others.filter(fits).sort((a, b) => a.step - b.step));
  }
  const isAlike = points.length === others.length && points.every((it, i) => it.step === others[i].step);
  const matches = isAlike ? others : points.map(({ launch, step }) => usable.get(launch)[indexAfter(usable.get(launch), step) - 1]);
  const carried = matches.filter((match, i) => match && match.step !== points[i].step).length;
  return [columnOf(matches, (match) => match?.value ?? NaN), carried];
}

/** As `is_scattered` in view/curves_thinning.py. */
function isScattered(x) {
  let turns = -1;
  for (let i = 1, direction = 0; i < x.length; i++) {
    const now = Math.sign(x[i] - x[i - 1]) || direction;
    turns += now !== direction;
    direction = now;
  }
  return turns > 16;
}

function diskLine(points, { x: axis, smooth: smoothing, band }) {
  const step = columnOf(points, (it) => it.step);
  const launch = columnOf(points, (it) => it.launch);
  const time = columnOf(points, (it) => it.time);
  const y = columnOf(points, (it) => it.value);
  let [x, carried, strokes] = [step, 0, []];
  for (let i = 1; i < step.length; i++) {
    if (step[i] < step[i - 1] || (step[i] === step[i - 1] && launch[i] !== launch[i - 1])) strokes.push(i);
  }
  const restarts = strokes.filter((i) => launch[i] !== launch[i - 1]);
  if (axis === "time") {
    const began = [...feed.store.groups.curves.values()].reduce((least, it) => Math.min(least, it.points[0]?.time ?? least), Infinity);
    x = time.map((it) => it - began);
  } else if (axis !== "step") [x, carried] = joinKey(points, scalarPoints(axisKey(axis)));
  const columns = { x, y, step, launch, time, ranks: columnOf(points, (it) => it.ranks) };
  if (smoothing) columns.smooth = smooth(y, smoothing, restarts);
  if (band && points.some((it) => it.spread)) {
    ["low", "high", "lowest", "highest"].forEach((name, at) => {
      columns[name] = columnOf(points, (it) => it.spread?.[at] ?? (at < 2 ? it.value : -1));
    });
  }
  const unplaced = countOf(x, (it) => !Number.isFinite(it));
  if (unplaced) {
    let placed = 0;
    const before = Array.from(x, (it) => (Number.isFinite(it) ? placed++ : placed));
    strokes = strokes.map((at) => before[at]).filter((at) => at < placed);
    for (const name in columns) columns[name] = columns[name].filter((_, i) => Number.isFinite(x[i]));
  }
  return {
    ...columns,
    strokes,
    dots: isScattered(columns.x),
    relaunches: restarts.map((at) => ({ launch: launch[at], step: step[at] })),
    points: y.length,
    nonfinite: countOf(y, (it) => !Number.isFinite(it)),
    nonpositive: countOf(y, (it) => it <= 0 && it > -Infinity),
    carried,
    unplaced,
  };
}

/** A page on disk cannot read the ranks' file. It knows a rank's value where that was the lowest or the highest. */
function diskRankLine(key, params) {
  const all = scalarPoints(key);
  const known = all.flatMap((point) => {
    const at = point.spread?.indexOf(params.rank, 2) ?? -1;
    return at < 0 ? [] : [{ ...point, value: point.spread[at - 2], ranks: 1 }];
  });
  const isWhole = known.length === all.length;
  return { ...diskLine(known, { ...params, smooth: isWhole && params.smooth }), dots: !isWhole };
}

/** As `heat_map` in view/curves_ranks.py, with only the extremes. `centres` stand in for the medians. */
function diskHeatMap(key, { from, to, columns }) {
  const all = scalarPoints(key);
  const line = diskLine(all, { x: "step" });
  const isInside = ({ step }, i) => !(step < from || step > to) && !isRedone(line, i);
  const points = all.filter((point, i) => point.spread && isInside(point, i)).sort((a, b) => a.step - b.step);
  const ranks = all.reduce((most, { ranks, spread }) => Math.max(most, ranks, 1 + Math.max(spread?.[2] ?? 0, spread?.[3] ?? 0)), 0);
  const [first, last] = [from ?? points[0]?.step, to ?? points.at(-1)?.step];
  const width = ({ spread }) => (Number.isNaN(spread[1] - spread[0]) ? Infinity : spread[1] - spread[0]);
  const widest = new Map();
  for (const point of points) {
    const column = Math.min(Math.floor(((point.step - first) / (last - first || 1)) * columns), columns - 1);
    if (!widest.has(column) || width(point) > width(widest.get(column))) widest.set(column, point);
  }
  const chosen = [...widest.values()];
  const values = new Float32Array(chosen.length * ranks);
  new Uint32Array(values.buffer).fill(ABSENT_RANK);
  chosen.forEach(({ spread }, i) => [0, 1].forEach((at) => (values[i * ranks + spread[at + 2]] = spread[at])));
  // The mean of the other ranks, since one rank's spike moves that of all, and the lowest would seem to stand out too.
  const centre = ({ value, ranks, spread: [low, high] }) =>
    ranks > 2 && value > low && value < high ? clamp((value * ranks - low - high) / (ranks - 2), low, high) : (low + high) / 2;
  const [steps, centres] = [columnOf(chosen, (it) => it.step), columnOf(chosen, centre)];
  return { steps, centres, values, ranks, points: points.length };
}

/** The feed's system samples by plot and then by line, as view/curves_system.py has them. It is added to as they come. */
const figureLines = new WeakMap();

function diskFigures() {
  const { store } = feed;
  if (!figureLines.has(store)) figureLines.set(store, { taken: 0, began: Infinity, plots: new Map(), hosts: new Set() });
  const found = figureLines.get(store);
  for (; found.taken < store.figures.length; found.taken++) {
    const [host, rank, time, figures] = store.figures[found.taken];
    found.began = Math.min(found.began, time);
    found.hosts.add(host);
    for (const [name, value] of Object.entries(figures)) {
      const gpu = /^gpu\/(\d{1,4})\//.exec(name);
      const plot = gpu ? name.replace(gpu[0], "gpu/") : name;
      if (!found.plots.has(plot)) found.plots.set(plot, new Map());
      const [lines, id] = [found.plots.get(plot), `${rank} ${gpu?.[1]} ${host}`];
      if (!lines.has(id)) lines.set(id, { host, rank, gpu: gpu && Number(gpu[1]), samples: [] });
      lines.get(id).samples.push([time, value]);
    }
  }
  return found;
}

function diskFigureLines(key, params) {
  const { plots, began } = diskFigures();
  const lines = [...(plots.get(key)?.values() ?? [])].filter(({ host }) => (params.host ?? host) === host);
  return lines.map(({ samples, ...whose }) => {
    const [time, y] = [0, 1].map((at) => columnOf(samples, (it) => it[at]));
    const counts = { points: y.length, nonpositive: countOf(y, (it) => it <= 0) };
    return { ...whose, ...counts, x: time.map((it) => it - began), y, time, smooth: params.smooth ? smooth(y, params.smooth) : null };
  });
}

const DISK_ROUTES = {
  lines: (key, params) => [diskLine(scalarPoints(key), params)],
  rank: (key, params) => [diskRankLine(key, params)],
  heat: (key, params) => [diskHeatMap(key, params)],
  figures: diskFigureLines,
};

/** Only "*" is special. */
function fitsPattern(key, pattern) {
  const [first, ...middle] = pattern.split("*");
  const last = middle.pop();
  if (last === undefined || !key.startsWith(first) || !key.endsWith(last)) return false;
  const end = middle.reduce((at, part) => (key.includes(part, at) ? key.indexOf(part, at) + part.length : Infinity), first.length);
  return end <= key.length - last.length;
}

/** As `About._rule`: the key's own name decides, or else the longest pattern that fits. */
function ruleOf(metrics, key, name) {
  const ruled = Object.keys(metrics).filter((pattern) => metrics[pattern][name] !== undefined);
  const longest = () => ruled.filter((it) => fitsPattern(key, it)).sort((a, b) => a.length - b.length).at(-1);
  const pattern = ruled.includes(key) ? key : longest();
  return pattern === undefined ? null : metrics[pattern][name];
}

function diskCurveKeys() {
  const all = [...feed.store.groups.curves.values()].filter((series) => series.points.length);
  const keys = all.map(({ key }) => key);
  const isRanked = ({ points }) => points.at(-1).spread || points.some((point) => point.spread);
  const figures = [...diskFigures().plots.keys()];
  const axes = keys.map((key) => [key, ruleOf(feed.store.about.metrics, key, "x")]).filter(([key, x]) => x && x !== key);
  return { keys, axes, ranked: all.filter(isRanked).map(({ key }) => key), figures };
}
