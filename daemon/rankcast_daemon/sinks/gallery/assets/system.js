// System figures by host: a plot for each figure, with a line for each host, rank or GPU.

const BYTE_UNITS = ["B", "kB", "MB", "GB", "TB", "PB"];

function byteLabel(value, digits) {
  const power = clamp(Math.floor(Math.log10(Math.abs(value)) / 3), 0, BYTE_UNITS.length - 1) || 0;
  return `${short(value / 1000 ** power, Math.min(digits, 5))} ${BYTE_UNITS[power]}`;
}

class FigureCard extends CurveCard {
  constructor(key) {
    super(key);
    if (key.includes("bytes")) this.label = (value, digits) => byteLabel(value, digits) + (key.endsWith("second") ? "/s" : "");
    else if (key.endsWith("percent")) this.label = (value, digits) => `${short(value, Math.min(digits, 4))}%`;
  }

  remarks() {
    const each = this.lines.some(({ gpu }) => gpu !== null) ? "GPU" : this.lines.some(({ rank }) => rank !== null) ? "rank" : "host";
    // Runs may share a host or a GPU, so their lines are more than those.
    const count = (nameOf) => new Set(this.lines.map(nameOf)).size;
    const places = count(({ runId, host, rank, gpu }) => JSON.stringify(each === "rank" ? [runId, rank] : [host, gpu]));
    const whose = runs.selected.length > 1 ? `${plural(count(({ runId }) => runId), "run")}, ` : "";
    const lines = places ? whose + plural(places, each) : "no sample from this host";
    return [[lines], ...super.remarks().filter(([text]) => !text.startsWith("x: "))];
  }

  csvColumns() {
    const whose = ["run", "host", "rank", "gpu"].map((name) => [name, (line) => line[name]]);
    return [...whose, ["figure", () => this.key], ["time", (line, i) => line.time[i]], ["value", (line, i) => line.y[i]]];
  }
}

/** Several runs are told apart by colour. In one run the hosts are, or on one host its ranks and GPUs. */
class SystemTab {
  #host = el("select", { id: "system-host", onchange: ({ target }) => view.set({ host: target.value || null }) });
  #bar = el("div", { className: "plot-bar" }, el("label", {}, el("span", {}, "Host"), this.#host));
  #legend = new Legend();
  #sections = new PlotSections(FigureCard, () => this.#spec);
  #spec = null;

  constructor(section) {
    this.#bar.append(this.#legend.node);
    section.append(this.#bar, this.#sections.node);
  }

  /** Until the tab is shown, those of a glance at each run will do. All of them take a reading of all its events. */
  keys() {
    const glanced = curveKeys.update().figures;
    if (!glanced || (tabs.current !== "system" && view.get("tab") !== "system")) return glanced;
    return [...new Set([...glanced, ...this.#listings().flatMap((it) => it?.figures ?? [])])];
  }

  #listings() {
    return served ? runs.selected.map((run) => runData(run, "curves/hosts")) : [{ hosts: [...diskFigures().hosts] }];
  }

  draw(keys) {
    const hosts = [...new Set(this.#listings().flatMap((it) => it?.hosts ?? []))].sort(naturalOrder);
    const host = hosts.includes(view.get("host")) ? view.get("host") : null;
    const places = new Map(hosts.map((name, i) => [name, i]));
    const [byRun, byHost] = [runs.selected.length > 1, hosts.length > 1 && host === null];
    const dress = (run) => (line) => {
      const names = [byRun && run.name, line.host, line.rank !== null && `rank ${line.rank}`, line.gpu !== null && `GPU ${line.gpu}`];
      const shade = byHost ? (places.get(line.host) ?? 0) : Math.abs(line.gpu ?? line.rank ?? 0);
      const legend = byRun ? run.name : byHost ? line.host : null;
      return { label: names.filter(Boolean).join(" · "), color: byRun ? run.color : paletteColor(shade), legend, runId: run.id };
    };
    this.#spec = { axis: "clock", sources: runs.selected.map((run) => ({ route: "figures", runs: [run], params: { host }, dress: dress(run) })) };
    const all = hosts.length === 1 ? hosts[0] : `All ${plural(hosts.length, "host")}`;
    setOptions(this.#host, [["", all], ...(hosts.length > 1 ? hosts.map((name) => [name, name]) : [])], hosts.length > 1 ? (host ?? "") : "");
    const hostItems = byHost ? hosts.map((label, i) => ({ label, color: paletteColor(i) })) : [];
    this.#legend.draw(byRun ? runs.selected.map(({ name, color }) => ({ label: name, color })) : hostItems);
    this.#bar.hidden = !keys.length;
    this.#sections.draw(keys);
  }
}
