// Saving a plot as a picture, and its points as a table.

const PICTURE = { width: 960, height: 440, ratio: 2, margin: 20, row: 20, mostLabels: 40 };

function saveFile(key, suffix, blob) {
  const name = key.replace(/[^\p{L}\p{N}_.-]+/gu, "_").replace(/^\.+/, "").slice(-100) || "plot";
  const link = el("a", { href: URL.createObjectURL(blob), download: `${name}.${suffix}` });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/** A spreadsheet runs text that begins like a formula, so such text gets an apostrophe. */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^[\t\r\n]|^\s*[=+\-@＝＋－＠]/.test(value) ? `'${value}` : value;
  return /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

const csvRow = (cells) => `${cells.map(csvCell).join(",")}\r\n`;

/** With the mark by which a spreadsheet knows UTF-8. */
const csvFile = (parts) => new Blob(["\ufeff", ...parts], { type: "text/csv" });

/** Words in rows that fit `width`. An item is `{ text }`, and perhaps has the `color` of a swatch. */
function layOutLabels(pen, items, width) {
  let [left, row] = [0, 0];
  return items.map((item) => {
    const size = Math.min(pen.measureText(item.text).width + (item.color ? 16 : 0), width);
    if (left && left + size > width) [left, row] = [0, row + 1];
    const placed = { ...item, left, row };
    left += size + 18;
    return placed;
  });
}

/** `paint(canvas, size)` draws the plot. It goes under its title, and over its legend and remarks. */
async function plotPicture(title, labels, remarks, paint) {
  const { width, height, ratio, margin, row, mostLabels } = PICTURE;
  const [chart, page] = [el("canvas"), el("canvas")];
  const plot = paint(chart, { width: width - margin, height, ratio });
  labels = plot.labels ?? labels;
  const pen = page.getContext("2d");
  const font = (pen.font = `12px ${plot.style.fontFamily}`);
  const more = labels.length > mostLabels ? [`and ${whole(labels.length - mostLabels)} more`] : [];
  const items = [...labels.slice(0, mostLabels), ...[...more, ...remarks].map((text) => ({ text }))];
  const placed = layOutLabels(pen, items, width - 2 * margin);
  const below = 44 + height + 16;
  [page.width, page.height] = [width * ratio, (below + ((placed.at(-1)?.row ?? 0) + 1) * row + 4) * ratio];
  pen.scale(ratio, ratio);
  pen.fillStyle = plot.color("card");
  pen.fillRect(0, 0, page.width, page.height);
  pen.drawImage(chart, margin / 2, 44, width - margin, height);
  Object.assign(pen, { fillStyle: plot.color("ink"), font: `600 16px ${plot.style.fontFamily}`, textBaseline: "middle" });
  pen.fillText(title, margin, 24, width - 2 * margin);
  pen.font = font;
  for (const { text, color, left, row: number } of placed) {
    const top = below + number * row;
    pen.fillStyle = color;
    if (color) pen.fillRect(margin + left, top - 5, 10, 10);
    pen.fillStyle = plot.color(color ? "ink" : "muted");
    pen.fillText(text, margin + left + (color ? 16 : 0), top, width - 2 * margin - 16);
  }
  return new Promise((resolve) => page.toBlob(resolve));
}
