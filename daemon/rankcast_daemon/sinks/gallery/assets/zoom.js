// One key, full window. Scales above 1 are whole numbers of screen pixels, so every pixel is an equal, sharp square.
// What is zoomed, how far and where are all in the address.

const SCALES = [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256];
const ZOOM_NAMES = ["zoom", "zoom-run", "zoom-all", "zoom-item", "zoom-cell", "zoom-scale", "zoom-at"];
const [ZOOMED_TOGETHER, SETTLE_MS] = [4, 150];

const percent = (scale) => `${Math.round(scale * 100)}%`;

class ZoomPane {
  image = el("img", { draggable: false });
  frame = new Frame(this.image);
  missing = el("span", { className: "missing", hidden: true });
  scroller = el("div", { className: "scroller scrolls", tabIndex: 0 }, this.frame.node, this.missing);
  label = el("span");
  facts = el("span");
  size = el("span");
  node = el("figure", {}, this.scroller, el("figcaption", {}, this.label, this.facts, this.size));
  /** Where we last scrolled it to, which tells our own scrolling from the viewer's. */
  placed = "0,0";
  layout = null;

  get hasPicture() {
    return !this.frame.node.hidden && this.image.naturalWidth > 0;
  }

  /** The scale at which it would just fill the pane. */
  get room() {
    const { scroller, image } = this;
    return Math.min(scroller.offsetWidth / image.naturalWidth, scroller.offsetHeight / image.naturalHeight) * devicePixelRatio;
  }

  get fit() {
    const { room } = this;
    return room > 0 && room < 1 ? room : clamp(Math.floor(room) || 1, 1, SCALES.at(-1));
  }

  get position() {
    return `${this.scroller.scrollLeft},${this.scroller.scrollTop}`;
  }

  /** The spot of the picture at `x`, `y` of the pane, as shares of its width and height. */
  spot(x = this.scroller.clientWidth / 2, y = this.scroller.clientHeight / 2) {
    const [pane, box] = [this.scroller, this.image].map((node) => node.getBoundingClientRect());
    return [(pane.left + x - box.left) / box.width, (pane.top + y - box.top) / box.height];
  }

  put([across, down], x = this.scroller.clientWidth / 2, y = this.scroller.clientHeight / 2) {
    this.scroller.scrollTo(across * this.image.width - x, down * this.image.height - y);
    this.placed = this.position;
  }
}

class Zoom {
  #dialog = byId("zoom");
  #panes = [];
  #shown = [];
  #spot = [0.5, 0.5];
  #spotText = null;
  #saving = null;
  #isLeaving = false;

