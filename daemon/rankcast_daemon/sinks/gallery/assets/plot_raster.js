// Dense lines and bands, painted a column of pixels at a time. A canvas takes ten times as long to stroke a zigzag.

const colorPixels = new Map();

/** As a canvas stores it: red in the lowest byte, and alpha in the highest. */
function pixelOf(color) {
  if (!colorPixels.has(color)) {
    const pen = el("canvas", { width: 1, height: 1 }).getContext("2d", { willReadFrequently: true });
    Object.assign(pen, { fillStyle: color }).fillRect(0, 0, 1, 1);
    colorPixels.set(color, new Int32Array(pen.getImageData(0, 0, 1, 1).data.buffer)[0]);
  }
  return colorPixels.get(color);
}

/** All four bytes times `share` / 256, two at a time. */
function faded(pixel, share) {
  return ((Math.imul(pixel & 0xff00ff, share) >>> 8) & 0xff00ff) | (Math.imul((pixel >>> 8) & 0xff00ff, share) & 0xff00ff00);
}

const blended = (under, pixel, share) => (faded(pixel, share) + faded(under, 256 - share)) | 0;
const unfaded = (pixel, shift, alpha) => Math.min((((pixel >>> shift) & 255) * 255) / alpha, 255) << shift;

/** A layer over a plot. Its places are in the canvas's own pixels. */
class Raster {
  static #canvas = el("canvas");
  /** Column after column, with colours multiplied by their alpha. */
  #pixels = null;

  constructor({ left, right, bottom, ratio }) {
    [this.ratio, this.start] = [ratio, Math.floor(left * ratio)];
    [this.width, this.height] = [Math.floor(right * ratio) + 1, Math.ceil((bottom + 3) * ratio)];
    this.tops = new Float64Array(this.width);
    this.bottoms = new Float64Array(this.width);
    // What is to be covered in each column.
    this.froms = new Float64Array(this.width);
    this.tos = new Float64Array(this.width);
  }

  /** What lies between the lines `upper` and `lower` from point `first` to `last`, which go one way across. */
  paint(across, upper, lower, first, last, { color, alpha, width = 0, edgeAlpha = 0 }) {
    const { tops, bottoms, froms, tos } = this;
    const from = clamp(Math.min(across[first], across[last]), this.start, this.width) | 0;
    const to = Math.floor(clamp(Math.max(across[first], across[last]), -1, this.width - 1)) | 0;
    if (from > to) return;
    this.#reach(across, upper, lower, first, last, from, to);
    const pixel = pixelOf(color);
    const half = width / 2;
    const left = Math.max(Math.round(width) - 1, 0) >> 1;
    const right = Math.round(width) >> 1;
    for (let column = from; column <= to; column++) {
      let top = tops[column] - half;
      let bottom = bottoms[column] + half;
      // A wide line covers its neighbours' columns too.
      for (let other = Math.max(column - left, from); other <= column + right && other <= to; other++) {
        if (tops[other] < top) top = tops[other];
        if (bottoms[other] > bottom) bottom = bottoms[other];
      }
      froms[column] = top;
      tos[column] = bottom;
    }
    this.#cover(from, to, froms, tos, pixel, alpha);
    if (!edgeAlpha) return;
    // Edges are darker as far as they stand out, or a spike of one rank would be too pale to see.
    for (let column = from; column <= to; column++) {
      const before = Math.max(column - 1, from);
      const after = Math.min(column + 1, to);
      tos[column] = Math.min(Math.max(tops[before], tops[after], tops[column]) + 1, bottoms[column]);
      froms[column] = Math.max(Math.min(bottoms[before], bottoms[after], bottoms[column]) - 1, tops[column]);
    }
    this.#cover(from, to, tops, tos, pixel, edgeAlpha);
    this.#cover(from, to, froms, bottoms, pixel, edgeAlpha);
  }

  /** How high and how low the lines go in each column. */
  #reach(across, upper, lower, first, last, from, to) {
    const { tops, bottoms } = this;
    tops.fill(Infinity, from, to + 1);
    bottoms.fill(-Infinity, from, to + 1);
    for (let i = first; i < last; i++) {
      const a = across[i] <= across[i + 1] ? i : i + 1;
      const b = 2 * i + 1 - a;
      const left = across[a];
      const right = across[b];
      if (left >= to + 1) continue;
      const rise = upper[b] - upper[a];
      const fall = lower[b] - lower[a];
      for (let column = left > from ? left | 0 : from; column <= right && column <= to; column++) {
        const enters = column > left ? (column - left) / (right - left) : 0;
        const leaves = column + 1 < right ? (column + 1 - left) / (right - left) : 1;
        const top = upper[a] + rise * (rise < 0 ? leaves : enters);
        const bottom = lower[a] + fall * (fall > 0 ? leaves : enters);
        if (top < tops[column]) tops[column] = top;
        if (bottom > bottoms[column]) bottoms[column] = bottom;
      }
    }
  }

  /** Each column from its top to its bottom. The pixels at the two ends are covered in part. */
  #cover(from, to, tops, bottoms, pixel, alpha) {
    const { height } = this;
    const pixels = (this.#pixels ??= new Int32Array(this.width * height));
    const full = alpha * 256;
    const share = (full + 0.5) | 0;
    for (let column = from; column <= to; column++) {
      const top = tops[column] < 0 ? 0 : tops[column];
      const bottom = bottoms[column] > height ? height : bottoms[column];
      if (!(top < bottom)) continue;
      const first = top | 0;
      const last = (Math.ceil(bottom) | 0) - 1;
      const at = column * height;
      pixels[at + first] = blended(pixels[at + first], pixel, (full * ((last > first ? first + 1 : bottom) - top) + 0.5) | 0);
      if (last === first) continue;
      if (share === 256) for (let i = at + first + 1; i < at + last; i++) pixels[i] = pixel;
      else for (let i = at + first + 1; i < at + last; i++) pixels[i] = blended(pixels[i], pixel, share);
      pixels[at + last] = blended(pixels[at + last], pixel, (full * (bottom - last) + 0.5) | 0);
    }
  }

  drawOn(pen) {
    const { width, height } = this;
    const pixels = this.#pixels;
    if (!pixels) return;
    const image = new ImageData(width, height);
    const rows = new Int32Array(image.data.buffer);
    for (let column = this.start; column < width; column++) {
      for (let at = column * height, to = column; to < rows.length; at++, to += width) {
        const pixel = pixels[at];
        const alpha = pixel >>> 24;
        if (alpha === 255) rows[to] = pixel;
        else if (alpha) rows[to] = (pixel & 0xff000000) | unfaded(pixel, 0, alpha) | unfaded(pixel, 8, alpha) | unfaded(pixel, 16, alpha);
      }
    }
    const canvas = Raster.#canvas;
    if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
    canvas.getContext("2d").putImageData(image, 0, 0);
    pen.drawImage(canvas, 0, 0, width / this.ratio, height / this.ratio);
  }
}
