// Which runs pass what was typed: words that a run must have, and conditions on its settings and summary.

const CONDITION = /^(.+?)(<=|>=|!=|=|<|>)(.*)$/s;
const SIGNS = { "=": [0], "!=": [-1, 1], "<": [-1], "<=": [-1, 0], ">": [1], ">=": [0, 1] };

const ownValue = (object, name) => (object && Object.hasOwn(object, name) ? object[name] : undefined);
const asNumber = (value) => (String(value).trim() === "" ? NaN : Number(value));

/** Numbers by their value, and before any text. Whole numbers are compared exactly, however long. */
function compareValues(a, b) {
  if ([a, b].every((value) => /^-?\d{16,400}$/.test(value))) return Number(BigInt(a) - BigInt(b));
  const [x, y] = [asNumber(a), asNumber(b)];
  if (Number.isNaN(x) && Number.isNaN(y)) return naturalOrder(String(a), String(b));
  return Number.isNaN(x) ? 1 : Number.isNaN(y) ? -1 : (x > y) - (x < y);
}

function meets(value, operator, wanted) {
  if (value === undefined) return operator === "!=";
  // A NaN or a word is neither above nor below a number.
  if (Number.isNaN(asNumber(value)) !== Number.isNaN(asNumber(wanted))) return operator === "!=";
  return SIGNS[operator].includes(Math.sign(compareValues(value, wanted)));
}

function wordsOf(run) {
  const { notes, health, alerts } = run.facts;
  const word = statusOf(health).word;
  return [run.name, run.id, run.group, ...run.tags, notes, word, run.live && "running", alerts && "alerts"]
    .filter(Boolean)
    .join("\n")
    .toLowerCase();
}

/** The runs that pass the view's filter. "-" before a word or a condition turns it round. */
function matchingRuns() {
  let found = runs.all;
  for (const typed of view.get("runs-filter")?.match(/\S+/g) ?? []) {
    const isNegated = typed.length > 1 && typed[0] === "-";
    const term = typed.slice(isNegated);
    const [, name, operator, wanted] = CONDITION.exec(term) ?? [];
    const isSetting = runs.all.some((run) => ownValue(run.config, name) !== undefined);
    const summaries = operator && !isSetting ? source.summaries(found) : [];
    found = found.filter((run, i) => {
      if (operator && !wanted) return true;
      const value = isSetting
        ? ownValue(run.config, name)
        : (ownValue(summaries[i], name) ?? ownValue({ group: run.group }, name));
      // A sweep's runs are often named like "lr=0.1".
      const passes =
        operator && (value ?? null) !== null
          ? meets(value, operator, wanted)
          : wordsOf(run).includes(term.toLowerCase()) || meets(undefined, operator);
      return passes !== isNegated;
    });
  }
  return found;
}
