// Follows the scripts that gallery/feed.py and gallery/health.py write. They call back through `window.rankcast`.

const POLL_MS = 1000;
const FAILURES_BEFORE_SAYING = 3;

function loadScript(name) {
  return new Promise((resolve) => {
    const script = el("script", { src: `gallery/${name}.js?${Date.now()}` });
    script.onload = script.onerror = () => resolve(script.remove());
    document.head.append(script);
  });
}

class Feed {
  store = new Store();
  health = null;
  loaded = false;
  #failures = 0;
  #head = null;
  #incoming = this.store;
  #build = null;
  #chunk = 0;

  constructor(onChange) {
    this.onChange = onChange;
    window.rankcast = {
      head: (build, rows, chunk) => (this.#head = { build, rows, chunk }),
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
        const before = [this.store, this.store.rows];
        await Promise.all([loadScript("head"), loadScript("health")]);
        this.#failures = this.#head && (await this.#catchUp(this.#head)) ? 0 : this.#failures + 1;
        this.store = this.#incoming;
        const changed = !this.loaded || before[0] !== this.store || before[1] !== this.store.rows;
        this.loaded = true;
        const start = performance.now();
        this.onChange(changed);
        busy = performance.now() - start;
      }
      // A page that is slow to draw refreshes less often, so it never takes more than a tenth of the time.
      await new Promise((resolve) => setTimeout(resolve, Math.max(POLL_MS, busy * 10)));
    }
  }

  async #catchUp(head) {
    if (head.build !== this.#build) {
      this.#build = head.build;
      this.#incoming = new Store();
      this.#chunk = 0;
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
