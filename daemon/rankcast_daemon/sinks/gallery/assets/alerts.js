// "What went wrong", above every tab: the alerts in order of cause, each with its evidence and kept batches.

const TONES = { error: "bad", warning: "warn" };
const EVIDENCE = { crash: "Traceback", stall: "Stacks", straggler: "Times and stacks" };
const [KEPT_SHOWN, RANKS_LINKED] = [6, 4];

/** As `in_order` in rankcast_core/runfolder/alerts.py. */
const byCause = (a, b) =>
  a.launch - b.launch || (a.kind === "crash") - (b.kind === "crash") || a.time - b.time || a.id - b.id;

/** A healthy job has these too, as when a loss scaler overflows for a step. */
const isRoutine = ({ level, resolved, kind }) => level === "info" && resolved && kind !== "user";

/** Those of its ranks, or of its step if it names none. The nearest to its step come first. */
function keptFor({ kind, launch, ranks, step }, kept) {
  if (["straggler", "stall"].includes(kind)) return []; // Nothing is stored for these, so a batch had another cause.
  const own = kept.filter((it) => it.launch === launch && (ranks.length ? ranks.includes(it.rank) : it.step === step));
  const distance = (it) => (step === null ? -it.step : Math.abs(it.step - step));
  return own.sort((a, b) => distance(a) - distance(b) || a.rank - b.rank);
}

function keptFigure(run, { key, step, rank, url, picture }) {
  const label = `${key}, step ${whole(step)}, rank ${rank}`;
  const figure = el(
    "figure",
    {},
    el("figcaption", {}, el("a", { href: served ? fileUrl(run, url) : url, download: "", dir: "auto" }, label)),
  );
  if (!picture) return figure;
  const button = el(
    "button",
    { title: "Enlarge" },
    el("img", { src: fileUrl(run, picture), alt: label, loading: "lazy" }),
  );
  button.onclick = () => button.setAttribute("aria-expanded", String(button.getAttribute("aria-expanded") !== "true"));
  figure.prepend(button);
  return figure;
}

const whoIsAtFault = (ranks) => (ranks.length ? namedRanks(ranks) : "no rank singled out");
const toneOf = ({ level, resolved }) => (resolved ? "good" : Object.hasOwn(TONES, level) ? TONES[level] : "");

/** A job can end badly with no alert, as when it is killed together with its daemon. This stands in for one. */
function unexplainedEnding(health, alerts) {
  try {
    const launch = leadingLaunch(health);
    const outcome = outcomeOf(launch, health);
    const explains = (it) => it.launch === launch.number && !it.resolved && ["crash", "stall"].includes(it.kind);
    if (!["failed", "lost"].includes(outcome) || alerts.some(explains)) return [];
    const ended = launch.processes.filter((it) => outcomeOf(it, health) === outcome);
    // run.json lists only some of a large job's ranks, the troubled ones first.
    const mayBeMore = ended.length === launch.processes.length && ended.length < launch.world_size;
    const who = ended.length
      ? namedRanks(ended.map(({ rank }) => rank)) + (mayBeMore ? " and perhaps others" : "")
      : "the job";
    const message = outcome === "lost" ? `${who} ended with no word, as when a job is killed` : `${who} failed`;
    const said = ended.filter((it) => it.traceback ?? it.error);
    const detail = said.map((it) => `rank ${it.rank}, host ${it.host}\n${it.traceback ?? it.error}`).join("\n\n");
    const step = Number.isSafeInteger(launch.last_step) ? launch.last_step : null;
    const common = { id: 0, kind: "crash", level: "error", ranks: [], key: null, resolved: false };
    return [{ ...common, launch: launch.number, time: health.updated, step, message, detail }];
  } catch {
    return []; // It has no launch, or a damaged run.json.
  }
}

/** Where an alert leads: pairs of a label, and a tab with the changes to the view. */
function leadsOf(run, { step, key, ranks }) {
  const leads = [];
  const place = { mark: step, range: null, filter: null, alerts: "shut" };
  const filter = tabs.keys("curves").includes(key) && !key.startsWith("-") ? key : null;
  if (tabs.has("curves") && (step !== null || filter)) {
    leads.push([step === null ? "Curve" : `Curve at step ${whole(step)}`, "curves", { ...place, filter, x: null }]);
  }
  for (const rank of tabs.has("ranks") ? ranks.slice(0, RANKS_LINKED) : []) {
    leads.push([`Rank ${rank}`, "ranks", { ...place, key, rank, of: run.id }]);
  }
  if (tabs.has("media") && step !== null) leads.push(["Pictures", "media", { ...place, mark: null, step }]);
  return leads;
}

