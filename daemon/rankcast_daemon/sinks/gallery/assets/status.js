// How a run is doing, in a few words, from its health.

// A live daemon writes the time every five seconds. The second figure is `stale_manifest` in timeouts.py.
const [QUIET_SECONDS, STALE_SECONDS] = [20, 120];
const BAD_OUTCOMES = { failed: "Failed", interrupted: "Interrupted", lost: "Lost" };
const RANK_CHARACTERS = 60;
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

function namedRanks(ranks) {
  const listed = spans(ranks);
  return listed.length > RANK_CHARACTERS
    ? plural(ranks.length, "rank")
    : `rank${ranks.length > 1 ? "s" : ""} ${listed}`;
}

const secondsSince = (health) => Date.now() / 1000 + source.skew - health.updated;

/** A launch that was killed together with its daemon still says "running". The server has seen to that. */
function outcomeOf(entry, health) {
  return !served && entry.outcome === "running" && secondsSince(health) > STALE_SECONDS ? "lost" : entry.outcome;
}

/** The first rank to fail may only have been brought down, so where there is a verdict, that says who it was. */
function causeOf({ processes: [first] = [], alerts = [], world_size: size }) {
  const verdict = size > 1 && alerts.findLast(({ kind, resolved }) => !resolved && ["crash", "stall"].includes(kind));
  const ranks = verdict ? verdict.ranks : first?.error ? [first.rank] : [];
  const error =
    first?.error && (!ranks.length || ranks.includes(first.rank)) && String(first.error).split("\n")[0].slice(0, 60);
  const said = [ranks.length > 0 && namedRanks(ranks), error].filter(Boolean);
  return said.length ? `: ${said.join(", ")}` : "";
}

function describeLaunch(launch, health) {
  const outcome = outcomeOf(launch, health);
  const seconds = Math.floor(secondsSince(health));
  if (Object.hasOwn(BAD_OUTCOMES, outcome)) return [BAD_OUTCOMES[outcome] + causeOf(launch), "bad"];
  if (outcome === "finished") return ["Finished", ""];
  if (outcome === "running") return seconds > QUIET_SECONDS ? [`No word for ${seconds} s`, "warn"] : ["Live", "good"];
  // The first release recorded no outcome, and wrote the time only when something had changed.
  const minutes = Math.floor(seconds / 60);
  const quiet = `Quiet for ${minutes < 120 ? `${minutes} min` : `${whole(Math.floor(minutes / 60))} h`}`;
  if (launch.status === "running") return seconds > STALE_SECONDS ? [quiet, "warn"] : ["Live", "good"];
  return launch.status === "closed" ? ["Closed", ""] : ["Incomplete", "warn"];
}

/** The launch whose state is the run's. A trainer may be running, or have failed, beside an evaluator that finished. */
function leadingLaunch(health) {
  const deciding = health?.launches[health.deciding] ?? health?.launches.at(-1);
  return (deciding?.outcome === "finished" && health.launches.findLast((it) => it.outcome === "running")) || deciding;
}

/** `word` is the outcome alone. */
function statusOf(health) {
  try {
    const launch = leadingLaunch(health);
    const [outcome, tone] = launch ? describeLaunch(launch, health) : [health && !served ? "Waiting" : "No status", ""];
    const failing = Object.values(health?.sinks ?? {}).filter((sink) => sink?.error).length;
    const losses = LOSSES.filter((name) => health?.counts[name]).map((name) => `${whole(health.counts[name])} ${name}`);
    const problems = failing ? [...losses, plural(failing, "sink error")] : losses;
    const label = [outcome, ...problems].join(" · ");
    return { label, word: outcome.split(":")[0], problems, tone: problems.length ? "bad" : tone };
  } catch {
    return statusOf(null); // A damaged run.json must not stop the page.
  }
}
