// Asking for lines, from the server or from the feed.
//
// A line has the columns `x` and `y`, and may have `step`, `launch`, `time`, `ranks`, `smooth`, and a band: `low` and
// `high`, with `lowest` and `highest` for who had them. A mean has `count`. `strokes` are the places where it begins anew,
// and with `dots` its points are not joined. `points`, `nonfinite` and `nonpositive` count the whole curve, and so do
// `unplaced` (with no x), `carried` (with the x of an earlier step) and `replaced` (left out of a mean).

const ABSENT_RANK = 0xffffffff;
const [RUNS_IN_A_REQUEST, KEYS_IN_A_REQUEST, KEYS_IN_A_ROW] = [25, 24, 3];
/** The server surely still has this many of the points that it last sent lines of. See `DERIVED_BYTES` in view/runs.py. */
const POINTS_HELD = 10e6;

/** An axis is "step", "time", or "key:" and a key. */
const axisKey = (axis) => axis.slice("key:".length);
const axisName = (axis) => (axis.startsWith("key:") ? axisKey(axis) : axis === "step" ? "step" : "time");

/** Whether a later launch did this point's step again. */
function isRedone(line, i) {
  return line.relaunches?.some(({ launch, step }) => line.launch[i] < launch && (line.step ?? line.x)[i] >= step) ?? false;
}

function unpackLines(buffer) {
  const size = new DataView(buffer).getUint32(0, true);
  const answers = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, size)));
  for (const line of answers.flat()) {
    for (const [name, [type, offset, length]] of Object.entries(line.arrays)) {
      line[name] = new (type === "f32" ? Float32Array : Float64Array)(buffer, 4 + size + offset, length);
    }
  }
  return answers;
}

function inParts(items, size) {
  return Array.from({ length: Math.ceil(items.length / size) }, (_, i) => items.slice(i * size, (i + 1) * size));
}

function gather(items, nameOf) {
  const groups = new Map();
  for (const item of items) {
    const name = nameOf(item);
    if (groups.has(name)) groups.get(name).push(item);
    else groups.set(name, [item]);
  }
  return groups;
}

/** What the plots ask for in one go travels together, so that the server opens each run once. */
class LineRequests {
  #waiting = [];

  /**
   * The lines of one key. `route` is one of view/curves.py's, and `ids` are of one run, or those of a mean.
   * `points` is how many the curve has, if it has been asked for before.
   */
  ask(route, ids, key, params, points = Infinity) {
    if (!served) return Promise.resolve(DISK_ROUTES[route](key, params));
    if (!this.#waiting.length) queueMicrotask(() => this.#send());
    const takesMany = route === "lines" || route === "figures";
    const name = JSON.stringify([route, params, takesMany || ids]);
    return new Promise((resolve, reject) => this.#waiting.push({ name, route, ids, key, params, points, resolve, reject }));
  }

  #send() {
    for (const alike of gather(this.#waiting.splice(0), ({ name }) => name).values()) {
      const byRun = [...gather(alike, ({ ids }) => ids[0]).values()];
      const isHeld = total(alike.map(({ points }) => points)) <= POINTS_HELD;
      // Where no run is opened twice for it, the first plots are painted while the server works on the next.
      const size = (isHeld || byRun.length <= 10) && alike[0].ids.length === 1 ? KEYS_IN_A_ROW : KEYS_IN_A_REQUEST;
      for (const rows of gather(byRun, (asks) => JSON.stringify(asks.map(({ key }) => key))).values()) {
        for (const someRuns of inParts(rows, RUNS_IN_A_REQUEST * (isHeld ? 4 : 1))) {
          for (let at = 0; at < someRuns[0].length; at += size) {
            this.#fetch(someRuns.map((asks) => asks.slice(at, at + size)));
          }
        }
      }
    }
  }

  /** `rows` has a list of asks for each run, all with the same keys. */
  async #fetch(rows) {
    const [[{ route, params }]] = rows;
    const query = { ...params, run: rows.flatMap(([{ ids }]) => ids), key: rows[0].map(({ key }) => key) };
    try {
      const answers = unpackLines(await api(`curves/${route}`, query, { as: "bytes" }));
      rows.flat().forEach(({ resolve }, i) => resolve(answers[i]));
    } catch (error) {
      for (const { reject } of rows.flat()) reject(error);
    }
  }
}

/** Which keys the picked runs have. It is worked out again only when one of their lists has changed. */
class CurveKeys {
  keys = null;
  ranked = null;
  figures = null;
  #lists = [];
  #disk = {};
  #own = new Map();

  update() {
    if (!served && this.#disk.token !== runs.selected[0]?.token) this.#disk = { token: runs.selected[0]?.token, ...diskCurveKeys() };
    const lists = runs.selected.map((run) => (served ? runData(run, "curves/keys") : this.#disk));
    if (sameItems(this.#lists, lists)) return this;
    this.#lists = lists;
    // Plots wait for all the lists at first, or they would ask for their lines once for each run.
    const isReady = this.keys !== null || runs.selected.every((run, i) => lists[i] || failureOf(run));
    const union = (name) => (isReady && lists.some(Boolean) ? [...new Set(lists.flatMap((it) => it?.[name] ?? []))] : null);
    [this.keys, this.ranked, this.figures] = ["keys", "ranked", "figures"].map(union);
    this.#own = new Map(runs.selected.map((run, i) => [run.id, lists[i]]));
    if (!isReady) this.#lists = [];
    return this;
  }

  /** The picked runs that have this among their `keys` or their `ranked`. One that was just picked may have any key. */
  runsWith(key, list = "keys") {
    return runs.selected.filter((run) => this.#indexed(run)?.[list].has(key) ?? (list === "keys" && !failureOf(run)));
  }

  /** What `define_metric` gave the key, in the first run that says. */
  axisOf(key) {
    const x = runs.selected.map((run) => this.#indexed(run)?.axes.get(key)).find(Boolean);
    return x ? `key:${x}` : "step";
  }

  get hasAxes() {
    return this.#lists.some((list) => list?.axes.length);
  }

  #indexed(run) {
    const list = this.#own.get(run.id);
    return list && (list.indexed ??= { keys: new Set(list.keys), ranked: new Set(list.ranked), axes: new Map(list.axes) });
  }
}

/** The settings that all plots share, as the address has them. */
const plotView = {
  get smoothing() {
    return clamp(view.number("smooth") ?? 0, 0, 0.999);
  },

  get log() {
    return view.get("log") === "1";
  },

  get axis() {
    const axis = view.get("x");
    return axis === "step" || axis === "time" || axis?.startsWith("key:") ? axis : null;
  },

  /** Each axis has its own range: "100:200" for steps, and "0:60:time" for another. */
  range(axis) {
    for (const text of view.list("range")) {
      const [from, to] = text.split(":", 2).map(parseFloat);
      if (this.axisIn(text) === axis && from < to && Number.isFinite(to - from)) return [from, to];
    }
    return null;
  },

  setRange(axis, range) {
    const others = view.list("range").filter((text) => this.axisIn(text) !== axis);
    view.set({ range: range ? [...others, [...range, ...(axis === "step" ? [] : [axis])].join(":")] : others }, { push: true });
  },

  axisIn: (text) => text.split(":").slice(2).join(":") || "step",
};
