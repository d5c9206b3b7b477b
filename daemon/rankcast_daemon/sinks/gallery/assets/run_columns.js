// The columns of the Runs tab: which there are, what they show, and how they sort.

let dayAndTime = null;

function startedCell(seconds) {
  dayAndTime ??= new Intl.DateTimeFormat(undefined, {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  });
  return { text: dayAndTime.format(seconds * 1000), title: String(new Date(seconds * 1000)) };
}

/** A column has an `id` for the address, a `value(run)` to sort by, and a `cell(run)` of what is shown. */
const FIXED_COLUMNS = [
  { id: "name", label: "Name", value: (run) => run.name },
  {
    id: "outcome",
    label: "Outcome",
    value: (run) => statusOf(run.facts.health).word,
    cell: (run) => {
      const { word, problems, label, tone } = statusOf(run.facts.health);
      return { text: [word, ...problems].join(" · "), title: label, wrap: `pill ${tone}` };
    },
  },
  {
    id: "alerts",
    label: "Alerts",
    value: (run) => run.facts.alerts || undefined,
    cell: ({ id, facts: { alerts, trouble } }) =>
      trouble && {
        text: whole(alerts) + (trouble.resolved ? " resolved" : ""),
        title: trouble.message,
        wrap: `badge ${toneOf(trouble)}`,
        opens: id,
      },
  },
  {
    id: "started",
    label: "Started",
    value: (run) => run.facts.started || undefined,
    cell: ({ facts: { started } }) => started > 0 && started < 1e12 && startedCell(started),
  },
  {
    id: "step",
    label: "Step",
    kind: "figure",
    value: (run) => leadingLaunch(run.facts.health)?.last_step ?? undefined,
    cell(run) {
      return this.value(run) !== undefined && { text: whole(this.value(run)) };
    },
  },
];

function figureColumn(key, summaries) {
  const value = (run) => ownValue(summaries.get(run), key);
  const cell = (run) => {
    if (!summaries.get(run)) return { text: "…", tone: "blank" };
    const figure = value(run);
    return (
      figure !== undefined && {
        text: figureText(figure, 5),
        title: String(figure),
        tone: NOT_FINITE.includes(figure) ? "bad" : "",
      }
    );
  };
  return { id: `summary.${key}`, label: key, kind: "figure", band: "Summary", value, cell };
}

function settingColumn(name) {
  const value = (run) => ownValue(run.config, name);
  const cell = (run) => value(run) !== undefined && { text: value(run), title: value(run) };
  return { id: `config.${name}`, label: name, kind: "setting", band: "Settings that differ", value, cell };
}

/** The keys that most runs have come first, and among them those that sound like results. */
function summaryKeys(summaries) {
  const counts = new Map();
  for (const summary of summaries) for (const key in summary) counts.set(key, (counts.get(key) ?? 0) + 1);
  const isResult = (key) => /loss|acc|score|(^|[/_.])(val|eval|test)/i.test(key);
  return [...counts.keys()].sort(
    (a, b) =>
      isLayer(a) - isLayer(b) || counts.get(b) - counts.get(a) || isResult(b) - isResult(a) || naturalOrder(a, b),
  );
}

function differingSettings(list) {
  const names = new Set(list.flatMap(({ config }) => Object.keys(config)));
  return [...names]
    .filter((name) => list.some(({ config }) => ownValue(config, name) !== ownValue(list[0].config, name)))
    .sort(naturalOrder);
}

/** Runs with no value, or a NaN, come last either way. */
function sortedRuns(list, column, isDescending) {
  const values = new Map(list.map((run) => [run, column.value(run)]));
  const lacks = (run) => values.get(run) === undefined || values.get(run) === "NaN";
  const order = (a, b) => compareValues(values.get(a), values.get(b)) * (isDescending ? -1 : 1);
  return list.toSorted((a, b) => lacks(a) - lacks(b) || (lacks(a) ? 0 : order(a, b)));
}
