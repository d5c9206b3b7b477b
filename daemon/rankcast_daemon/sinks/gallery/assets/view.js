// The whole view, which lives in the address after "#". Every part reads it when it draws, and keeps no copy.

/** Browsers limit how often the address may change. */
const ADDRESS_MS = 150;

class View {
  #place = new URLSearchParams(location.hash.slice(1));
  #listeners = [];
  #resting = null;

  constructor() {
    addEventListener("popstate", () => this.#restore()); // It also comes when the address is edited.
  }

  get(name) {
    return this.#place.get(name);
  }

  number(name) {
    const text = this.get(name)?.trim();
    return text && Number.isFinite(Number(text)) ? Number(text) : null;
  }

  list(name) {
    return this.#place.getAll(name);
  }

  /** Null, false and an empty list remove a name. With `push`, Back undoes the change. */
  set(changes, { push = false } = {}) {
    const next = this.#with(changes);
    if (push && this.#changed(next).size) {
      this.#write();
      history.pushState({ pushed: Object.keys(changes) }, "", this.#address(next));
    }
    this.#adopt(next);
    queueMicrotask(() => this.#save()); // after the requests that the change led to, since it is slow
  }

  /** Go back if the last push was of one of these names. Otherwise, as after a pasted address, just set them. */
  back(changes) {
    if (!history.state?.pushed?.some((name) => name in changes)) return this.set(changes);
    this.#write(); // Written later, it could land on the entry that the browser is going back to.
    history.back();
  }

  link(changes) {
    return `#${this.#with(changes)}`;
  }

  subscribe(listener) {
    this.#listeners.push(listener);
  }

  #with(changes) {
    const place = new URLSearchParams(this.#place);
    for (const [name, value] of Object.entries(changes)) {
      const values = [value ?? false].flat().flatMap((it) => (it === false ? [] : it === true ? 1 : it));
      if (values.length === 1) place.set(name, values[0]);
      else place.delete(name);
      if (values.length > 1) for (const item of values) place.append(name, item);
    }
    return place;
  }

  #changed(next) {
    const differs = (name) => JSON.stringify(next.getAll(name)) !== JSON.stringify(this.list(name));
    return new Set([...new Set([...next.keys(), ...this.#place.keys()])].filter(differs));
  }

  #adopt(next) {
    const changed = this.#changed(next);
    this.#place = next;
    for (const listener of this.#listeners) listener(changed);
  }

  #restore() {
    const next = new URLSearchParams(location.hash.slice(1));
    if (this.#changed(next).size) this.#adopt(next);
  }

  #address(place) {
    return Object.assign(new URL(location.href), { hash: place }).href;
  }

  #write() {
    const address = this.#address(this.#place);
    if (address === location.href) return false;
    history.replaceState(history.state, "", address);
    return true;
  }

  #save() {
    if (this.#resting !== null || !this.#write()) return;
    this.#resting = setTimeout(() => {
      this.#resting = null;
      this.#save();
    }, ADDRESS_MS);
  }
}

const view = new View();
