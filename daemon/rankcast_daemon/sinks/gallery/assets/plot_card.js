// What all cards with a plot share: loading, zooming by a drag, the tip under the pointer, and saving.

const DRAG_PIXELS = 8;
/** A plot that has waited so long for its lines is dimmed. */
const SLOW_MS = 1500;

/** The whole key, on several lines if need be, so that those that differ at the end can be told apart. */
function keyHeading(key) {
  const at = key.lastIndexOf("/") + 1;
  const words = (text) => text.split(/(?<=[./_])/).flatMap((word) => [word, el("wbr")]);
  const stem = el("span", { className: "stem" }, ...words(key.slice(0, at)));
  const heading = el("h2", { dir: "auto", className: key.length > 20 ? "long" : "" }, stem, ...words(key.slice(at)));
  heading.setAttribute("aria-label", key);
  return heading;
}

function swatchOf(color) {
  const swatch = el("span", { className: "swatch" });
  swatch.style.background = color;
  return swatch;
}

/**
 * `draw` takes `{ axis, sources }`. A source is `{ route, runs, params, dress(line) }`: what to ask for, and the `label`
 * and `color` of each line that comes. Subclasses give `paint`, `remarks`, `pointAt`, `read`, `follow`, `press` and `csv`.
 */
class PlotCard {
  canvas = el("canvas", { tabIndex: 0 });
  note = el("span", { className: "note" });
  tools = el("span", { className: "tools" });
  /** As last painted. */
  plot = null;
  lines = [];
  /** The point that the pointer or the keyboard is on. */
  point = null;
  #overlay = el("canvas", { className: "overlay" });
  #tip = el("div", { className: "tip", hidden: true });
  #dragged = el("div", { className: "dragged", hidden: true });
  #remarks = el("span", { className: "remarks" });
  /** By source: its `lines`, and the parameters that they were `asked` with. */
  #held = new Map();
  #painted = null;
  #isLoading = false;
  #isAwake = false;
  #size = { width: 0, height: 0 };
  #press = null;
  #pointer = null;

