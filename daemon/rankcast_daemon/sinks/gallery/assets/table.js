// Cards for tables. All runs and steps of a card share one filter, order and page, which are in the address.

const [PAGE_ROWS, PAGE_CELLS, CELL_CHARACTERS] = [50, 5000, 5000];

class TableView {
  #head = el("tr");
  #body = el("tbody");
  #grid = el("div", { className: "sheet scrolls", tabIndex: 0 }, el("table", {}, el("thead", {}, this.#head), this.#body));
  #count = el("span", { className: "note", role: "status" });
  #earlier = el("button", { className: "small", ariaLabel: "Previous rows" }, "‹");
  #later = el("button", { className: "small", ariaLabel: "Next rows" }, "›");
  node = el("div", { className: "table" }, this.#grid, el("div", { className: "pager" }, this.#count, this.#earlier, this.#later));
  #table = null;
  #columns = [];
  #arranged = null;
  #sorted = [];
  #query = null;
  #rows = [];
  #page = null;

  constructor(card) {
    this.card = card;
  }

  show(point, place) {
    const table = items.table(place.run, place.key, point);
    // The last step's rows keep their room while this one's load, but are not shown under its caption.
    this.#grid.classList.toggle("stale", !table);
    if (!table) return;
    this.#grid.hidden = Boolean(table.error);
    this.#count.className = table.error ? "missing" : "note";
    if (table.error) {
      this.#earlier.hidden = this.#later.hidden = true;
      this.#arranged = null;
      return setText(this.#count, table.error);
    }
    const { query, sort } = this.card;
    if (table !== this.#table) this.#showHead((this.#table = table), point);
    const inputs = [table, sort?.column, sort?.descending];
    if (!sameItems(this.#arranged, inputs)) {
      [this.#arranged, this.#sorted, this.#query] = [inputs, sortedRows(table, sort), null];
      this.#columns.forEach(({ name }, i) => {
        const way = sort && sort.column === name ? (sort.descending ? "descending" : "ascending") : "none";
        this.#head.cells[i].setAttribute("aria-sort", way);
      });
    }
    if (query !== this.#query) [this.#query, this.#rows, this.#page] = [query, this.#sorted.filter(rowFilter(table, query)), null];
    const size = clamp(Math.floor(PAGE_CELLS / this.#columns.length), 5, PAGE_ROWS);
    const page = clamp(this.card.page, 0, Math.ceil(this.#rows.length / size) - 1);
    if (page !== this.#page) this.#showPage((this.#page = page), size, point, place);
  }

  #showHead(table, point) {
    const names = point.ranks > 1 || table.row_ranks.some((rank) => rank > 0) ? [null, ...table.columns] : table.columns;
    const ranks = names.length - table.columns.length;
    this.#columns = names.map((name, i) => {
      const cellAt = name === null ? cellReader(table, null) : (row) => table.rows[row][i - ranks];
      const first = table.rows.findIndex((_, row) => cellAt(row) !== null);
      const isNumber = first >= 0 && cellNumber(cellAt(first)) !== undefined;
      return { name, cellAt, className: name === null ? "number row-rank" : isNumber ? "number" : "" };
    });
    const headings = this.#columns.map(({ name, className }, i) => {
      const heading = this.#head.cells[i] ?? el("th", { scope: "col" }, el("button", { dir: "auto" }));
      const title = name === null ? "The rank that logged the row. Click to sort" : "Sort";
      Object.assign(heading.firstChild, { title, onclick: () => this.card.sortBy(name) });
      setText(heading.firstChild, name ?? "rank");
      return Object.assign(heading, { className });
    });
    setChildren(this.#head, headings);
  }

  #showPage(page, size, point, place) {
    const [count, all] = [this.#rows.length, this.#table.rows.length];
    const shown = this.#rows.slice(page * size, (page + 1) * size);
    const cells = (row) => this.#columns.map((column) => this.#cell(row, column, point, place));
    this.#body.replaceChildren(...shown.map((row) => el("tr", {}, ...cells(row))));
    const range = count > size ? `${whole(page * size + 1)}–${whole(page * size + shown.length)} of ` : "";
    setText(this.#count, range + (count < all ? `${plural(count, "matching row")}, of ${whole(all)}` : plural(all, "row")));
    for (const [button, to] of [[this.#earlier, page - 1], [this.#later, page + 1]]) {
      Object.assign(button, { hidden: count <= size, disabled: to < 0 || to * size >= count });
      button.onclick = () => {
        this.card.turnTo(to);
        this.#grid.scrollTop = 0;
      };
    }
  }

  #cell(row, { name, cellAt, className }, point, { run, key, index }) {
    const cell = cellAt(row);
    if (cell === null) return el("td", { className: `${className} none`, title: "None" }, "–");
    if (cell.picture) {
      const image = el("img", { src: itemUrl(run, cell.picture, point.value.stamp), alt: `${name}, row ${row + 1}`, loading: "lazy" });
      const onclick = () => zoom.open(key, run, { "zoom-item": index, "zoom-cell": `${row}:${name}` });
      const button = el("button", { className: "cell-picture", title: "Zoom", onclick }, image);
      image.onload = () => sharpen(image);
      image.onerror = () => button.replaceWith(el("span", { className: "warn", title: fileName(cell.picture) }, "missing picture"));
      return el("td", {}, button);
    }
    const text = cellText(cell);
    if (typeof cell === "number" && !Number.isInteger(cell)) return el("td", { className, title: text }, short(cell, 6));
    if (cell.number) return el("td", { className: /\d/.test(text) ? className : `${className} bad` }, text);
    const more = text.length - CELL_CHARACTERS;
    const rest = more > 0 ? [el("i", { className: "note" }, ` … and ${plural(more, "more character")}`)] : [];
    const form = text.length > 40 ? "long" : "brief";
    return el("td", { className }, el("div", { className: form, dir: "auto" }, text.slice(0, CELL_CHARACTERS), ...rest));
  }
}

class LoggedTableCard extends SteppedCard {
  #filter = el("input", {
    type: "search",
    className: "row-filter",
    placeholder: "Filter rows: cat  loss>2  rank=1",
    title: "Words to find, -word to leave out, or a column with = != < <= > >= and a value. Quote names with spaces.",
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: false,
  });

  constructor(key) {
    super(key);
    this.#filter.setAttribute("aria-label", `Filter the rows of ${key}`);
    this.#filter.oninput = () => this.#set({ filter: this.#filter.value || null, page: null });
    this.note.after(this.#filter);
  }

  get query() {
    return this.#get("filter") ?? "";
  }

  get page() {
    return Math.floor(view.number(`table-page.${this.key}`) ?? 1) - 1;
  }

  /** In the address it is "up:column" or "down:column", and for the ranks just "up" or "down". */
  get sort() {
    const [, way, column = null] = /^(up|down)(?::(.*))?$/s.exec(this.#get("sort")) ?? [];
    return way ? { column, descending: way === "down" } : null;
  }

  /** Ascending, then descending, then as logged. */
  sortBy(column) {
    const { sort } = this;
    const way = sort?.column !== column ? "up" : sort.descending ? null : "down";
    this.#set({ sort: way && (column === null ? way : `${way}:${column}`), page: null });
  }

  turnTo(page) {
    this.#set({ page: page ? page + 1 : null });
  }

  draw(group) {
    if (this.#filter.value !== this.query) this.#filter.value = this.query;
    super.draw(group);
  }

  slot() {
    const table = new TableView(this);
    return { node: table.node, show: (point, place) => table.show(point, place) };
  }

  #get(name) {
    return view.get(`table-${name}.${this.key}`);
  }

  #set(changes) {
    view.set(Object.fromEntries(Object.entries(changes).map(([name, value]) => [`table-${name}.${this.key}`, value])));
  }
}
