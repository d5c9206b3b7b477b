// Cards for pictures, clips and sounds.

const MOST_TILE_LABELS = 512;

/** Setting an equal `src` would restart a clip. */
function setSource(node, url) {
  if (node.getAttribute("src") === url) return;
  node.setAttribute("src", url);
  // Until a picture has loaded, the browser goes on showing the last one, under the new caption.
  if (node.tagName === "IMG") node.classList.add("stale");
}

function fileName(path) {
  try {
    return decodeURIComponent(path);
  } catch {
    return path;
  }
}

/** A picture or clip in a box of exactly its shape, with the rank of each tile of a gather written over it. */
class Frame {
  #labels = el("span", { className: "tiles" });
  #shown = null;

  constructor(content) {
    this.node = el("span", { className: "frame" }, content, this.#labels);
    this.node.onpointermove = (event) => this.#point(event);
  }

  shape(width, height) {
    if (!width || !height) return;
    this.node.style.setProperty("--shape", width / height);
    this.node.style.setProperty("--natural", `${width}px`);
  }

  show(value) {
    this.#labels.hidden = view.get("tiles") === "plain";
    if (this.#shown === value) return;
    this.#shown = value;
    const { width, height, tiles = [] } = value;
    this.shape(width, height);
    // Among very many tiles, only each rank's first is labelled.
    const labelled = tiles.length > MOST_TILE_LABELS ? tiles.filter(([rank], i) => rank !== tiles[i - 1]?.[0]) : tiles;
    const nodes = labelled.slice(0, MOST_TILE_LABELS).map(([rank, x, y, across, down]) => {
      const tile = el("span", { className: "tile" }, el("b", {}, el("span", {}, "rank "), String(rank)));
      const box = { left: x / width, top: y / height, width: across / width, height: down / height };
      for (const [name, share] of Object.entries(box)) tile.style[name] = `${100 * share}%`;
      return tile;
    });
    this.#labels.replaceChildren(...nodes);
  }

  #point({ clientX, clientY }) {
    const { width, height, tiles = [] } = this.#shown ?? {};
    const box = this.node.getBoundingClientRect();
    const [x, y] = [((clientX - box.left) / box.width) * width, ((clientY - box.top) / box.height) * height];
    const at = tiles.findIndex(([, left, top, across, down]) => x >= left && x < left + across && y >= top && y < top + down);
    if (at < 0) this.node.removeAttribute("title");
    else this.node.title = `Tile ${at + 1}, from rank ${tiles[at][0]}`;
  }
}

/** Sharp pixels when enlarged; when shrunk they would alias. */
function sharpen(node, width = node.naturalWidth) {
  node.classList.toggle("sharp", width <= node.clientWidth * devicePixelRatio);
}

function pictureSlot() {
  const image = el("img", { decoding: "async" });
  const frame = new Frame(image);
  const missing = el("span", { className: "missing", hidden: true });
  const caption = el("span", { className: "caption", dir: "auto" });
  const node = el("button", { className: "picture", title: "Zoom" }, frame.node, missing, caption);
  image.onload = image.onerror = ({ type }) => {
    frame.node.hidden = type === "error";
    missing.hidden = !frame.node.hidden;
    image.classList.remove("stale");
    frame.shape(image.naturalWidth, image.naturalHeight);
    sharpen(image);
  };
  const show = ({ step, value }, { run, key, index }) => {
    image.alt = `${key} at step ${step}`;
    setText(missing, `${fileName(value.url)} is missing`);
    setSource(image, itemUrl(run, value.url, value.stamp));
    setText(caption, value.caption ?? "");
    frame.show(value);
    sharpen(image);
    node.onclick = () => zoom.open(key, run, { "zoom-item": index });
  };
  return { node, show };
}

function playerSlot(tag) {
  const player = el(tag, { controls: true, preload: "metadata" });
  const frame = tag === "video" ? new Frame(player) : null;
  const standIn = el("img", { className: "sharp", hidden: true, onerror: () => (standIn.hidden = true) });
  const missing = el("span", { className: "missing", hidden: true });
  const shown = frame?.node ?? player;
  if (frame) {
    const calm = matchMedia("(prefers-reduced-motion: reduce)").matches;
    Object.assign(player, { muted: true, loop: true, playsInline: true, autoplay: !calm });
    player.onloadedmetadata = () => frame.shape(player.videoWidth, player.videoHeight);
  } else player.onended = () => tabs.refresh();
  const show = ({ step, value }, { run, key }) => {
    const [url, gif] = [value.url, value.gif].map((path) => path && itemUrl(run, path, value.stamp));
    player.setAttribute("aria-label", (standIn.alt = `${key} at step ${step}`));
    frame?.show(value);
    if (player.getAttribute("src") !== url) {
      [shown.hidden, missing.hidden, standIn.hidden] = [false, true, true];
      if (frame) player.poster = gif ?? "";
      player.src = url;
    }
    if (frame) sharpen(player, value.width);
    player.onerror = () => {
      const hasCodec = player.canPlayType(frame ? 'video/mp4; codecs="avc1.42E01E"' : "audio/wav");
      const trouble = `${fileName(value.url)} ${hasCodec ? "is missing or damaged" : "cannot be played in this browser"}`;
      setText(missing, trouble);
      [shown.hidden, missing.hidden, standIn.hidden] = [true, false, !gif];
      if (gif) standIn.src = gif;
    };
  };
  const isInUse = () => !frame && !player.error && !player.ended && (!player.paused || player.currentTime > 0);
  return { node: el("div", { className: `player ${tag}` }, shown, standIn, missing), show, isInUse };
}

const sizeOf = ({ width, height }) => (width && height ? `${width}×${height}` : null);
const sizesDiffer = (values) => new Set(values.map(sizeOf).filter(Boolean)).size > 1;

class MediaCard extends SteppedCard {
  #ranks = el("button", { className: "small", hidden: true, title: "Write each tile's rank on it" }, "Ranks");

  constructor(key) {
    super(key);
    this.#ranks.onclick = () => view.set({ tiles: view.get("tiles") === "plain" ? null : "plain" });
    this.note.after(this.#ranks);
  }

  draw(group) {
    super.draw(group);
    this.#ranks.hidden = !this.points.some(({ value }) => value.tiles);
    setPressed(this.#ranks, view.get("tiles") !== "plain");
  }

  form({ kind, value }) {
    return kind === "audio" ? "audio" : kind === "video" && /\.mp4$/i.test(value.url) ? "video" : "picture";
  }

  slot(form) {
    return form === "picture" ? pictureSlot() : playerSlot(form);
  }

  facts({ kind, value }) {
    const { frames, sample_rate: rate } = value;
    if (kind === "audio") return frames && rate ? [`${short(frames / rate, 3)} s`, `${whole(rate)} Hz`] : [];
    return [sizeOf(value), frames && plural(frames, "frame")].filter(Boolean);
  }

  remark() {
    return sizesDiffer(this.points.map(({ value }) => value)) ? "sizes differ" : "";
  }
}
