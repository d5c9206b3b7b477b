// One key, full window. Scales above 1 are whole numbers of screen pixels, so every pixel is an equal, sharp square.

const SCALES = [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64];

class Zoom {
  #dialog = byId("zoom");
  #panes = [this.#newPane(), this.#newPane()];
  #key = null;
  #url = null;
  /** Null fits the window. */
  #scale = null;
  #echo = null;

  constructor() {
    byId("zoom-in").onclick = () => this.change(1);
    byId("zoom-out").onclick = () => this.change(-1);
    byId("zoom-fit").onclick = () => this.change(0);
    byId("zoom-close").onclick = () => this.#dialog.close();
    // A modal dialog makes the rest of the page inert, so the timeline moves in while it is open.
    this.#dialog.onclose = () => this.isOpen || document.body.append(byId("footer"));
  }

  get isOpen() {
    return this.#dialog.open;
  }

  /** `url` picks among several pictures of one step. */
  open(key, url) {
    [this.#key, this.#url, this.#scale] = [key, url, null];
    setText(byId("zoom-key"), key);
    this.#dialog.append(byId("footer"));
    this.#dialog.showModal();
    this.draw();
  }

  draw() {
    const series = this.isOpen && feed.store.groups.media.get(this.#key);
    if (!series) return;
    const panes = timeline.shown.map((step, i) => {
      const { node, image, caption } = this.#panes[i];
      const points = series.at(step).filter((point) => point.kind !== "audio");
      const point = points.find(({ value }) => value.url === this.#url) ?? points.at(-1);
      image.hidden = !point;
      image.alt = this.#key;
      if (point) setSource(image, point.value.gif ?? point.value.url);
      setText(caption, point ? `step ${whole(point.step)}` : "nothing logged yet");
      return node;
    });
    setChildren(byId("zoom-panes"), panes);
    this.#resize();
  }

  /** Zoom in (1), out (-1) or to fit (0), keeping still the spot at `x`, `y` of the pane. */
  change(direction, x, y) {
    const { scroller, image } = this.#leader;
    const [before, from, frame] = [this.#currentScale, image.getBoundingClientRect(), scroller.getBoundingClientRect()];
    if (direction === 0) this.#scale = null;
    else if (direction > 0) this.#scale = SCALES.find((scale) => scale > before) ?? before;
    else this.#scale = SCALES.findLast((scale) => scale < before) ?? before;
    this.#resize();
    const growth = this.#currentScale / before;
    x ??= frame.width / 2;
    y ??= frame.height / 2;
    scroller.scrollTo((frame.left + x - from.left) * growth - x, (frame.top + y - from.top) * growth - y);
  }

  get #leader() {
    return this.#panes.find(({ node, image }) => node.isConnected && !image.hidden) ?? this.#panes[0];
  }

  get #currentScale() {
    const { scroller, image } = this.#leader;
    const fit =
      devicePixelRatio *
      Math.min(scroller.offsetWidth / image.naturalWidth, scroller.offsetHeight / image.naturalHeight);
    return this.#scale ?? (fit > 0 && fit < 1 ? fit : clamp(Math.floor(fit) || 1, 1, SCALES.at(-1)));
  }

  #resize() {
    const scale = this.#currentScale;
    for (const { image } of this.#panes) {
      if (image.naturalWidth) image.style.width = `${(image.naturalWidth * scale) / devicePixelRatio}px`;
      image.classList.toggle("sharp", scale >= 1);
    }
    setText(byId("zoom-fit"), `${Math.round(scale * 100)}%`);
  }

  #newPane() {
    const image = el("img", { draggable: false, onload: () => this.#resize() });
    const scroller = el("div", { className: "scroller", tabIndex: 0 }, image);
    const caption = el("figcaption");
    scroller.onscroll = () => {
      const { scroller: other } = this.#panes.find((pane) => pane.scroller !== scroller);
      // The echo of our own scrollTo must not pull back a pane that can scroll further.
      if (this.#echo === scroller) return (this.#echo = null);
      const before = [other.scrollLeft, other.scrollTop];
      other.scrollTo(scroller.scrollLeft, scroller.scrollTop);
      if (before[0] !== other.scrollLeft || before[1] !== other.scrollTop) this.#echo = other;
    };
    scroller.onpointermove = (event) => {
      if (event.pointerType === "mouse" && event.buttons === 1) scroller.scrollBy(-event.movementX, -event.movementY);
    };
    scroller.ondblclick = (event) => {
      const frame = scroller.getBoundingClientRect();
      this.change(event.shiftKey ? -1 : 1, event.clientX - frame.left, event.clientY - frame.top);
    };
    return { node: el("figure", {}, scroller, caption), scroller, image, caption };
  }
}
