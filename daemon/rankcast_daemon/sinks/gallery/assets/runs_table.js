// The Runs tab: a row for each run, with how it ended, its summary and the settings that differ.

/** Few figures at first, so that the settings are in sight too. */
const [FIGURES_SHOWN, FIGURES_FOUND, SETTINGS_SHOWN, RUNS_AT_FIRST] = [4, 30, 20, 200];

function runLink(id, properties, ...children) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    runs.open(id);
  };
  return el("a", { href: `#${queryOf({ run: id })}`, onclick, ...properties }, ...children);
}

function runCell(shown, className) {
  const { text, title = "", tone = "", wrap, opens } = shown || { text: "–", tone: "blank" };
  const content = opens
    ? runLink(opens, { className: wrap }, text)
    : wrap
      ? el("span", { className: wrap }, text)
      : text;
  return el("td", { className: `${className} ${tone}`, title }, content);
}

/** Remembers `make()` while `inputs` stay the same things. */
function remembered() {
  let [last, value] = [null, null];
  return (inputs, make) => {
    if (last?.length !== inputs.length || inputs.some((input, i) => input !== last[i]))
      [last, value] = [inputs, make()];
    return value;
  };
}

class RunsTable {
  #note = el("span", { className: "note" });
  #search = el("input", {
    id: "runs-columns",
    type: "search",
    placeholder: "Filter columns",
    autocomplete: "off",
    spellcheck: false,
  });
  #compare = el("button", { id: "runs-compare", onclick: () => tabs.choose(null) });
  #all = el("input", { type: "checkbox", className: "tick", title: "Pick all of these runs" });
  #bands = el("tr", { className: "bands" });
  #head = el("tr");
  #body = el("tbody");
  #frame = el(
    "div",
    { id: "runs-frame", className: "card" },
    el("table", {}, el("thead", {}, this.#bands, this.#head), this.#body),
  );
  #bar = el("div", { id: "runs-bar" }, this.#note, this.#search, this.#compare);
  #more = el("button", { id: "runs-more", onclick: () => view.set({ "runs-all": true }) });
  #skipped = el("div", { id: "runs-skipped", className: "card" });
  #rows = new Map();
  #kept = { keys: remembered(), settings: remembered(), head: remembered(), skipped: remembered() };

  constructor() {
    this.#search.setAttribute("aria-label", "Filter columns");
    this.#search.oninput = ({ target }) => view.set({ "runs-columns": target.value || null });
    this.#all.onchange = () => runs.pick(this.#all.checked ? matchingRuns() : []);
    tabs
      .add({ name: "runs", label: "Runs", order: 0, draw: () => this.#draw() })
      .append(this.#bar, this.#frame, this.#more, this.#skipped);
  }

  #draw() {
    const [matching, picked] = [matchingRuns(), new Set(runs.selected)];
    const found = source.summaries(matching);
    const [columns, leftOut] = this.#columns(matching, found);
    const [by, isDescending] = [
      columns.find(({ id }) => id === view.get("runs-sort")),
      view.get("runs-order") === "down",
    ];
    const listed = by ? sortedRuns(matching, by, isDescending) : matching;
    const shown = view.get("runs-all") ? listed : listed.slice(0, RUNS_AT_FIRST);
    this.#drawHead(columns, by, isDescending);
    this.#rows = new Map(shown.map((run) => [run.id, this.#row(run, columns, picked)]));
    setChildren(
      this.#body,
      [...this.#rows.values()].map(({ node }) => node),
    );
    const ticked = matching.filter((run) => picked.has(run)).length;
    Object.assign(this.#all, {
      checked: ticked > 0 && ticked === matching.length,
      indeterminate: ticked > 0 && ticked < matching.length,
    });
    const count =
      matching.length < runs.all.length
        ? `${whole(matching.length)} of ${plural(runs.all.length, "run")} match`
        : plural(matching.length, "run");
    setText(this.#note, leftOut ? `${count} · ${whole(leftOut)} more columns, which the filter finds` : count);
    setValue(this.#search, view.get("runs-columns"));
    setText(
      this.#compare,
      picked.size > 1 ? `Compare ${whole(picked.size)} runs` : picked.size ? "Open 1 run" : "Pick runs to compare",
    );
    setText(this.#more, `Show all ${whole(listed.length)} runs`);
    this.#compare.disabled = !picked.size;
    [this.#more.hidden, this.#frame.hidden, this.#bar.hidden] = [
      shown.length === listed.length,
      !shown.length,
      !runs.all.length,
    ];
    this.#drawSkipped();
  }

  /** The columns to show, and how many more there are. The one that is sorted by is always among them. */
  #columns(matching, found) {
    const summaries = new Map(matching.map((run, i) => [run, found[i]]));
    const passes = keyFilter(view.get("runs-columns") ?? "");
    let leftOut = 0;
    const choose = (names, prefix, most) => {
      const passing = names.filter(passes);
      const sortedBy = names.filter((name) => prefix + name === view.get("runs-sort"));
      const chosen = [...new Set([...passing.slice(0, most), ...sortedBy])];
      leftOut += passing.length - chosen.filter(passes).length;
      return chosen;
    };
    const keys = choose(
      this.#kept.keys(found, () => summaryKeys(found)),
      "summary.",
      view.get("runs-columns") ? FIGURES_FOUND : FIGURES_SHOWN,
    );
    const settings = choose(
      this.#kept.settings(matching, () => differingSettings(matching)),
      "config.",
      SETTINGS_SHOWN,
    );
    // A phone has little room, and the figures matter more than the time and the step.
    const fixed = FIXED_COLUMNS.filter(({ id }, i) => i < 3 || !narrowScreen.matches || id === view.get("runs-sort"));
    const columns = [...fixed, ...keys.map((key) => figureColumn(key, summaries)), ...settings.map(settingColumn)];
    const styled = (column, i) => ({
      ...column,
      className: `${column.kind ?? ""} ${column.band === columns[i - 1]?.band ? "" : "first"}`,
    });
    return [columns.map(styled), leftOut];
  }

  #drawHead(columns, by, isDescending) {
    this.#kept.head(
      columns.map(({ id }) => id),
      () => {
        const heading = ({ id, label, className }) => {
          const sort = () =>
            view.set({
              "runs-sort": id,
              "runs-order": view.get("runs-sort") === id && !view.get("runs-order") && "down",
            });
          const button = el("button", { onclick: sort }, bothEnds(label));
          return el(
            "th",
            { scope: "col", className },
            id === "name" ? el("div", { className: "who" }, this.#all, button) : button,
          );
        };
        const bands = [...new Set(columns.map(({ band }) => band))].filter(Boolean).map((band) => {
          const colSpan = columns.filter((column) => column.band === band).length;
          return el("th", { colSpan, scope: "colgroup", className: "first" }, band);
        });
        this.#bands.replaceChildren(
          el("th"),
          el("th", { colSpan: columns.filter(({ band }) => !band).length - 1 }),
          ...bands,
        );
        this.#bands.hidden = !bands.length;
        this.#head.replaceChildren(...columns.map(heading));
      },
    );
    columns.forEach((column, i) => {
      if (column === by) this.#head.cells[i].setAttribute("aria-sort", isDescending ? "descending" : "ascending");
      else this.#head.cells[i].removeAttribute("aria-sort");
    });
  }

  /** Only cells that have changed are made again, so that a live run's row can be clicked and selected. */
  #row(run, columns, picked) {
    const row = this.#rows.get(run.id) ?? { node: el("tr"), tick: runTick(run.id), cells: [] };
    const under = [run.facts.problem, run.group, ...run.tags.map((tag) => `#${tag}`)].filter(Boolean).join(" · ");
    row.cells = columns.map((column, i) => {
      const shown = i ? column.cell(run) : [run.name, under, run.facts.notes];
      const json = JSON.stringify([shown, column.className]);
      if (row.cells[i]?.json === json) return row.cells[i];
      if (i) return { json, node: runCell(shown, column.className) };
      const note = el(
        "span",
        { className: `note ${run.facts.problem ? "warn" : ""}`, title: run.facts.notes ?? under },
        under,
      );
      const name = el("div", {}, runLink(run.id, {}, bothEnds(run.name)), note);
      return { json, node: el("td", {}, el("div", { className: "who" }, row.tick, name)) };
    });
    setChildren(
      row.node,
      row.cells.map(({ node }) => node),
    );
    showTick(row.tick, run, picked);
    return row;
  }

  #drawSkipped() {
    const { skipped } = source;
    this.#skipped.hidden = !skipped.length;
    this.#kept.skipped(skipped.flat(), () => {
      const lines = skipped.map(([folder, why]) => el("p", {}, el("bdi", {}, folder), `: ${why}`));
      this.#skipped.replaceChildren(
        el("h2", { className: "warn" }, `${plural(skipped.length, "folder")} skipped`),
        ...lines,
      );
    });
  }
}
