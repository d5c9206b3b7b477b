// Sorting and filtering a table's rows. Cells are as tables.py gives them. Nothing here touches the page.

/** A table with its late parts, as `joined` in rankcast_core/runfolder/tables.py. */
function joinTables(parts) {
  if (parts.length === 1 || parts.some(({ error }) => error)) return parts.find(({ error }) => error) ?? parts[0];
  const columns = [...new Set(parts.flatMap((part) => part.columns))];
  const ranked = parts.flatMap((part) => {
    const places = columns.map((name) => part.columns.indexOf(name));
    return part.rows.map((row, i) => [part.row_ranks[i], places.map((at) => row[at] ?? null)]);
  });
  ranked.sort(([a], [b]) => a - b);
  return { columns, rows: ranked.map(([, row]) => row), row_ranks: ranked.map(([rank]) => rank) };
}

/** A cell in full, as text. */
function cellText(cell) {
  if (cell === null) return "";
  return typeof cell === "object" ? (cell.number ?? "") : String(cell);
}

/** A BigInt where a Number would round. Undefined if it is no number. */
function parseNumber(text) {
  if (/^-?\d{16,}$/.test(text)) return BigInt(text);
  return /^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|Infinity)$|^NaN$/i.test(text) ? Number(text) : undefined;
}

const cellNumber = (cell) => (typeof cell === "number" ? cell : cell?.number ? parseNumber(cell.number) : undefined);

/** Null stands for the ranks. Undefined if the table has no such column. */
function cellReader({ columns, rows, row_ranks: ranks }, name) {
  if (name === null) return (row) => ranks[row];
  const at = columns.indexOf(name);
  return at < 0 ? undefined : (row) => rows[row][at];
}

const COMPARISONS = {
  "=": (order) => order === 0,
  "!=": (order) => order !== 0,
  "<": (order) => order < 0,
  "<=": (order) => order <= 0,
  ">": (order) => order > 0,
  ">=": (order) => order >= 0,
};

/** NaN if either is, so that only "!=" holds. It never subtracts, as one may be a BigInt. */
const keyOrder = (a, b) => (a < b ? -1 : a > b ? 1 : a >= b ? 0 : NaN);

function comparison(table, name, sign, wanted) {
  const known = table.columns.find((it) => it === name) ?? table.columns.find((it) => it.toLowerCase() === name.toLowerCase());
  const cellAt = cellReader(table, known ?? (name.toLowerCase() === "rank" ? null : undefined));
  if (!cellAt) return undefined;
  const number = parseNumber(wanted);
  return (row) => {
    const cell = cellAt(row);
    const own = cellNumber(cell);
    if (own !== undefined && number !== undefined && !Number.isNaN(number)) return COMPARISONS[sign](keyOrder(own, number));
    const [text, other] = [cellText(cell).toLowerCase(), wanted.toLowerCase()];
    const isOrdered = typeof cell === "string";
    return COMPARISONS[sign](text === other ? 0 : isOrdered ? keyOrder(textKey(text), textKey(other)) || 1 : NaN);
  };
}

const FILTER_TERM = /(-(?=\S))?(("[^"]*"|[^\s<>=!"]+)\s*(<=|>=|!=|=|<|>)\s*("[^"]*"|\S+)|"[^"]*"|\S+)/g;

/** Every term must hold: a word in any cell, `column>value`, or either after "-" for the opposite. */
function rowFilter(table, query) {
  const bare = (text) => text.replace(/^"(.*)"$/s, "$1");
  const tests = [...query.matchAll(FILTER_TERM)].map(([typed, minus, term, name, sign, value]) => {
    const isNumber = parseNumber(typed) !== undefined;
    const word = (isNumber ? typed : bare(term)).toLowerCase();
    const has = (row) => table.rows[row].some((cell) => cellText(cell).toLowerCase().includes(word));
    const test = (sign && comparison(table, bare(name), sign, bare(value))) || has;
    return minus && !isNumber ? (row) => !test(row) : test;
  });
  return (row) => tests.every((test) => test(row));
}

/** Puts "Cat 9" before "cat 10", as `naturalOrder` does, and sorts a long table many times more quickly. */
const textKey = (text) => text.normalize("NFD").toLowerCase().replace(/\d+/g, (digits) => digits.padStart(20, "0"));

/** The rows' numbers in order. Either way numbers come first, then texts, NaN and empty cells. */
function sortedRows(table, sort) {
  const cellAt = sort && cellReader(table, sort.column);
  if (!cellAt) return [...table.rows.keys()];
  const entries = table.rows.map((_, row) => {
    const key = cellNumber(cellAt(row)) ?? textKey(cellText(cellAt(row)));
    return { row, key, tier: key === "" ? 3 : Number.isNaN(key) ? 2 : typeof key === "string" ? 1 : 0 };
  });
  const way = sort.descending ? -1 : 1;
  return entries.sort((a, b) => a.tier - b.tier || (keyOrder(a.key, b.key) || 0) * way).map(({ row }) => row);
}
