// Cards for histograms.

const EVEN_BINS = 64;

/** Evenly spaced edges arrive as their two ends. */
const isUneven = ({ edges }) => edges.length > 2;

/** A wide bin would look like a peak, so uneven ones, such as TensorBoard's, are shared out among even ones. */
function evenBins(histogram) {
  if (!isUneven(histogram)) return [edgesOf(histogram), histogram.counts];
  const edges = evenEdges(histogram.edges[0], histogram.edges.at(-1), EVEN_BINS);
  const below = [0, ...countBelow(histogram, edges.slice(1, -1)), total(histogram.counts)];
  return [edges, below.slice(1).map((count, i) => count - below[i])];
}

function drawHistogram(canvas, histogram, range, color) {
  const [edges, counts] = evenBins(histogram);
  const tallest = counts.reduce((most, count) => Math.max(most, count), 1);
  const plot = new Plot(canvas, { range, label: short }, { range: [0, tallest * 1.05], label: countLabel, least: 1 });
  plot.pen.fillStyle = color ?? plot.color("accent");
  counts.forEach((count, i) => {
    const [left, right] = [plot.x(edges[i]), plot.x(edges[i + 1])];
    const height = count ? Math.max(plot.bottom - plot.y(count), 1) : 0;
    plot.pen.fillRect(left, plot.bottom - height, Math.max(right - left - (right - left > 3), 1), height);
  });
  canvas.onpointermove = ({ offsetX }) => {
    const at = stepsUpTo(edges, plot.valueAt(offsetX)) - 1;
    const count = (isUneven(histogram) ? "about " : "") + plural(Math.round(counts[at]), "value");
    canvas.title = at in counts ? `${count} from ${short(edges[at])} to ${short(edges[at + 1])}` : "";
  };
}

class HistogramCard extends SteppedCard {
  slot() {
    const canvas = el("canvas");
    canvas.setAttribute("role", "img");
    let drawn = null;
    const show = ({ step, value }, { run, key }) => {
      // All runs and steps of a card share their horizontal axis.
      const ends = this.points.flatMap(({ value: { edges } }) => (edges.length ? [edges[0], edges.at(-1)] : []));
      const range = widen(Math.min(...ends), Math.max(...ends));
      const color = runs.selected.length > 1 ? run.color : null;
      const inputs = [value, ...range, color, ...themeAndSize(canvas)];
      if (sameItems(drawn, inputs)) return;
      drawn = inputs;
      canvas.setAttribute("aria-label", `${key} at step ${step}, from ${short(range[0])} to ${short(range[1])}`);
      drawHistogram(canvas, value, range, color);
    };
    return { node: el("div", { className: "histogram" }, canvas), show };
  }

  facts({ value }) {
    const notes = [value.nonfinite && `${whole(value.nonfinite)} not finite`, isUneven(value) && "bins made even"];
    return [plural(total(value.counts), "value"), ...notes.filter(Boolean)];
  }
}
