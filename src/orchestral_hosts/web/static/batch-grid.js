// A batch as a grid of results and open questions, to review by mouse or keyboard.

import { get, post } from "./api.js";
import { batchPath, counted, runAfterPrice } from "./batch-price.js";
import { STATES, stateOfRow, Tile } from "./batch-tile.js";
import { attempt, confirmFirst, field, h, problem, sync } from "./dom.js";
import { money, titled } from "./words.js";

const POLL_AT_WORK_MS = 700;
const POLL_AT_REST_MS = 5000;
const KEYS = { "← ↑ ↓ →": "move", A: "approve", R: "reject", U: "undo", "1–9": "pick", Space: "play", Enter: "view" };

export async function batchPage(id, signal) {
  const review = new Review(id, signal);
  await review.load();
  review.poll();
  return review.element;
}

class Review {
  tiles = new Map();
  filter = "all";
  // Requests go one at a time, so decisions are stored in the order made and no older reply undoes one.
  #queue = Promise.resolve();

  constructor(id, signal) {
    Object.assign(this, { id, signal, path: batchPath(id), header: h("header"), outlet: h("div"), notice: h("div") });
    this.filters = h("div.filters", { role: "group", ariaLabel: "Show" });
    this.buttons = h("div.actions");
    this.grid = h("div.tiles", { onkeydown: (event) => this.#press(event) });
    this.grid.addEventListener("focusin", ({ target }) => this.#makeCurrent(this.#tileOf(target)));
    const onscreen = (entries) => entries.forEach((entry) => entry.isIntersecting && this.#tileOf(entry.target)?.draw());
    this.observer = new IntersectionObserver(onscreen, { rootMargin: "600px" });
    signal.addEventListener("abort", () => this.observer.disconnect());
    const keys = h("p.hint.keys", Object.entries(KEYS).map(([key, does]) => h("span", h("kbd", key), ` ${does}`)));
    const toolbar = h("div.toolbar", this.filters, this.buttons, this.outlet);
    this.element = h("div.stack.batch", this.header, this.notice, toolbar, keys, this.grid);
  }

  #inTurn(request) {
    const reply = this.#queue.then(request);
    this.#queue = reply.catch(() => {});
    return reply;
  }

  // `request` is any whose reply is the batch.
  load(request = () => get(this.path)) {
    return this.#inTurn(async () => {
      this.batch = await request();
      const actions = { decide: this.decide.bind(this), answer: this.answer.bind(this) };
      const before = this.tiles;
      this.tiles = new Map(this.batch.rows.map((row) => [row.key, before.get(row.key) ?? new Tile(this.id, row, actions)]));
      for (const row of this.batch.rows) this.tiles.get(row.key).update(row);
      sync(this.grid, [...this.tiles.keys()], (key) => {
        this.observer.observe(this.tiles.get(key).element);
        return this.tiles.get(key).element;
      });
      this.#draw();
    });
  }

  poll() {
    clearTimeout(this.timer);
    const isAtWork = this.batch.running || this.batch.rows.some((row) => row.jobId && stateOfRow(row) === "waiting");
    const again = async () => {
      if (this.signal.aborted) return;
      if (!document.hidden) await this.load().catch((error) => error.isOffline || this.#report(error));
      this.poll();
    };
    this.timer = setTimeout(again, isAtWork ? POLL_AT_WORK_MS : POLL_AT_REST_MS);
  }

  #report(error) {
    this.outlet.replaceChildren(problem(error));
  }

  #rows(state) {
    return [...this.tiles.values()].map(({ row }) => row).filter((row) => stateOfRow(row) === state);
  }

