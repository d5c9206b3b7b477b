// Pictures, tables, histograms and texts, from the page's own feed or from the server (view/items.py).
// Either way a key of a run is a series with `steps`, ascending, and `at(step)`.

const [STEPS_KEPT, TABLES_KEPT, ASKED_AT_ONCE, IN_USE_MS] = [40, 16, 2, 10_000];

/** The index after the last of the ascending numbers that is at most `step`. */
function stepsUpTo(steps, step) {
  let [start, end] = [0, steps.length];
  while (start < end) {
    const middle = (start + end) >>> 1;
    if (steps[middle] <= step) start = middle + 1;
    else end = middle;
  }
  return start;
}

/** Answers that arrive later. The least recently used are forgotten, unless they are in use, and a failed one is asked for again. */
class Answers {
  #entries = new Map();
  #waiting = 0;

  constructor(most, mostWaiting) {
    this.most = most;
    this.mostWaiting = mostWaiting;
  }

  /** The newest answer so far, `{ error }`, or undefined. The page is drawn again when one arrives. */
  get(name, version, ask) {
    const entry = this.#entries.get(name) ?? {};
    this.#entries.delete(name);
    this.#entries.set(name, entry);
    entry.used = performance.now();
    for (const [other, { used, busy }] of this.#entries) {
      if (this.#entries.size <= this.most || entry.used - used < IN_USE_MS) break;
      if (!busy) this.#entries.delete(other);
    }
    if (entry.version !== version && !entry.busy && this.#waiting < this.mostWaiting) this.#fill(entry, version, ask);
    return entry.value;
  }

  async #fill(entry, version, ask) {
    entry.busy = true;
    this.#waiting++;
    try {
      entry.value = await ask();
    } catch (error) {
      entry.value ??= { error: `It could not be loaded: ${error.message}` };
      setTimeout(() => {
        entry.version = undefined;
        tabs.refresh();
      }, RETRY_MS);
    }
    Object.assign(entry, { version, busy: false });
    this.#waiting--;
    tabs.refresh();
  }
}

/** Holds only the steps that were looked at. While the slider moves, those that it passes are never asked for. */
class ServedSeries {
  #answers = new Answers(STEPS_KEPT, ASKED_AT_ONCE);

  constructor(runId, group, key) {
    this.key = key;
    this.query = { run: runId, group, key };
  }

  /** As `Series.at`, but undefined while it loads, and `{ error }` if that fails. */
  at(wanted) {
    const step = this.steps[stepsUpTo(this.steps, wanted) - 1];
    if (step === undefined) return [];
    return this.#answers.get(step, this.version, async () => {
      const { rows, left_out: leftOut } = await api("items/at", { ...this.query, step });
      const store = new Store();
      store.add(0, rows);
      const points = store.groups[this.query.group].get(this.key)?.at(step) ?? [];
      return points.length ? Object.assign(points, { leftOut }) : { error: `Step ${whole(step)} cannot be read.` };
    });
  }
}

class Items {
  #served = new Map();
  #keys = new Map();
  #tables = new Answers(TABLES_KEPT, 2 * ASKED_AT_ONCE);
  #arrived = new Map();

  /** The keys of the chosen runs in a group, or null until the first of them is known. */
  keys(group) {
    const chosen = new Set(runs.selected.map(({ id }) => id));
    for (const id of this.#served.keys()) if (!chosen.has(id)) this.#served.delete(id);
    if (!served) return [...feed.store.groups[group].values()].filter((it) => it.points.length).map(({ key }) => key);
    const maps = runs.selected.map((run) => this.#groups(run)?.[group]);
    const known = this.#keys.get(group);
    if (known && sameItems(known.maps, maps)) return known.keys;
    const found = [...new Set(maps.flatMap((map) => [...(map?.keys() ?? [])]))];
    const keys = found.length || maps.every(Boolean) ? found : null;
    this.#keys.set(group, { maps, keys });
    return keys;
  }

  /** The chosen runs that have a key, each as `{ run, series }`. */
  lanes(group, key) {
    const lanes = runs.selected.map((run) => ({ run, series: this.#groups(run)?.[group].get(key) }));
    return lanes.filter(({ series }) => series?.steps.length);
  }

  /** A table's `columns`, `rows` and `row_ranks`, or its `error`. Undefined while it loads. */
  table(run, key, { step, value, late = [] }) {
    const parts = [value, ...late];
    const name = JSON.stringify([run.id, run.birth, step, ...parts.map(({ table, stamp }) => table + stamp)]);
    return this.#tables.get(name, 0, async () => {
      const load = ({ table }) => (served ? api("items/table", { run: run.id, key, step, table }) : this.#script(table));
      return joinTables(await Promise.all(parts.map(load)));
    });
  }

  async #script(name) {
    window.rankcast.table = (own, json) => this.#arrived.set(own, json);
    await loadScript(name);
    const json = this.#arrived.get(name);
    if (!this.#arrived.delete(name)) throw new Error("run “rankcast report” on the run folder to rebuild it");
    return JSON.parse(json);
  }

  #groups(run) {
    if (!served) return feed.store.groups;
    const listing = runData(run, "items/keys");
    if (!listing) return undefined;
    const held = this.#served.get(run.id);
    if (held?.listing === listing) return held.groups;
    const groups = { media: new Map(), tables: new Map(), histograms: new Map(), text: new Map() };
    for (const [group, key, version, steps] of listing.series) {
      const series = (held?.birth === run.birth && held.groups[group].get(key)) || new ServedSeries(run.id, group, key);
      groups[group].set(key, Object.assign(series, { version, steps: listing.steps[steps] }));
    }
    this.#served.set(run.id, { listing, groups, birth: run.birth });
    return groups;
  }
}

/** The stamp changes with the file, so a browser cannot show an older file of the same name. */
function itemUrl(run, path, stamp) {
  const url = fileUrl(run, path);
  return stamp ? `${url}${url.includes("?") ? "&" : "?"}t=${stamp}` : url;
}
