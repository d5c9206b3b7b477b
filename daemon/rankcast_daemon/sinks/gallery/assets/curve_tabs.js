// The tabs of curves, ranks and system figures, and the controls that they share.

/** Past so many curves in a plot, their bands would hide them. */
const MOST_BANDS = 10;

class CurveControls {
  node = byId("curve-controls");

  constructor() {
    byId("x-axis").onchange = ({ target }) => view.set({ x: target.value || null });
    byId("group-by").onchange = ({ target }) => view.set({ group: target.value || null });
    byId("mark").oninput = ({ target }) => view.set({ mark: Number.isInteger(target.valueAsNumber) ? target.valueAsNumber : null });
    byId("smoothing").oninput = ({ target }) => view.set({ smooth: Number((1 - 10 ** -target.valueAsNumber).toFixed(4)) || null });
    byId("log-scale").onclick = () => view.set({ log: !plotView.log });
    byId("bands").onclick = () => view.set({ band: view.get("band") === "0" ? null : 0 });
    byId("all-steps").onclick = () => view.set({ range: null }, { push: true });
  }

  draw(tab) {
    for (const node of this.node.querySelectorAll("[data-tabs]")) node.hidden = !node.dataset.tabs.split(" ").includes(tab);
    byId("smoothing").value = -Math.log10(1 - plotView.smoothing);
    byId("smoothing").setAttribute("aria-valuetext", String(plotView.smoothing));
    setField(byId("mark"), view.number("mark"));
    setPressed(byId("log-scale"), plotView.log);
    setPressed(byId("bands"), view.get("band") !== "0");
    byId("all-steps").disabled = !view.list("range").length;
  }
}

class CurvesTab {
  #legend = new Legend();
  #sections = new PlotSections(CurveCard, (key) => this.#spec(key));
  #groups = null;
  #offered = null;

  constructor(section) {
    section.append(this.#legend.node, this.#sections.node);
  }

  draw(keys) {
    this.#offer();
    this.#groups = served ? this.#grouped(view.get("group")) : null;
    const items = this.#groups?.map(({ name, members, color }) => ({ label: `${name} · ${plural(members.length, "run")}`, color }));
    this.#legend.draw(keys.length ? (items ?? runs.selected.map(({ name, color }) => ({ label: name, color }))) : [], items ? 1 : 2);
    byId("group-by").parentNode.hidden = runs.selected.length < 2 && !this.#groups;
    byId("bands").hidden = !curveKeys.ranked?.length || this.#groups !== null;
    this.#sections.draw(keys);
  }

  /** Any key can be the axis, and any setting that differs can make the groups. */
  #offer() {
    const inputs = [curveKeys.keys, runs.selected, view.get("x"), view.get("group")];
    if (sameItems(this.#offered, inputs)) return;
    this.#offered = inputs;
    const keys = [...(curveKeys.keys ?? [])].sort(naturalOrder).map((key) => [`key:${key}`, key]);
    const usual = curveKeys.hasAxes ? [["", "As defined"], ["step", "Step"]] : [["", "Step"]];
    const chosen = plotView.axis === "step" && !curveKeys.hasAxes ? "" : (plotView.axis ?? "");
    setOptions(byId("x-axis"), [...usual, ["time", "Time"], ...keys], chosen);
    const names = [...new Set(runs.selected.flatMap(({ config }) => Object.keys(config)))].sort(naturalOrder);
    const differing = names.filter((name) => runs.selected.some(({ config }) => config[name] !== runs.selected[0].config[name]));
    const own = runs.selected.some(({ group }) => group) ? [["group", "The runs’ group"]] : [];
    const options = [["", "None"], ...own, ...differing.map((name) => [`config:${name}`, name])];
    setOptions(byId("group-by"), options, view.get("group") ?? "");
  }

  /** `by` is "group", or "config:" and a setting. */
  #grouped(by) {
    if (by !== "group" && !by?.startsWith("config:")) return null;
    const setting = by.slice("config:".length);
    const ofSetting = ({ config }) => (Object.hasOwn(config, setting) ? `${setting} = ${config[setting]}` : `no ${setting}`);
    const groups = [...gather(runs.selected, by === "group" ? (run) => run.group ?? "no group" : ofSetting)];
    const number = ([name]) => Number(name.slice(setting.length + " = ".length));
    groups.sort((a, b) => (by !== "group" && number(a) - number(b)) || naturalOrder(a[0], b[0]));
    return groups.map(([name, members], i) => ({ name, members, color: paletteColor(i) }));
  }

  #spec(key) {
    const having = curveKeys.runsWith(key);
    const hasRanks = curveKeys.runsWith(key, "ranked").length > 0;
    const spec = { axis: plotView.axis ?? curveKeys.axisOf(key), hasRanks };
    if (this.#groups) {
      const sources = this.#groups.map(({ name, members: all, color }) => {
        const members = all.filter((run) => having.includes(run));
        return { route: "mean", runs: members, group: name, dress: () => ({ label: name, color, members }) };
      });
      return { ...spec, sources: sources.filter((source) => source.runs.length) };
    }
    const wantsBand = view.get("band") !== "0";
    const params = { band: wantsBand && having.length <= MOST_BANDS ? 1 : null };
    const sources = having.map((run) => ({ route: "lines", runs: [run], params, dress: () => ({ label: run.name, color: run.color }) }));
    return { ...spec, sources, remarks: hasRanks && wantsBand && !params.band ? [[`no bands past ${MOST_BANDS} runs`]] : [] };
  }
}

const [lineRequests, curveKeys, curveControls] = [new LineRequests(), new CurveKeys(), new CurveControls()];

function addPlotTab(name, label, order, Tab, keys) {
  const draw = (shown) => {
    curveControls.draw(name);
    tab.draw(shown);
  };
  const tab = new Tab(tabs.add({ name, label, order, keys: () => keys(tab), draw, controls: curveControls.node }));
}

addPlotTab("curves", "Curves", 20, CurvesTab, () => curveKeys.update().keys);
addPlotTab("ranks", "Ranks", 30, RanksTab, () => curveKeys.update().ranked);
addPlotTab("system", "System", 40, SystemTab, (tab) => tab.keys());
