// The Run tab (health, launches, sinks, config) and the status in the header.

const QUIET_MINUTES = 2;
const COUNT_MEANINGS = {
  accepted: "Log calls that were taken",
  dropped: "Lost because the ring and the overflow were both full",
  rejected: "Refused as bad data",
  late: "Arrived after their point was written",
  failed: "Could not be rendered",
};
const LOSSES = ["dropped", "rejected", "failed"];

/** [0, 1, 2, 5] as "0–2, 5". */
function spans(numbers) {
  const runs = [];
  for (const number of [...numbers].sort((a, b) => a - b)) {
    if (runs.at(-1)?.[1] === number - 1) runs.at(-1)[1] = number;
    else runs.push([number, number]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}–${last}`)).join(", ");
}

function statusOf(health) {
  const launch = health?.launches.at(-1);
  if (!launch) return { label: health ? "Waiting" : "No status", tone: "" };
  // A daemon that was killed leaves its launch "running", and looks the same as one that has nothing to write.
  const minutes = Math.floor((Date.now() / 1000 - health.updated) / 60);
  const quiet = `Quiet for ${minutes < 120 ? `${minutes} min` : `${whole(Math.floor(minutes / 60))} h`}`;
  let [label, tone] = ["Incomplete", "warn"];
  if (launch.status === "closed") [label, tone] = ["Finished", ""];
  else if (launch.status === "running") [label, tone] = minutes >= QUIET_MINUTES ? [quiet, "warn"] : ["Live", "good"];
  const failing = Object.values(health.sinks).filter((sink) => sink?.error).length;
  const problems = LOSSES.filter((name) => health.counts[name]).map((name) => `${whole(health.counts[name])} ${name}`);
  if (failing) problems.push(plural(failing, "sink error"));
  return { label: [label, ...problems].join(" · "), tone: problems.length ? "bad" : tone };
}

function flatten(entries, prefix = "") {
  return [...entries].flatMap(([name, value]) => {
    const nested = value instanceof Object && !Array.isArray(value) && Object.keys(value).length;
    if (nested) return flatten(Object.entries(value), `${prefix}${name}.`);
    return [[prefix + name, typeof value === "string" ? value : JSON.stringify(value)]];
  });
}

function launchRow(launch) {
  const ranks = Array.isArray(launch.ranks) ? launch.ranks : [];
  const optional = (step) => (typeof step === "number" ? whole(step) : "–");
  return [
    launch.number,
    launch.status,
    typeof launch.started === "number" ? new Date(launch.started * 1000).toLocaleString() : launch.started,
    `${ranks.length} of ${launch.world_size}${ranks.length && ranks.length < launch.world_size ? ` (${spans(ranks)})` : ""}`,
    // A launch that only evaluates resumes past every step.
    optional(Number.isSafeInteger(launch.resume_step) ? launch.resume_step : null),
    optional(launch.last_step),
  ];
}

class TableCard extends Card {
  #rows = el("tbody");

  constructor(title, headings) {
    super(title);
    this.node.id = title.toLowerCase();
    this.body.tabIndex = 0;
    const head = el("tr", {}, ...headings.map((heading) => el("th", { scope: "col" }, heading)));
    this.body.append(el("table", {}, el("thead", {}, head), this.#rows));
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
    this.body.hidden = !rows.length;
  }
}

class Summary {
  #counts = new TableCard("Records", ["Outcome", "Count", "Meaning"]);
  #sinks = new TableCard("Sinks", ["Sink", "Backlog", "Last error"]);
  #launches = new TableCard("Launches", ["Launch", "Status", "Started", "Ranks", "Resumed at", "Last step"]);
  #config = new TableCard("Config", ["Name", "Value"]);

  constructor() {
    byId("run").append(...[this.#counts, this.#sinks, this.#launches, this.#config].map((card) => card.node));
  }

  showHealth(health) {
    const { label, tone } = statusOf(health);
    setText(byId("status"), label);
    byId("status").className = `pill ${tone}`;
    if (!health) return;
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
    this.#launches.fill(health.launches.map(launchRow), ([, status]) => status === "incomplete");
  }

  showConfig(config, passes) {
    this.#config.fill(flatten(config).filter(([name]) => passes(name)));
  }
}
