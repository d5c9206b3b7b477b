// Ties the parts together: tabs, the key filter, the keyboard, and the viewer's place, which lives in the address.

const TABS = { media: "Media", curves: "Curves", histograms: "Histograms", text: "Text", run: "Run" };

const feed = new Feed(onFeed);
const timeline = new Timeline(draw);
const curves = new CurveSettings(draw);
const zoom = new Zoom();
const summary = new Summary();
const grids = {
  media: new Grid(byId("media"), MediaCard),
  curves: new Grid(byId("curves"), CurveCard),
  histograms: new Grid(byId("histograms"), HistogramCard),
  text: new Grid(byId("text"), TextCard),
};
const tabButtons = {};
/** Null until the viewer picks one or there is something to show. */
let tab = null;
let saving = null;

/** Every word must be in the key; a word that starts with "-" must not. */
function keyFilter(query) {
  const words = query
    .toLowerCase()
    .split(/\s+/)
    .filter((word) => word && word !== "-");
  return (key) =>
    words.every((word) =>
      word[0] === "-" ? !key.toLowerCase().includes(word.slice(1)) : key.toLowerCase().includes(word),
    );
}

/** Decide what is on the page. Run when the data, the tab or the filter changes. */
function arrange() {
  if (!feed.loaded) return;
  const { store } = feed;
  const query = byId("filter").value.trim();
  const passes = keyFilter(query);
  const lists = Object.fromEntries(Object.keys(grids).map((name) => [name, store.list(name, passes)]));
  tab ??= Object.keys(grids).find((name) => lists[name].length) ?? null;
  for (const [name, button] of Object.entries(tabButtons)) {
    button.hidden = name in grids && name !== tab && !store.groups[name].size;
    button.setAttribute("aria-current", String(name === tab));
    if (name in grids) setText(button.lastChild, whole(lists[name].length));
    byId(name).hidden = name !== tab;
  }
  const list = lists[tab] ?? [];
  grids[tab]?.show(list);
  if (tab === "run") summary.showConfig(store.config, passes);
  timeline.cover(tab === "curves" ? [] : list);
  byId("timeline").hidden = !list.length || tab === "curves";
  byId("curve-controls").hidden = !list.length || tab !== "curves";
  byId("empty").hidden = tab === "run" || list.length > 0;
  setText(byId("empty"), query ? `No key here matches “${query}”.` : "Nothing has been logged here yet.");
  draw();
}

/** Show the chosen steps. */
function draw() {
  timeline.draw();
  grids[tab]?.draw();
  zoom.draw();
  // Browsers limit how often the address may change.
  clearTimeout(saving);
  saving = setTimeout(savePlace, 150);
}

function onFeed(changed) {
  if (changed) arrange();
  byId("trouble").hidden = !feed.broken;
  setText(
    byId("trouble"),
    "Some of this gallery's data could not be loaded. Run “rankcast report” on the run folder to rebuild it.",
  );
  try {
    summary.showHealth(feed.health);
  } catch {
    summary.showHealth(null); // A damaged run.json must not stop the pictures.
  }
}

function chooseTab(name) {
  tab = name;
  arrange();
  scrollTo(0, 0);
}

function savePlace() {
  const place = { tab, step: timeline.step, compare: timeline.pinned, filter: byId("filter").value || null };
  const address = new URL(location.href);
  address.hash = new URLSearchParams(Object.entries(place).filter(([, value]) => value !== null));
  if (address.href !== location.href) history.replaceState(null, "", address);
}

function restorePlace() {
  const place = new URLSearchParams(location.hash.slice(1));
  const step = (name) => (/^-?\d+$/.test(place.get(name)) ? Number(place.get(name)) : null);
  tab = Object.hasOwn(TABS, place.get("tab")) ? place.get("tab") : null;
  [timeline.step, timeline.pinned] = [step("step"), step("compare")];
  byId("filter").value = place.get("filter") ?? "";
  arrange();
}

function shortcut({ key, shiftKey, target }) {
  if (target.matches("input[type=search], video, audio")) return null;
  const actions = zoom.isOpen
    ? { "+": () => zoom.change(1), "=": () => zoom.change(1), "-": () => zoom.change(-1), 0: () => zoom.change(0) }
    : { "/": () => byId("filter").focus() };
  if (!byId("timeline").hidden) {
    actions.c = () => timeline.toggleCompare();
    if (!target.matches("button, pre")) actions[" "] = () => timeline.togglePlay();
    // These have their own use for arrow keys.
    if (!target.matches("#pinned, pre, .scroller")) {
      actions.ArrowLeft = () => timeline.move(shiftKey ? -10 : -1);
      actions.ArrowRight = () => timeline.move(shiftKey ? 10 : 1);
      actions.Home = () => timeline.go(0);
      actions.End = () => timeline.go(Infinity);
    }
  }
  return actions[key];
}

function runName() {
  const name = new URL(".", document.baseURI).pathname.split("/").at(-2);
  try {
    return decodeURIComponent(name) || "rankcast";
  } catch {
    return name;
  }
}

for (const [name, label] of Object.entries(TABS)) {
  tabButtons[name] = el(
    "button",
    { hidden: true, onclick: () => chooseTab(name) },
    label,
    el("span", { className: "count" }),
  );
  byId("tabs").append(tabButtons[name]);
}
setText(byId("name"), runName());
document.title = `${runName()} · rankcast`;
byId("status").onclick = () => chooseTab("run");
byId("filter").oninput = arrange;
addEventListener("hashchange", restorePlace);
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
addEventListener("keydown", (event) => {
  const action = !(event.ctrlKey || event.metaKey || event.altKey) && shortcut(event);
  if (!action) return;
  event.preventDefault();
  action();
});
restorePlace();
feed.follow();
