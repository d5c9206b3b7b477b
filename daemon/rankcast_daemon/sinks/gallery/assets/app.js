// Starts the page, and ties the header and the keyboard to the view.

const TYPING = "input:not([type=range], [type=checkbox]), select, textarea, video, audio";

/** The header's field filters runs on the Runs tab, and keys on all others. */
const filterName = () => (tabs.current === "runs" ? "runs-filter" : "filter");

function drawHeader() {
  const run = runs.selected.length === 1 && tabs.current !== "runs" ? runs.selected[0] : null;
  const [title, subject] = [run?.name ?? source.title, tabs.current === "runs" ? "runs" : "keys"];
  setText(byId("name"), title);
  byId("name").title = title;
  if (document.title !== `${title} · rankcast`) document.title = `${title} · rankcast`;
  const { label, tone } = statusOf(run?.facts.health);
  setText(byId("status"), label);
  Object.assign(byId("status"), { hidden: !run, className: `pill ${tone}` });
  setValue(byId("filter"), view.get(filterName()));
  byId("filter").placeholder = subject === "runs" ? "Filter runs: failed, lr<0.01" : "Filter keys  ( / )";
  byId("filter").setAttribute("aria-label", `Filter ${subject}`);
  byId("trouble").hidden = !source.trouble;
  setText(byId("trouble"), source.trouble || "");
}

function shortcut(event) {
  if (event.defaultPrevented || event.ctrlKey || event.metaKey || event.altKey || event.target.matches(TYPING)) return;
  if (event.key === " " && event.target.matches("[type=checkbox]")) return;
  return tabs.shortcut(event) ?? (event.key === "/" ? () => byId("filter").focus() : undefined);
}

new RunTab();
if (served) new RunsTable();
for (const part of [new AlertList(), ...(served ? [new Picker()] : [])]) tabs.onDraw(() => part.draw());
tabs.onDraw(drawHeader);
byId("status").onclick = () => tabs.choose("run");
byId("filter").oninput = ({ target }) => view.set({ [filterName()]: target.value || null });
view.subscribe(() => tabs.draw());
addEventListener("resize", () => tabs.draw());
darkTheme.addEventListener("change", () => tabs.draw());
addEventListener("keydown", (event) => {
  const action = shortcut(event);
  if (!action) return;
  event.preventDefault();
  action();
});
source.follow();
