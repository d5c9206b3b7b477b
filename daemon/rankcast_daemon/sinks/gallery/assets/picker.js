// The list of runs beside the tabs, which picks those to show and is the legend of their colours.

const narrowScreen = matchMedia("(max-width: 820px)");

/** Text that is cut in its middle if need be, since long names differ at their ends. */
function bothEnds(text) {
  const letters = [...text];
  const cut = letters.length > 12 && /^[ -~]*$/.test(text) ? -6 : letters.length;
  const parts = [letters.slice(0, cut), letters.slice(cut)].map((part) => el("span", {}, part.join("")));
  return el("span", { className: "ends", title: text }, ...parts);
}

function runTick(id) {
  return el("input", { type: "checkbox", className: "tick", onchange: () => runs.toggle(id) });
}

function showTick(tick, run, picked) {
  tick.checked = picked.has(run);
  tick.setAttribute("aria-label", `Show ${run.name}`);
  tick.style.setProperty("--own", `var(--run-${run.shade})`);
}

/** The one thing about a run that is worth a glance, as a word and its tone. */
function markOf(run) {
  const [{ word, tone }, { trouble }] = [statusOf(run.facts.health), run.facts];
  if (Object.values(BAD_OUTCOMES).includes(word)) return [word.toLowerCase(), "bad"];
  if (trouble && !trouble.resolved) return ["alert", toneOf(trouble)];
  return run.live ? ["live", tone] : ["", ""];
}

class Picker {
  #filter = el("input", {
    id: "picker-filter",
    type: "search",
    placeholder: "Filter runs",
    autocomplete: "off",
    spellcheck: false,
  });
  #count = el("span", { className: "note" });
  #list = el("ul");
  #items = new Map();

  constructor() {
    this.#filter.setAttribute("aria-label", "Filter runs");
    this.#filter.oninput = ({ target }) => view.set({ "runs-filter": target.value || null });
    const all = el(
      "button",
      { className: "plain", title: "Pick the runs in this list", onclick: () => runs.pick(matchingRuns()) },
      "All",
    );
    const none = el("button", { className: "plain", title: "Pick no run", onclick: () => runs.pick([]) }, "None");
    byId("picker").append(
      el("div", {}, this.#filter, el("div", { id: "picker-bar" }, this.#count, all, none), this.#list),
    );
    byId("picker-toggle").onclick = () => view.set({ picker: byId("picker").hidden ? "open" : "shut" });
  }

  draw() {
    const isUseful = tabs.current !== "runs" && runs.all.length > 0;
    const isOpen = view.get("picker") ? view.get("picker") === "open" : !narrowScreen.matches && runs.all.length > 1;
    byId("picker").hidden = !isUseful || !isOpen;
    Object.assign(byId("picker-toggle"), { hidden: !runs.loaded, disabled: !isUseful });
    byId("picker-toggle").setAttribute("aria-expanded", String(isUseful && isOpen));
    setText(byId("picker-toggle").lastChild, `${whole(runs.selected.length)}/${whole(runs.all.length)}`);
    if (byId("picker").hidden) return;
    setValue(this.#filter, view.get("runs-filter"));
    const [matching, picked] = [matchingRuns(), new Set(runs.selected)];
    const hidden = runs.selected.length - matching.filter((run) => picked.has(run)).length;
    setText(this.#count, `${whole(picked.size)} picked${hidden ? `, ${whole(hidden)} not listed` : ""}`);
    this.#items = new Map(matching.map((run) => [run.id, this.#item(run, picked)]));
    setChildren(
      this.#list,
      [...this.#items.values()].map(({ node }) => node),
    );
  }

  #item(run, picked) {
    let item = this.#items.get(run.id);
    if (item?.name !== run.name) {
      const [tick, mark] = [runTick(run.id), el("span")];
      const open = el(
        "button",
        { className: "plain", title: `Open ${run.name} alone`, onclick: () => runs.open(run.id) },
        "›",
      );
      open.setAttribute("aria-label", open.title);
      item = { name: run.name, tick, mark, node: el("li", {}, el("label", {}, tick, bothEnds(run.name), mark), open) };
    }
    const [word, tone] = markOf(run);
    showTick(item.tick, run, picked);
    setText(item.mark, word);
    item.mark.className = `mark ${tone}`;
    return item;
  }
}
