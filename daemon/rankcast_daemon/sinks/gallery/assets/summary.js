// The Run tab: what a run is, its summary and config, and its health.

const COUNT_MEANINGS = {
  accepted: "Log calls that were taken",
  dropped: "Lost because the ring and the overflow were both full",
  rejected: "Refused as bad data",
  late: "Arrived after their point was written",
  failed: "Could not be rendered",
};
const NOT_FINITE = ["NaN", "Infinity", "-Infinity"];

/** The many keys of `run.watch` go after the others. */
const isLayer = (key) => key.startsWith("weights/") || key.startsWith("gradients/");

/** A whole number, such as a count of tokens, is given in full. */
const figureText = (value, digits) =>
  typeof value === "number" && !Number.isSafeInteger(value) ? short(value, digits) : String(value);

function aboutRows(
  run,
  { environment: { command, hosts, gpus, versions, git_commit: commit, git_dirty: dirty }, damaged },
) {
  const listed = (items) => (Array.isArray(items) ? [...new Set(items)].join(", ") : null);
  const known = Object.entries(versions ?? {}).filter(([, version]) => version);
  const rows = {
    Name: run.name,
    Group: run.group,
    Tags: listed(run.tags),
    Notes: run.facts.notes,
    Folder: served && run.id !== "." && run.id,
    Command: command,
    Commit: commit && `${commit}${dirty ? ", with changes" : ""}`,
    Hosts: listed(hosts),
    GPUs: listed(gpus),
    Versions: listed(known.map((pair) => pair.join(" "))),
    Damage: [run.facts.problem, damaged && `${plural(damaged, "line")} of events.jsonl skipped`]
      .filter(Boolean)
      .join("; "),
  };
  return Object.entries(rows).filter(([, value]) => value);
}

function processRows(health) {
  return health.launches
    .toReversed()
    .flatMap(({ number, processes = [] }) =>
      processes.map((it) => [
        number,
        it.rank,
        outcomeOf(it, health),
        it.host,
        it.pid,
        it.last_step,
        it.traceback ?? it.error,
      ]),
    );
}

function launchRow(launch, health) {
  const ranks = Array.isArray(launch.ranks) ? launch.ranks : [];
  const optional = (step) => (typeof step === "number" ? whole(step) : "–");
  return [
    launch.number,
    outcomeOf(launch, health) ?? launch.status,
    typeof launch.started === "number" ? new Date(launch.started * 1000).toLocaleString() : launch.started,
    `${ranks.length} of ${launch.world_size}${ranks.length && ranks.length < launch.world_size ? ` (${spans(ranks)})` : ""}`,
    // A launch that only evaluates resumes past every step.
    optional(Number.isSafeInteger(launch.resume_step) ? launch.resume_step : null),
    optional(launch.last_step),
  ];
}

class FactsCard {
  note = el("span", { className: "note" });
  body = el("div", { className: "body" });
  #rows = el("tbody");
  #table = el("table");

  constructor(id, title, headings) {
    const top = el("div", { className: "card-head" }, el("h2", {}, title), this.note);
    this.node = el("article", { id, className: "card" }, top, this.body);
    this.body.tabIndex = 0;
    const head = el("tr", {}, ...headings.map((heading) => el("th", { scope: "col" }, heading)));
    this.#table.append(el("thead", { hidden: !headings.length }, head), this.#rows);
  }

