// Which point the pointer means.

const SNAP_PIXELS = 5;

/** Those of a line's points that are within reach across, or else its nearest. None if the line is not there. */
function pointsNear(plot, line, left) {
  const { x } = line;
  const [from, to] = plot.across;
  const at = plot.valueAt(left);
  const reach = Math.abs(plot.valueAt(left + SNAP_PIXELS) - at);
  const near = [];
  let [nearest, least] = [-1, Infinity];
  for (let i = 0; i < x.length; i++) {
    if (x[i] < from || x[i] > to) continue;
    const distance = Math.abs(x[i] - at);
    if (distance <= reach) near.push(i);
    if (distance <= least) [nearest, least] = [i, distance];
  }
  return near.length || nearest < 0 ? near : [nearest];
}

/** A value that cannot be drawn is where its tick is. */
function heightOf(plot, value) {
  return !Number.isFinite(value) ? plot.top / 2 : plot.isLog && value <= 0 ? plot.bottom : plot.place(value);
}

const leastOf = (items, measure) => items.reduce((best, item) => (measure(item) < measure(best) ? item : best));

/** The one of these points that stands well clear of the others, if any. */
function spikeAmong(plot, values, near) {
  const heights = new Map(near.map((i) => [i, heightOf(plot, values[i])]));
  const middle = Float64Array.from(heights.values()).sort()[near.length >> 1];
  const distance = (i) => Math.abs(heights.get(i) - middle);
  const usual = Float64Array.from(near, distance).sort()[Math.floor((near.length - 1) * 0.7)];
  const furthest = leastOf(near, (i) => -distance(i));
  return near.length > 3 && distance(furthest) > Math.max(10, 3 * usual) ? furthest : undefined;
}

/** On the nearest line: a value that is not finite, or else a spike, or else the nearest point. Null if there is none. */
function snap(plot, lines, left, top) {
  const choices = lines.map((line) => ({ line, near: pointsNear(plot, line, left) })).filter(({ near }) => near.length);
  if (!choices.length) return null;
  for (const choice of choices) {
    const { line, near } = choice;
    const heights = near.map((i) => heightOf(plot, line.y[i]));
    const [highest, lowest] = [leastOf(heights, (it) => it), leastOf(heights, (it) => -it)];
    const across = Math.max(Math.abs(plot.x(line.x[near[0]]) - left) - SNAP_PIXELS, 0);
    const middle = heightOf(plot, (line.smooth ?? line.y)[near[near.length >> 1]]);
    choice.distance = Math.hypot(across, Math.max(highest - top, top - lowest, 0)) + Math.abs(middle - top) / 100;
  }
  const { line, near } = leastOf(choices, (choice) => choice.distance);
  const index =
    near.find((i) => !Number.isFinite(line.y[i])) ??
    [line.y, line.high, line.low].map((values) => values && spikeAmong(plot, values, near)).find((i) => i !== undefined) ??
    leastOf(near, (i) => Math.hypot(plot.x(line.x[i]) - left, (heightOf(plot, line.y[i]) - top) / 10));
  return { line, index };
}

/** A line's point nearest to a place, or -1 if the line does not reach so far. */
function indexNear(plot, line, at) {
  const near = pointsNear(plot, line, plot.x(at)).reverse();
  if (!near.length) return -1;
  const index = leastOf(near, (i) => Math.abs(line.x[i] - at));
  const isBeyond = (index === 0 && at < line.x[0]) || (index === line.x.length - 1 && at > line.x[index]);
  return isBeyond && Math.abs(plot.x(line.x[index]) - plot.x(at)) > SNAP_PIXELS ? -1 : index;
}
