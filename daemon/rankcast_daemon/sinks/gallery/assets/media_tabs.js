// The four tabs that follow the timeline.

const items = new Items();
const timeline = new Timeline();
const zoom = new Zoom();

/** `pane` is the width, in pixels, that one run at one step should have. It gives a little, so that four fit a laptop. */
function addSteppedTab(name, label, order, CardType, pane) {
  const section = tabs.add({
    name,
    label,
    order,
    controls: byId("timeline"),
    keys: () => items.keys(name),
    shortcut: (event) => zoom.shortcut(event) ?? timeline.shortcut(event),
    leave: () => {
      timeline.pause();
      zoom.hide();
    },
    draw: (keys) => {
      const lanes = keys.map((key) => items.lanes(name, key));
      timeline.cover(lanes.flat());
      timeline.draw();
      const [steps, most] = [timeline.shown.length, lanes.reduce((count, it) => Math.max(count, it.length), 1)];
      section.style.setProperty("--lane", `${0.85 * pane * steps}px`);
      section.style.setProperty("--narrowest", `${Math.max(pane * steps * most + 8 * most, 380)}px`);
      section.classList.toggle("several", most > 1);
      section.classList.toggle("comparing", steps > 1);
      setChildren(section, keys.map((key) => cards.get(key).node));
      cards.draw();
      zoom.draw(name);
    },
  });
  section.classList.add("grid", "stepped");
  const cards = new Cards((key) => new CardType(key), (card) => card.draw(name), 400);
}

addSteppedTab("media", "Media", 10, MediaCard, 270);
addSteppedTab("tables", "Tables", 50, LoggedTableCard, 470);
addSteppedTab("histograms", "Histograms", 60, HistogramCard, 280);
addSteppedTab("text", "Text", 70, TextCard, 310);