  /** Cells are changed in place, so a selection survives a refresh. */
  fill(rows, isBad = () => false) {
    const nodes = rows.map((cells, i) => {
      const row = this.#rows.rows[i] ?? el("tr", {}, ...cells.map(() => el("td")));
      cells.forEach((cell, j) => setText(row.cells[j], String(cell ?? "–")));
      row.className = isBad(cells) ? "bad" : "";
      return row;
    });
    setChildren(this.#rows, nodes);
    setText(this.note, rows.length ? "" : "none");
    setChildren(this.body, rows.length ? [this.#table] : []);
    this.body.hidden = !rows.length;
  }

  /** Rows of a name and a value, of which the key filter may hide some. */
  fillFiltered(rows, isBad) {
    const passes = keyFilter(view.get("filter") ?? "");
    const shown = rows.filter(([name]) => passes(name));
    this.fill(shown, isBad);
    if (shown.length < rows.length)
      setText(this.note, `${whole(shown.length)} of ${whole(rows.length)} match the filter`);
  }
}

/** All of them, since a rank also stores its batches at a jump that is too small for an alert. */
class KeptCard {
  #note = el("span", { className: "note" });
  #body = el("div", { className: "body kept", tabIndex: 0 });
  #head = el("div", { className: "card-head" }, el("h2", {}, "Kept batches"), this.#note);
  node = el("article", { id: "run-kept", className: "card" }, this.#head, this.#body);
  #figures = new Map();

  fill(run, kept) {
    const inOrder = kept.toSorted((a, b) => a.launch - b.launch || a.step - b.step || a.rank - b.rank);
    const named = inOrder.map((it) => [JSON.stringify([run.id, run.birth, it]), it]);
    this.#figures = new Map(named.map(([name, it]) => [name, this.#figures.get(name) ?? keptFigure(run, it)]));
    setChildren(this.#body, [...this.#figures.values()]);
    setText(this.#note, whole(kept.length));
    this.node.hidden = !kept.length;
  }
}

class RunTab {
  #choice = el("div", { id: "run-choice", className: "options" });
  #about = new FactsCard("run-about", "About", []);
  #summary = new FactsCard("run-summary", "Summary", ["Key", "Value"]);
  #config = new FactsCard("config", "Config", ["Name", "Value"]);
  #launches = new FactsCard("launches", "Launches", [
    "Launch",
    "Status",
    "Started",
    "Ranks",
    "Resumed at",
    "Last step",
  ]);
  #ranks = new FactsCard("run-ranks", "Ranks", ["Launch", "Rank", "Outcome", "Host", "Process", "Last step", "Error"]);
  #counts = new FactsCard("records", "Records", ["Outcome", "Count", "Meaning"]);
  #sinks = new FactsCard("sinks", "Sinks", ["Sink", "Backlog", "Last error"]);
  #kept = new KeptCard();
  #cards = [this.#about, this.#summary, this.#config, this.#kept, this.#launches, this.#ranks, this.#counts, this.#sinks];
  #offered = null;

  constructor() {
    const section = tabs.add({ name: "run", label: "Run", order: 90, draw: () => this.#draw() });
    section.className = "grid";
    section.append(this.#choice, ...this.#cards.map(({ node }) => node));
  }

  #draw() {
    const run = runs.selected.find(({ id }) => id === view.get("about")) ?? runs.selected[0];
    const details = run && source.details(run);
    this.#offer(run);
    for (const { node } of this.#cards) node.hidden = !details;
    if (!details) return;
    const [summary] = source.summaries([run]);
    const figures = Object.entries(summary ?? {}).sort(([a], [b]) => isLayer(a) - isLayer(b) || naturalOrder(a, b));
    this.#about.fill(aboutRows(run, details), ([name]) => name === "Damage");
    this.#summary.fillFiltered(
      figures.map(([key, value]) => [key, figureText(value, 7)]),
      ([, value]) => NOT_FINITE.includes(value),
    );
    if (!summary) setText(this.#summary.note, "loading…");
    this.#config.fillFiltered(Object.entries(run.config));
    this.#kept.fill(run, details.kept);
    try {
      this.#showHealth(details.health);
    } catch {
      this.#showHealth(null); // A damaged run.json must not stop the page.
    }
  }

  /** The tab shows one run, so with several picked there is a choice. */
  #offer(shown) {
    this.#choice.hidden = runs.selected.length < 2;
    if (this.#offered !== (this.#offered = runs.selected)) {
      const button = (run) =>
        el("button", { value: run.id, onclick: () => view.set({ about: run.id }) }, runLabel(run));
      this.#choice.replaceChildren(...runs.selected.map(button));
    }
    for (const button of this.#choice.children) setPressed(button, button.value === shown.id);
  }

  #showHealth(health) {
    if (!health) return [this.#counts, this.#sinks, this.#launches, this.#ranks].forEach((card) => card.fill([]));
    const counts = Object.entries(COUNT_MEANINGS).map(([name, meaning]) => [
      name,
      whole(health.counts[name] ?? 0),
      meaning,
    ]);
    this.#counts.fill(counts, ([name]) => LOSSES.includes(name) && health.counts[name] > 0);
    const sinks = Object.entries(health.sinks).map(([name, sink]) => [
      name,
      plural(sink?.backlog ?? 0, "byte"),
      sink?.error || null,
    ]);
    this.#sinks.fill(sinks, ([, , error]) => error !== null);
    const isBad = (outcome) => outcome === "incomplete" || Object.hasOwn(BAD_OUTCOMES, outcome);
    const launches = health.launches.map((launch) => launchRow(launch, health));
    this.#launches.fill(launches, ([, outcome]) => isBad(outcome));
    this.#ranks.fill(processRows(health), ([, , outcome]) => isBad(outcome));
  }
}
