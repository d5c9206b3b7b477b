// The two sources of runs. Each keeps `runs` up to date, and gives `details(run)`, `summaries(runs)` and its `trouble`.

/** As `_figure` in rankcast_core/runfolder/summary.py. */
function summaryFigure(points, rule) {
  if (rule === "mean") return points.reduce((sum, { value }) => sum + value, 0) / points.length;
  if (rule === "last") return points.at(-1).value;
  return points.reduce(
    (best, { value }) => (Number.isNaN(best) || (rule === "min" ? value < best : value > best) ? value : best),
    NaN,
  );
}

class DiskSource {
  skew = 0;
  #summary = {};

  get title() {
    const name = new URL(".", document.baseURI).pathname.split("/").at(-2);
    try {
      return decodeURIComponent(name) || "rankcast";
    } catch {
      return name;
    }
  }

  get trouble() {
    return (
      feed.broken &&
      "Some of this run's data could not be loaded. If its folder is still there, “rankcast report” rebuilds the page."
    );
  }

  follow() {
    feed.follow();
  }

  onFeed() {
    const { store, build, health } = feed;
    const { name, group = null, tags = [], notes } = store.about;
    const config = Object.fromEntries([...store.config.values()].flat());
    const live = health?.launches.some((launch) => launch?.outcome === "running") ?? false;
    const token = `${build} ${store.rows} ${store.cutsJson}`;
    const run = {
      id: ".",
      name: name || this.title,
      config,
      group,
      tags,
      token,
      birth: build,
      live,
      facts: { notes, health },
    };
    if (runs.update([run])) tabs.draw();
    else tabs.drawHealth();
  }

  details() {
    const { alerts, kept, environments } = feed.store;
    const [first] = environments.sort((a, b) => b.launch - a.launch || a.rank - b.rank);
    const hosts = environments.filter(({ launch }) => launch === first.launch).flatMap((it) => it.environment.hosts);
    const environment = { ...first?.environment, hosts };
    return { health: feed.health, alerts: [...alerts.values()], kept: [...kept.values()], environment };
  }

  summaries([run]) {
    if (this.#summary.token !== run.token) {
      const { groups, about } = feed.store;
      const curves = [...groups.curves].filter(([, { points }]) => points.length);
      const figures = curves.map(([key, { points }]) => [key, summaryFigure(points, ruleOf(about.metrics, key, "summary") ?? "last")]);
      this.#summary = {
        token: run.token,
        value: Object.fromEntries([...figures, ...Object.values(about.summary).flat()]),
      };
    }
    return [this.#summary.value];
  }
}

const SUMMARIES_AT_ONCE = 8;

class ServerSource {
  title = "rankcast";
  /** How far the server's clock is ahead of this one, in seconds. */
  skew = 0;
  /** Pairs of a folder that is not shown, and why. */
  skipped = [];
  #entries = new Map();
  #summaries = new Map();
  #isAsking = false;
  #failure = null;

  get trouble() {
    if (this.#failure?.status === 403)
      return "The server has started again. Open the new address that “rankcast view” printed.";
    if (this.#failure)
      return "The server does not answer, so this page is no longer up to date. Is “rankcast view” still running?";
    const run = runs.selected.find(failureOf);
    return run && `Some of ${run.name} could not be loaded: ${failureOf(run).message}`;
  }

  async follow() {
    for (let since = 0; ;) {
      const start = performance.now();
      if (!document.hidden || !runs.loaded) {
        const listing = await api("runs", { since }).catch((error) => void (this.#failure = error));
        since = listing?.clock ?? 0;
        try {
          if (listing && this.#take(listing)) tabs.draw();
          else tabs.drawHealth();
        } catch (error) {
          reportError(error); // One bad drawing must not end the following.
        }
      }
      const took = performance.now() - start;
      await pause(clamp(took * 4, POLL_MS, 10 * POLL_MS));
    }
  }

  #take({ root, clock, ids, runs: changed, skipped }) {
    Object.assign(this, { title: root || "rankcast", skipped, skew: clock - Date.now() / 1000 });
    const known = new Map([...this.#entries, ...changed.map((entry) => [entry.id, entry])]);
    [this.#entries, this.#failure] = [new Map(ids.map((id) => [id, known.get(id)])), null];
    return runs.update([...this.#entries.values()]);
  }

  details(run) {
    const { health } = run.facts;
    return runData(run, "details", {}, JSON.stringify([run.token, health.updated, health.launches]));
  }

  /** Undefined for those that are still to come. They are asked for a few at a time, since each opens a run. */
  summaries(wanted) {
    const held = (run) => (this.#summaries.get(run.id)?.birth === run.birth ? this.#summaries.get(run.id) : undefined);
    const stale = wanted.filter((run) => held(run)?.token !== run.token);
    stale.sort((a, b) => (held(a)?.at ?? 0) - (held(b)?.at ?? 0));
    if (stale.length && !this.#isAsking) this.#ask(stale.slice(0, SUMMARIES_AT_ONCE));
    return wanted.map((run) => held(run)?.summary);
  }

  async #ask(asked) {
    this.#isAsking = true;
    try {
      const found = await api("summaries", { run: asked.map(({ id }) => id) });
      asked.forEach(({ id, token, birth }, i) =>
        this.#summaries.set(id, { ...found[i], token, birth, at: Date.now() }),
      );
    } catch {
      await pause(RETRY_MS);
    }
    this.#isAsking = false;
    tabs.refresh();
  }
}

const source = served ? new ServerSource() : new DiskSource();
const feed = served ? null : new Feed(() => source.onFeed());
