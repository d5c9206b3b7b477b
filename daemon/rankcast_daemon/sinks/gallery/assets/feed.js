// Follows the scripts that feed.py and status_feed.py write. They call back through `window.rankcast`.

const POLL_MS = 1000;
const FAILURES_BEFORE_SAYING = 3;

function loadScript(name) {
  return new Promise((resolve) => {
    const script = el("script", { src: `gallery/${name}.js?${Date.now()}` });
    script.onload = script.onerror = () => resolve(script.remove());
    document.head.append(script);
  });
}

/** A store that also takes the rows of run_rows.py. */
class RunStore extends Store {
  /** By top-level name, pairs of a dotted name and its value as text. */
  config = new Map();
  /** As in rankcast_core/runfolder/about.py. Its summary has the form of `config`. */
  about = { metrics: {}, summary: {} };
  /** What each reporting rank said of itself. */
  environments = [];
  alerts = new Map();
  kept = new Map();

  taker(kind, key, launch) {
    if (kind === "alert") return ([, , alert]) => this.alerts.set(`${launch}.${alert.id}`, alert);
    if (kind === "kept")
      return ([, step, batch]) => this.kept.set(`${launch} ${batch.url}`, { ...batch, key, step, launch });
    if (kind === "config") return ([, , config]) => Object.entries(config).forEach((pair) => this.config.set(...pair));
    if (kind === "about") return ([, , about]) => this.#describe(about);
    if (kind === "environment") return ([, , found]) => this.environments.push({ ...found, launch });
    return super.taker(kind, key, launch);
  }

  #describe({ metrics = {}, summary, ...rest }) {
    const old = this.about;
    const rules = Object.entries(metrics).map(([pattern, rule]) => [pattern, { ...old.metrics[pattern], ...rule }]);
    const merged = {
      metrics: { ...old.metrics, ...Object.fromEntries(rules) },
      summary: { ...old.summary, ...summary },
    };
    this.about = { ...old, ...rest, ...merged };
  }
}

class Feed {
  store = new RunStore();
  /** Changes when the feed starts over. */
  build = null;
  health = null;
  loaded = false;
  #failures = 0;
  #head = null;
  #cuts = "[]";
  #incoming = this.store;
  #build = null;
  #chunk = 0;

  constructor(onChange) {
    this.onChange = onChange;
    window.rankcast = {
      head: (build, rows, chunk) => (this.#head = { build, rows, chunk }),
      cuts: (json) => (this.#cuts = json),
      health: (json) => (this.health = JSON.parse(json)),
      rows: (first, count, json) => {
        const { rows } = this.#incoming;
        if (first <= rows && rows < first + count) this.#incoming.add(first, JSON.parse(json));
      },
    };
  }

  /** One failure means little: a chunk may have been read in the middle of a write. */
  get broken() {
    return this.#failures >= FAILURES_BEFORE_SAYING;
  }

  async follow() {
    for (;;) {
      let busy = 0;
      if (!document.hidden || !this.loaded) {
        this.#head = null;
        await Promise.all([loadScript("head"), loadScript("health")]);
        this.#failures = this.#head && (await this.#catchUp(this.#head)) ? 0 : this.#failures + 1;
        await loadScript("cuts"); // after the rows, so that it is at least as new as they are
        this.#incoming.cut(this.#cuts);
        // A feed that has just started over is empty, and showing that would lose the viewer's place.
        if (this.#incoming.rows || !this.store.rows) [this.store, this.build] = [this.#incoming, this.#build];
        this.loaded = true;
        const start = performance.now();
        this.onChange();
        busy = performance.now() - start;
      }
      // A page that is slow to draw refreshes less often, so it never takes more than a tenth of the time.
      await pause(Math.max(POLL_MS, busy * 10));
    }
  }

  async #catchUp(head) {
    if (head.build !== this.#build) {
      this.#build = head.build;
      this.#incoming = new RunStore();
      [this.#chunk, this.#cuts] = [0, "[]"];
    }
    // A chunk is known to be finished only once the next adds something, so a pass begins at the last that did.
    for (let chunk = this.#chunk; chunk <= head.chunk && this.#incoming.rows < head.rows; chunk++) {
      const before = this.#incoming.rows;
      await loadScript(`rows-${String(chunk).padStart(6, "0")}`);
      if (this.#incoming.rows > before) this.#chunk = chunk;
      else if (chunk > this.#chunk) break;
    }
    return this.#incoming.rows >= head.rows;
  }
}