  constructor(key, heading = keyHeading(key)) {
    this.key = key;
    const { canvas } = this;
    canvas.setAttribute("role", "img");
    this.#tip.setAttribute("role", "status");
    this.addTool("PNG", "Save as a picture", async () => saveFile(key, "png", await this.#picture()));
    this.addTool("CSV", "Save every logged point in this range", async () => saveFile(key, "csv", csvFile(await this.csv())));
    const chart = el("div", { className: "chart" }, canvas, this.#dragged, this.#tip);
    const head = el("div", { className: "card-head" }, heading, this.note);
    const foot = el("div", { className: "plot-foot" }, this.#remarks, this.tools);
    this.node = el("article", { className: "card plot" }, head, el("div", { className: "body" }, chart), foot);
    // Asking the canvas for its size would make the browser lay out the page again for each card.
    new ResizeObserver(([{ contentRect: box }]) => {
      this.#size = { width: Math.round(box.width), height: Math.round(box.height) };
      if (this.#isAwake) tabs.refresh();
    }).observe(canvas);
    canvas.onpointerdown = (event) => event.button === 0 && this.#down(event);
    canvas.onpointermove = (event) => this.#move(event);
    canvas.onpointerup = (event) => this.#up(event);
    canvas.onpointercancel = canvas.onblur = () => this.#leave();
    canvas.onpointerleave = (event) => event.pointerType === "mouse" && this.#leave();
    canvas.onkeydown = (event) => this.#key(event);
  }

  addTool(label, title, action) {
    const button = el("button", { title }, label);
    button.onclick = async () => {
      button.disabled = true;
      await Promise.resolve(action()).catch((error) => this.#fail(error));
      button.disabled = false;
    };
    this.tools.append(button);
    return button;
  }

  /** What a plot of this width asks of every line. Many lines get coarser columns, which still have their extremes. */
  params(width) {
    const { axis, sources } = this.spec;
    const [from, to] = plotView.range(axis) ?? [];
    const count = sources.reduce((sum, { route, runs }) => sum + (route === "mean" ? 1 : runs.length), 0);
    const columns = Math.ceil(Math.max(width - 70, 32) / (count > 40 ? 3 : count > 4 ? 2 : 1) / 32) * 32;
    const x = axis === "clock" ? null : axis;
    return { x, from, to, columns, smooth: plotView.smoothing || null, log: plotView.log ? 1 : null, mark: view.number("mark") };
  }

  ask(source, params, points) {
    return lineRequests.ask(source.route, source.runs.map(({ id }) => id), this.key, { ...params, ...source.params }, points);
  }

  /** It is painted once all its lines are there. While some are on their way, it asks for no others. */
  draw(spec) {
    [this.spec, this.#isAwake] = [spec, true];
    if (this.#isLoading || !this.#size.width) return;
    const params = this.params(this.#size.width);
    const asked = JSON.stringify(params);
    const names = spec.sources.map(({ route, runs, params }) => JSON.stringify([route, params, runs.map((run) => [run.id, run.token])]));
    const load = async (name, source) => {
      const lines = await this.ask(source, params, this.#held.get(name)?.lines[0]?.points);
      this.#held.set(name, { lines, asked });
    };
    const answers = names.flatMap((name, i) => (this.#held.get(name)?.asked === asked ? [] : load(name, spec.sources[i])));
    if (!answers.length) return this.#show(spec, names, params);
    this.#isLoading = true;
    this.node.setAttribute("aria-busy", "true");
    const slow = setTimeout(() => this.node.classList.add("slow"), SLOW_MS);
    Promise.all(answers).then(
      () => {
        clearTimeout(slow);
        this.#isLoading = false;
        if (!this.#isAwake) return;
        this.#show(spec, names, params);
        this.draw(this.spec);
      },
      (error) => {
        this.#fail(error);
        setTimeout(() => ((this.#isLoading = false), tabs.refresh()), RETRY_MS);
      },
    );
  }

  /** Far from the screen, it holds neither lines nor pixels. */
  sleep() {
    this.#leave();
    this.#held.clear();
    this.node.removeAttribute("aria-busy");
    [this.#isAwake, this.#painted, this.plot, this.lines, this.canvas.width] = [false, null, null, [], 0];
  }

  #dressed(sources, answers) {
    return sources.flatMap((source, i) => answers[i].map((line) => ({ ...line, ...source.dress?.(line) })));
  }

  #show(spec, names, params) {
    if (!this.#size.width || names.some((name) => !this.#held.has(name))) return;
    this.#held = new Map(names.map((name) => [name, this.#held.get(name)]));
    const lines = this.#dressed(spec.sources, names.map((name) => this.#held.get(name).lines));
    const looks = lines.flatMap(({ color, label }) => [color, label]);
    const inputs = [...this.#held.values(), ...looks, spec.looks, String(spec.remarks), this.#size.width, this.#size.height, devicePixelRatio, darkTheme.matches];
    this.node.setAttribute("aria-busy", "false");
    this.node.classList.remove("slow");
    if (sameItems(this.#painted, inputs)) return;
    [this.#painted, this.lines] = [inputs, lines];
    this.plot = this.paint(this.canvas, lines, { ...this.#options(spec, params), size: { ...this.#size, ratio: devicePixelRatio } });
    this.#remarks.replaceChildren(...this.remarks().map(([text, className = ""]) => el("span", { className }, text)));
    this.setPoint(this.#pointer ? this.pointAt(...this.#pointer) : this.point && this.again(this.point));
  }

  #options({ axis }, { from, to, log, mark }) {
    return { axis, range: from === undefined ? null : [from, to], log, mark };
  }

  #fail(error) {
    this.#painted = null;
    this.#remarks.replaceChildren(el("span", { className: "bad" }, `Could not load: ${error.message}`));
  }

  async #picture() {
    const [{ spec }, params] = [this, this.params(PICTURE.width)];
    const lines = this.#dressed(spec.sources, await Promise.all(spec.sources.map((source) => this.ask(source, params))));
    const labels = [...new Map(lines.filter((it) => it.label).map((it) => [it.legend ?? it.label, it.color]))];
    const remarks = [`x: ${axisName(spec.axis)}`, ...this.remarks().map(([text]) => text).filter((text) => !text.startsWith("x: "))];
    const paint = (canvas, size) => this.paint(canvas, lines, { ...this.#options(spec, params), size });
    return plotPicture(this.key, labels.map(([text, color]) => ({ text, color })), remarks, paint);
  }

  /** `read(pen)` draws over the plot, and gives the tip's `rows` and the place `left` that it is about. */
  setPoint(point) {
    this.point = point;
    const [overlay, tip] = [this.#overlay, this.#tip];
    tip.hidden = !point;
    if (point) this.canvas.after(overlay);
    else overlay.remove();
    if (point || overlay.width) [overlay.width, overlay.height] = point ? [this.canvas.width, this.canvas.height] : [0, 0];
    const pen = point && overlay.getContext("2d");
    pen?.scale(this.plot.ratio, this.plot.ratio);
    const { rows, left } = (this.plot && this.read(pen)) ?? {};
    tip.replaceChildren(...(rows ?? []));
    if (rows) this.#placeTip(left);
  }

  /** Beside the point in a wide plot. It would hide a narrow one, so there it goes under or over it, if there is room. */
  #placeTip(at) {
    const { offsetWidth: width, offsetHeight: height, style } = this.#tip;
    const box = this.canvas.getBoundingClientRect();
    const fitsUnder = box.bottom + height < byId("footer").getBoundingClientRect().top + 40;
    const isBeside = box.width > 3 * width || !(fitsUnder || box.top > height);
    const left = !isBeside ? at - width / 2 : at > box.width / 2 ? at - width - 14 : at + 14;
    style.left = `${clamp(left, 8 - box.left, document.documentElement.clientWidth - box.left - width - 8)}px`;
    style.top = `${isBeside ? 14 : fitsUnder ? box.height : -height}px`;
  }

  #down(event) {
    if (!this.plot) return;
    const before = this.point;
    this.canvas.setPointerCapture(event.pointerId);
    this.#move(event);
    // A finger cannot hover, so its first tap shows a point and its second follows it.
    const isSecond = before && Math.hypot(event.offsetX - this.tapped?.[0], event.offsetY - this.tapped?.[1]) < 3 * DRAG_PIXELS;
    this.tapped = [event.offsetX, event.offsetY];
    if (event.pointerType !== "mouse" && isSecond) this.setPoint(before);
    this.#press = { left: event.offsetX, follows: event.pointerType === "mouse" || isSecond };
  }

  #move({ offsetX, offsetY }) {
    if (!this.plot) return;
    const isDragging = Math.abs(offsetX - this.#press?.left) >= DRAG_PIXELS;
    this.#dragged.hidden = !isDragging;
    this.#pointer = isDragging ? null : [offsetX, offsetY];
    if (!this.#press || isDragging) this.setPoint(isDragging ? null : this.pointAt(offsetX, offsetY));
    if (!isDragging) return;
    const [left, right] = this.#edges(offsetX);
    Object.assign(this.#dragged.style, { left: `${left}px`, width: `${right - left}px` });
  }

  #edges(left) {
    return [this.#press.left, left].map((edge) => clamp(edge, this.plot.left, this.plot.right)).sort((a, b) => a - b);
  }

  #up({ offsetX }) {
    if (!this.#press || !this.plot) return;
    const [{ left, follows }, edges] = [this.#press, this.#edges(offsetX)];
    [this.#press, this.#dragged.hidden] = [null, true];
    if (Math.abs(offsetX - left) >= DRAG_PIXELS) this.#narrow(...edges.map((edge) => this.plot.valueAt(edge)));
    else if (follows && this.point) this.follow(this.point);
  }

  #narrow(from, to) {
    const { axis } = this.spec;
    const digits = clamp(Math.ceil(Math.log10(Math.max(Math.abs(from), Math.abs(to)) / (to - from))) + 4, 4, 17);
    if (!(from < to)) return;
    if (axis === "step") plotView.setRange(axis, [Math.floor(from), Math.ceil(to)]);
    else plotView.setRange(axis, [from, to].map((edge) => Number(edge.toPrecision(digits))));
  }

  #leave() {
    [this.#press, this.#pointer, this.#dragged.hidden] = [null, null, true];
    if (this.point) this.setPoint(null);
  }

  #key(event) {
    if (!this.plot || event.ctrlKey || event.metaKey || event.altKey) return;
    const [from, to] = this.plot.across;
    const [middle, reach] = [this.point?.x ?? (from + to) / 2, (to - from) / 4];
    const point = this.press(event);
    this.#pointer = null;
    if (point) this.setPoint(point);
    else if (["+", "="].includes(event.key)) this.#narrow(middle - reach, middle + reach);
    else if (["0", "-"].includes(event.key)) plotView.setRange(this.spec.axis, null);
    else if (event.key === "Enter" && this.point) this.follow(this.point);
    else if (event.key === "Escape") this.#leave();
    else return;
    event.preventDefault();
  }
}

/** Where an arrow, Home or End leads among `count` places. Undefined for any other key. */
function movedTo({ key, shiftKey }, index, count, [back, forth] = ["ArrowLeft", "ArrowRight"]) {
  const stride = shiftKey ? Math.ceil(count / 50) : 1;
  const ends = back === "ArrowLeft" ? { Home: 0, End: count } : {};
  const target = { [back]: index - stride, [forth]: index + stride, ...ends }[key];
  return target === undefined ? undefined : clamp(target, 0, count - 1);
}