  #draw() {
    const { name, patternId, spent, budget, running, error } = this.batch;
    const count = Object.fromEntries(Object.keys(STATES).map((state) => [state, this.#rows(state).length]));
    const [size, ended] = [this.tiles.size, this.tiles.size - count.waiting];
    const cost = `Spent ${money(spent)}${budget === null ? "" : ` of ${money(budget)}`}`;
    if (!this.signal.aborted) document.title = `${name} · Orchestral`;
    this.header.replaceChildren(
      h("div.title", h("h1", name), running && h("span.badge.running", "Running")),
      h("p.quiet", `${titled(patternId)} · ${counted(size, "row")} · ${cost}`),
      ...(running ? [h("progress", { max: size, value: ended, ariaLabel: "Rows finished" })] : []),
    );
    sync(this.notice, error ? [error] : [], (message) => problem({ message }));

    const states = Object.keys(STATES).filter((state) => count[state] || state === this.filter);
    sync(this.filters, ["all", ...states], (state) => h("button", { name: state, onclick: () => this.#show(state) }));
    for (const button of this.filters.children) {
      button.textContent = button.name === "all" ? `All ${size}` : `${STATES[button.name][1]} ${count[button.name]}`;
      button.ariaPressed = button.name === this.filter;
    }
    const hadFocus = this.grid.contains(document.activeElement);
    for (const { element, row } of this.tiles.values()) element.hidden = !["all", stateOfRow(row)].includes(this.filter);
    if (!this.current?.element.parentNode || this.current.element.hidden) {
      this.#makeCurrent(this.#shown()[0]);
      if (hadFocus) this.#focus(this.current);
    }

    const offered = running ? ["open", "approved"] : ["open", "waiting", "failed", "rejected", "approved"];
    const actions = offered.filter((state) => count[state]).map((state) => [state, count[state]]);
    sync(this.buttons, running ? [["running"], ...actions] : actions, (each) => this.#action(...each));
  }

  #action(state, n) {
    const stop = () => attempt(this.outlet, () => this.load(() => post(`${this.path}/stop`)));
    if (state === "running") return h("button", { onclick: stop }, "Start no more rows");
    if (state === "approved") return h("a.button.primary", { href: `${this.path}/archive`, download: "" }, `Download ${n} approved`);
    if (state === "open") return h("button", { onclick: () => this.#approveRest() }, `Approve the other ${n}`);
    const [verb, noun] = { rejected: ["Remake", "rejected"], failed: ["Retry", "failed"], waiting: ["Finish", "unfinished"] }[state];
    const onclick = () =>
      attempt(this.outlet, async () => {
        await this.#queue;
        const rows = this.#rows(state);
        const unsure = rows.filter((row) => row.uncertain).length;
        const warning = unsure > 0 && `The provider may have charged for ${counted(unsure, "row")} already, and would charge again.`;
        const work = { remake: rows.map(({ key, jobId }) => ({ key, jobId })) };
        await runAfterPrice(this.id, work, { verb, warning, onstart: () => this.load().then(() => this.poll()) });
      });
    return h("button", { onclick }, `${verb} ${n} ${noun}`);
  }

  #show(state) {
    this.filter = state;
    this.#draw();
  }

  #approveRest() {
    const rows = this.#rows("open");
    const text = "These are the results that you have neither approved nor rejected.";
    confirmFirst({ title: `Approve ${counted(rows.length, "row")}?`, text, verb: "Approve", action: () => this.#store(rows, "approved") });
  }

  decide(tile, decision) {
    const { row } = tile;
    if (row.status !== "done") return;
    this.outlet.replaceChildren();
    if (decision !== "rejected") {
      this.#store([row], decision).catch((error) => this.#report(error));
      return decision ? this.#moveOn(tile) : this.#focus(tile);
    }
    const note = h("input", { value: row.note, maxLength: 2000, autofocus: true });
    const next = this.#after(tile);
    const action = async () => {
      await this.#store([row], decision, note.value);
      note.closest("dialog").addEventListener("close", () => this.#focus(next));
    };
    const text = "The note goes into results.csv. Nothing is remade until you ask.";
    confirmFirst({ title: `Reject ${row.key}?`, text, extra: field("Note", note), verb: "Reject", action });
  }

  #store(rows, decision, note = "") {
    return this.#inTurn(async () => {
      const stored = await post(`${this.path}/decisions`, { rows: rows.map(({ key, jobId }) => ({ key, jobId })), decision, note });
      for (const row of stored) this.tiles.get(row.key)?.update(row);
      this.#draw();
    });
  }

  async answer(tile, question, answer) {
    this.#moveOn(tile);
    await this.load(() => post(`${this.path}/answers`, { askId: question.id, answer }));
    this.poll();
  }

  #shown() {
    return [...this.tiles.values()].filter(({ element }) => !element.hidden);
  }

  #tileOf(element) {
    return this.tiles.get(element.closest(".tile")?.ariaLabel);
  }

  #after(tile) {
    const shown = this.#shown();
    return shown[shown.indexOf(tile) + 1] ?? tile;
  }

  #moveOn(tile) {
    this.#focus(this.#after(tile));
  }

  // The grid is one stop for Tab, and the arrows move inside it.
  #makeCurrent(tile) {
    if (this.current) this.current.element.tabIndex = -1;
    if ((this.current = tile)) tile.element.tabIndex = 0;
  }

  #focus(tile) {
    tile?.draw();
    tile?.element.focus({ preventScroll: true });
    tile?.element.scrollIntoView({ block: "nearest" });
  }

  #press(event) {
    const tile = this.#tileOf(event.target);
    if (!tile || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select, audio, video")) return;
    const shown = this.#shown();
    const columns = getComputedStyle(this.grid).gridTemplateColumns.split(" ").length;
    const place = shown.indexOf(tile);
    const places = { ArrowLeft: place - 1, ArrowRight: place + 1, ArrowUp: place - columns, ArrowDown: place + columns, Home: 0, End: shown.length - 1 };
    const decisions = { a: "approved", r: "rejected", u: null };
    const player = tile.element.querySelector("audio, video");
    const isOnTile = event.target === tile.element;
    if (event.key in places) this.#focus(shown[places[event.key]]);
    else if (event.repeat) return; // a held key would approve results that nobody has seen
    else if (event.key.toLowerCase() in decisions) this.decide(tile, decisions[event.key.toLowerCase()]);
    else if (/^[1-9]$/.test(event.key) && tile.row.questions[0]?.kind === "choice") {
      tile.element.querySelectorAll(".question button")[event.key - 1]?.click();
    } else if (event.key === "Enter" && isOnTile) tile.enlarge();
    else if (event.key === " " && isOnTile && player) player.paused ? player.play() : player.pause();
    else return;
    event.preventDefault();
  }
}