/** It is changed in place, so that an unfolded detail stays so while the alert changes. */
class AlertItem {
  #level = el("b");
  #facts = el("span");
  #message = el("p", { className: "message", dir: "auto" });
  #leads = el("div", { className: "leads" });
  #evidence = el("summary");
  #detail = el("pre", { tabIndex: 0 });
  #fold = el("details", {}, this.#evidence, this.#detail);
  #kept = el("div", { className: "kept" });
  #shown = {};
  #top = el("p", { className: "note" }, this.#level, this.#facts);
  node = el("li", {}, el("div", { className: "words" }, this.#top, this.#message, this.#leads, this.#fold), this.#kept);

  show(run, alert, kept, namesLaunch) {
    const { level, resolved, kind, ranks, step, key, launch } = alert;
    this.node.className = resolved ? "resolved" : "";
    this.#level.className = toneOf(alert);
    setText(this.#level, resolved ? `${level}, resolved` : level);
    const facts = [
      kind,
      whoIsAtFault(ranks),
      step !== null && `step ${whole(step)}`,
      key,
      namesLaunch && `launch ${launch}`,
    ];
    setText(this.#facts, [...facts, new Date(alert.time * 1000).toLocaleString()].filter(Boolean).join(" · "));
    setText(this.#message, alert.message);
    // A rank that was killed left no traceback.
    const isNamed = Object.hasOwn(EVIDENCE, kind) && (kind !== "crash" || /Traceback|File "/.test(alert.detail));
    setText(this.#evidence, isNamed ? EVIDENCE[kind] : "Details");
    setText(this.#detail, alert.detail);
    this.#fold.hidden = !alert.detail;
    const leads = leadsOf(run, alert);
    if (this.#isNew("leads", leads)) {
      const button = ([label, tab, changes]) => el("button", { onclick: () => tabs.choose(tab, changes) }, label);
      this.#leads.replaceChildren(...leads.map(button));
    }
    if (!this.#isNew("kept", kept)) return;
    const more = kept.length > KEPT_SHOWN ? [`and ${whole(kept.length - KEPT_SHOWN)} more on the Run tab`] : [];
    this.#kept.replaceChildren(...kept.slice(0, KEPT_SHOWN).map((it) => keptFigure(run, it)), ...more);
  }

  #isNew(part, value) {
    return this.#shown[part] !== (this.#shown[part] = JSON.stringify(value));
  }
}

/** A line about one of several picked runs, which leads to its page. */
function troubleLine(run, trouble) {
  const level = el("b", { className: toneOf(trouble) }, trouble.resolved ? "resolved" : trouble.level);
  const message = el("span", { className: "message", dir: "auto" }, trouble.message);
  return el(
    "li",
    { className: "brief" },
    el("button", { onclick: () => runs.open(run.id) }, runLabel(run), level, message),
  );
}

function troubleOf({ facts: { health, trouble } }) {
  const { word, label } = statusOf(health);
  const isDead = ["Failed", "Lost"].includes(word);
  return isDead && (!trouble || trouble.resolved) ? { level: "error", resolved: false, message: label } : trouble;
}

class AlertList {
  #items = new Map();
  #heading = el("h2");
  #count = el("span", { className: "note" });
  #list = el("ol");
  #briefs = null;

  constructor() {
    const onclick = (event) => {
      event.preventDefault();
      view.set({ alerts: byId("alerts").open && "shut" });
    };
    byId("alerts").append(el("summary", { onclick }, this.#heading, this.#count), this.#list);
  }

  draw() {
    const isShown =
      tabs.current !== "runs" && (runs.selected.length === 1 ? this.#showOne(runs.selected[0]) : this.#showMany());
    Object.assign(byId("alerts"), { hidden: !isShown, open: view.get("alerts") !== "shut" });
  }

  #showOne(run) {
    const details = source.details(run);
    if (!details) return false;
    const alerts = [...details.alerts, ...unexplainedEnding(details.health, details.alerts)].sort(byCause);
    const resolved = alerts.filter((alert) => alert.resolved).length;
    const worst =
      alerts.find((it) => !it.resolved && it.level === "error") ?? alerts.find((it) => !it.resolved && toneOf(it));
    this.#head(alerts.every(({ level }) => level === "info") ? "Alerts" : "What went wrong", worst);
    setText(this.#count, plural(alerts.length, "alert") + (resolved ? `, ${whole(resolved)} resolved` : ""));
    const namesLaunch = details.health?.launches.length > 1 || alerts.some(({ launch }) => launch > 1);
    let kept = details.kept;
    const items = alerts.map((alert) => {
      const name = JSON.stringify([run.id, run.birth, alert.launch, alert.id]);
      const item = this.#items.get(name) ?? new AlertItem();
      const own = keptFor(alert, kept);
      item.show(run, alert, own, namesLaunch);
      // A batch goes with the first alert that it explains.
      kept = kept.filter((it) => !own.some((taken) => taken === it && it.step === alert.step));
      return [name, item];
    });
    [this.#items, this.#briefs] = [new Map(items), null];
    setChildren(
      this.#list,
      items.map(([, { node }]) => node),
    );
    return !alerts.every(isRoutine);
  }

  #showMany() {
    const troubled = runs.selected.map((run) => [run, troubleOf(run)]).filter(([, it]) => it && !it.resolved);
    troubled.sort(([, a], [, b]) => (b.level === "error") - (a.level === "error"));
    const briefs = JSON.stringify(troubled.map(([{ id, name, shade }, trouble]) => [id, name, shade, trouble]));
    if (this.#briefs !== (this.#briefs = briefs))
      this.#list.replaceChildren(...troubled.map((pair) => troubleLine(...pair)));
    this.#head("What went wrong", troubled[0]?.[1]);
    setText(this.#count, `in ${whole(troubled.length)} of ${plural(runs.selected.length, "run")}`);
    return troubled.length > 0;
  }

  #head(title, worst) {
    setText(this.#heading, title);
    byId("alerts").dataset.tone = worst ? toneOf(worst) : "";
  }
}