  constructor() {
    byId("zoom-in").onclick = () => this.change(1);
    byId("zoom-out").onclick = () => this.change(-1);
    byId("zoom-fit").onclick = () => this.change(0);
    byId("zoom-all").onclick = () => view.set({ "zoom-all": !view.get("zoom-all") });
    byId("zoom-close").onclick = () => this.#leave();
    this.#dialog.oncancel = (event) => {
      event.preventDefault();
      this.#leave();
    };
    this.#dialog.onclose = () => this.isOpen || this.#leave();
  }

  get isOpen() {
    return this.#dialog.open;
  }

  /** `which` picks among several pictures of one step, or names a table's cell. */
  open(key, run, which) {
    const count = items.lanes(tabs.current, key).length;
    const together = count > 1 && count * timeline.shown.length <= ZOOMED_TOGETHER;
    view.set({ ...this.#nothing, zoom: key, "zoom-run": served ? run.id : null, "zoom-all": together, ...which }, { push: true });
  }

  hide() {
    if (!this.#shown.length) return;
    this.#shown = [];
    clearTimeout(this.#saving);
    byId("footer").append(byId("timeline"));
    this.#dialog.close();
    this.#isLeaving = false;
  }

  draw(group) {
    const key = view.get("zoom");
    const all = key === null || !["media", "tables"].includes(group) ? [] : items.lanes(group, key);
    if (!all.length) return this.hide();
    const own = all.find(({ run }) => run.id === view.get("zoom-run")) ?? all[0];
    const lanes = view.get("zoom-all") ? all.slice(0, MOST_LANES) : [own];
    if (!this.#shown.length) {
      // A modal dialog makes the rest of the page inert, so the timeline moves in while it is open.
      this.#dialog.append(byId("timeline"));
      this.#dialog.showModal();
      for (const pane of this.#panes) pane.layout = null;
    }
    setText(byId("zoom-key"), key);
    byId("zoom-all").hidden = all.length < 2;
    setPressed(byId("zoom-all"), lanes.length > 1);
    const steps = timeline.shown;
    const places = lanes.flatMap((lane) => steps.map((step) => ({ ...lane, step })));
    this.#shown = places.map((_, i) => (this.#panes[i] ??= this.#newPane()));
    const isUpright = innerWidth < innerHeight;
    const across = places.length <= 3 ? (isUpright ? 1 : places.length) : Math.ceil(Math.sqrt(places.length / (1 + isUpright)));
    byId("zoom-panes").style.setProperty("--columns", places.length > 3 ? across + (across % steps.length) : across);
    setChildren(byId("zoom-panes"), this.#shown.map(({ node }) => node));
    places.forEach((place, i) => this.#fill(this.#shown[i], group, key, place));
    if (this.#spotText !== view.get("zoom-at")) {
      this.#spotText = view.get("zoom-at");
      const spot = (this.#spotText ?? "").split(",").map(Number);
      this.#spot = spot.length === 2 && spot.every(Number.isFinite) ? spot : [0.5, 0.5];
      for (const pane of this.#panes) pane.layout = null;
    }
    this.#resize();
  }

  /** Zoom in (1), out (-1) or to fit (0), keeping still the spot at `x`, `y` of a pane. */
  change(direction, pane = this.#leader, x, y) {
    if (!pane?.hasPicture) return;
    const [before, spot] = [this.#scale, pane.spot(x, y)];
    const next = direction > 0 ? SCALES.find((scale) => scale > before) : SCALES.findLast((scale) => scale < before);
    view.set({ "zoom-scale": direction ? (next ?? before) : null });
    pane.put(spot, x, y);
    this.#follow(pane);
  }

  shortcut({ key }) {
    const direction = this.isOpen ? { "+": 1, "=": 1, "-": -1, 0: 0 }[key] : undefined;
    return typeof direction === "number" ? () => this.change(direction) : undefined;
  }

  /** It is the address that closes it. */
  #leave() {
    if (!this.#shown.length || this.#isLeaving) return;
    clearTimeout(this.#saving);
    this.#isLeaving = true;
    const steps = { step: view.get("step"), compare: view.get("compare") };
    view.back(this.#nothing);
    // If the browser is going back, the steps that were chosen in here stay chosen.
    if (this.#isLeaving) addEventListener("popstate", () => view.set(steps), { once: true });
  }

  get #nothing() {
    return Object.fromEntries(ZOOM_NAMES.map((name) => [name, null]));
  }

  /** The pane whose scale is the one named: that of the largest picture. */
  get #leader() {
    return this.#shown.filter((pane) => pane.hasPicture).sort((a, b) => a.room - b.room)[0];
  }

  get #scale() {
    const chosen = view.number("zoom-scale");
    return chosen > 0 ? Math.min(chosen, SCALES.at(-1)) : this.#leader.fit;
  }

  #fill(pane, group, key, { run, series, step }) {
    const found = series.at(step);
    const points = Array.isArray(found) ? found.filter(({ kind }) => kind !== "audio") : [];
    const point = points[view.number("zoom-item")] ?? points.at(-1);
    const value = group === "tables" && point ? this.#cell(run, key, point) : point?.value;
    if (!found || (point && value === undefined)) return; // What is there stays meanwhile, with its own caption.
    showRunLabel(pane.label, run);
    setText(pane.facts, found.error ?? [stepFacts(series, point, step), value?.caption].filter(Boolean).join(" · "));
    pane.facts.className = point?.step < step ? "warn" : "";
    if (!value) {
      pane.image.removeAttribute("src");
      pane.frame.node.hidden = pane.missing.hidden = true;
      return;
    }
    const path = value.gif ?? value.url;
    pane.image.alt = key;
    setText(pane.missing, /\.mp4$/i.test(path) ? "A clip plays on its card" : `${fileName(path)} is missing`);
    setSource(pane.image, itemUrl(run, path, value.stamp));
    pane.frame.show(value);
  }

  /** The picture in a table's cell, null if there is none, and undefined while the table loads. */
  #cell(run, key, point) {
    const table = items.table(run, key, point);
    if (!table) return undefined;
    const [, row, column] = /^(\d+):(.*)$/s.exec(view.get("zoom-cell")) ?? [];
    const url = table.rows?.[row]?.[table.columns.indexOf(column)]?.picture;
    return url ? { url, stamp: point.value.stamp, caption: `${column}, row ${Number(row) + 1}, rank ${table.row_ranks[row]}` } : null;
  }

  /** Pictures of different sizes are scaled to cover the same area, and each says its own scale. */
  #resize() {
    const leader = this.#leader;
    for (const pane of this.#shown) if (!pane.hasPicture) setText(pane.size, "");
    if (!leader) return;
    const panes = this.#shown.filter((pane) => pane.hasPicture);
    const sizes = panes.map(({ image }) => sizeOf({ width: image.naturalWidth, height: image.naturalHeight }));
    const differ = new Set(sizes).size > 1;
    const lead = this.#scale;
    panes.forEach((pane, i) => {
      const matched = (lead * pane.room) / leader.room;
      const own = Math.min(matched < 1 ? matched : Math.round(matched), view.get("zoom-scale") ? Infinity : pane.fit);
      const scale = differ && pane !== leader ? own : lead;
      pane.image.style.width = `${(pane.image.naturalWidth * scale) / devicePixelRatio}px`;
      pane.image.classList.toggle("sharp", scale >= 1);
      setText(pane.size, differ ? `${sizes[i]} at ${percent(scale)}` : sizes[i]);
      pane.size.className = differ ? "warn" : "";
    });
    // Scrolling it at every refresh would fight the viewer's own.
    for (const pane of panes) {
      const layout = [pane.image.width, pane.image.height, pane.scroller.clientWidth, pane.scroller.clientHeight];
      if (!sameItems(pane.layout, layout)) pane.put(this.#spot);
      pane.layout = layout;
    }
    setText(byId("zoom-fit"), percent(lead));
  }

  /** Bring the others to the spot that is in the middle of this pane. */
  #follow(moved) {
    this.#spot = moved.spot();
    moved.placed = moved.position;
    for (const pane of this.#shown) if (pane !== moved && pane.hasPicture) pane.put(this.#spot);
    clearTimeout(this.#saving);
    this.#saving = setTimeout(() => {
      this.#spotText = view.get("zoom-scale") && this.#spot.map((share) => share.toFixed(4)).join(",");
      view.set({ "zoom-at": this.#spotText });
    }, SETTLE_MS);
  }

  #newPane() {
    const pane = new ZoomPane();
    const { image, scroller } = pane;
    image.onload = image.onerror = ({ type }) => {
      pane.frame.node.hidden = type === "error";
      pane.missing.hidden = type !== "error";
      image.classList.remove("stale");
      this.#resize();
    };
    scroller.onscroll = () => this.isOpen && pane.hasPicture && pane.position !== pane.placed && this.#follow(pane);
    scroller.onpointermove = (event) => {
      if (event.pointerType === "mouse" && event.buttons === 1) scroller.scrollBy(-event.movementX, -event.movementY);
    };
    scroller.ondblclick = (event) => {
      const box = scroller.getBoundingClientRect();
      this.change(event.shiftKey ? -1 : 1, pane, event.clientX - box.left, event.clientY - box.top);
    };
    return pane;
  }
}
