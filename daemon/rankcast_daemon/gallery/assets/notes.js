// Cards for histograms, texts and the summaries of graphs.

function drawHistogram(canvas, histogram, range) {
  const { counts } = histogram;
  const edges = edgesOf(histogram);
  const tallest = counts.reduce((most, count) => Math.max(most, count), 1);
  const plot = new Plot(canvas, { range, label: short }, { range: [0, tallest * 1.05], label: countLabel, least: 1 });
  plot.pen.fillStyle = plot.color("accent");
  counts.forEach((count, i) => {
    const [left, right] = [plot.x(edges[i]), plot.x(edges[i + 1])];
    const height = count ? Math.max(plot.bottom - plot.y(count), 1) : 0;
    plot.pen.fillRect(left, plot.bottom - height, Math.max(right - left - (right - left > 3), 1), height);
  });
}

class HistogramCard extends SteppedCard {
  slot() {
    const canvas = el("canvas");
    canvas.setAttribute("role", "img");
    const show = (point, series) => {
      // Two steps side by side share their horizontal axis.
      const ends = timeline.shown.flatMap((step) => series.at(step)).flatMap(({ value }) => value.edges);
      const range = widen(
        ends.reduce((a, b) => Math.min(a, b), Infinity),
        ends.reduce((a, b) => Math.max(a, b), -Infinity),
      );
      canvas.setAttribute(
        "aria-label",
        `${series.key} at step ${point.step}, from ${short(range[0])} to ${short(range[1])}`,
      );
      drawHistogram(canvas, point.value, range);
    };
    return { node: el("div", { className: "chart" }, canvas), show };
  }

  facts({ value: { counts, nonfinite } }) {
    return [plural(total(counts), "value"), ...(nonfinite ? [`${whole(nonfinite)} not finite`] : [])];
  }
}

class TextCard extends SteppedCard {
  slot(form) {
    const node = el("pre", { className: form, tabIndex: 0, dir: "auto" });
    return { node, show: ({ value }) => setText(node, form === "graph" ? (value.text ?? "No summary") : value) };
  }
}
