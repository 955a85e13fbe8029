// One row of a batch. Its element lasts as long as the row does, so focus and playing media survive an update.

import { get } from "./api.js";
import { batchPath } from "./batch-price.js";
import { h, problem, sync } from "./dom.js";
import { questionCard } from "./questions.js";
import { money, titled } from "./words.js";

const TEXT_SHOWN = 2000;
export const STATES = {
  open: ["running", "To review"],
  asking: ["waiting", "Needs you"],
  approved: ["done", "Approved"],
  rejected: ["error", "Rejected"],
  failed: ["error", "Failed"],
  waiting: ["stopped", "Not finished"],
};

export function stateOfRow({ status, decision, questions }) {
  if (status === "done") return decision ?? "open";
  return status === "error" ? "failed" : questions.length ? "asking" : "waiting";
}

export class Tile {
  #isDrawn = false;

  constructor(batchId, row, actions) {
    Object.assign(this, { batchId, row, actions });
    this.element = h("article.tile", { tabIndex: -1, ariaLabel: row.key });
  }

  update(row) {
    this.row = row;
    this.element.dataset.state = stateOfRow(row);
    if (this.#isDrawn) this.draw();
  }

  // Only tiles near the screen are drawn: a browser limits the number of players, and each would fetch its file.
  draw() {
    const { key, jobId, status, cost, error, files, questions, decision, note, cells } = this.row;
    const parts = [
      ["media", jobId, files, error, questions, status],
      ["caption", key, stateOfRow(this.row), cost, cells, note, files.length],
      ...(status === "done" ? [["buttons"]] : []),
    ];
    sync(this.element, parts, ([part]) => this[part]());
    for (const button of this.element.querySelectorAll("button[name]")) button.ariaPressed = button.name === decision;
    this.#isDrawn = true;
  }

  media() {
    const { files, error, questions, status } = this.row;
    if (questions.length) return this.#question(questions[0]);
    if (error) return h("div.shown", Object.assign(problem({ message: error }), { role: null }));
    const nothing = h("p.quiet", status === "done" ? "Nothing was made." : "No result yet.");
    const shown = h("div.shown", files.length ? this.#file(files[0]) : nothing);
    shown.querySelector("img")?.addEventListener("click", () => this.enlarge());
    return shown;
  }

  caption() {
    const { key, cost, cells, note, files } = this.row;
    const summary = Object.values(cells).filter((cell) => cell && cell !== key).join(" · ").slice(0, 400);
    const [tone, name] = STATES[stateOfRow(this.row)];
    const facts = [cost !== null && money(cost), files.length > 1 && `${files.length} files`, summary].filter(Boolean);
    const title = h("div.row", h("strong", { title: key }, key), h(`span.badge.${tone}`, name));
    return h("div", title, h("p.hint.line", { title: summary }, facts.join(" · ")), note && h("p.remark", note));
  }

  buttons() {
    const button = (name, text) => {
      const onclick = () => this.actions.decide(this, this.row.decision === name ? null : name);
      return h("button", { name, onclick, tabIndex: -1 }, text);
    };
    const view = h("button", { onclick: () => this.enlarge(), tabIndex: -1 }, "View");
    return h("div.verdict", button("approved", "Approve"), button("rejected", "Reject"), view);
  }

  enlarge() {
    const { key, files, cells } = this.row;
    const link = (file) => h("a", { href: this.#address(file), download: file.name }, file.name);
    const dialog = h(
      "dialog.enlarged",
      { ariaLabel: key, onclose: () => dialog.remove() },
      h(
        "div.stack",
        h("div.title", h("h2", key), h("div.actions", h("button", { onclick: () => dialog.close() }, "Close"))),
        files.map((file) => h("figure", this.#file(file), h("figcaption", link(file)))),
        h("dl", Object.entries(cells).map(([column, cell]) => [h("dt.quiet", column), h("dd.prose", cell)])),
      ),
    );
    document.body.append(dialog);
    dialog.showModal();
  }

  #question(question) {
    const card = (media) => questionCard(question, (answer) => this.actions.answer(this, question, answer), media);
    if (question.payload?.options?.every?.((option) => /^sha256-/.test(option?.value))) return card();
    const place = h("div");
    get(`${batchPath(this.batchId)}/question?${new URLSearchParams({ askId: question.id })}`)
      .catch(() => ({}))
      .then((media) => place.append(card({ ...media, name: titled })));
    return place;
  }

  // A new take keeps its file's name, so the job's id tells the browser that the file has changed.
  #address({ name }) {
    return `${batchPath(this.batchId)}/files/${encodeURIComponent(name)}?take=${encodeURIComponent(this.row.jobId)}`;
  }

  #file(file) {
    const src = this.#address(file);
    const onerror = ({ target }) => target.replaceWith(h("p.quiet", `${file.name}: no preview`));
    if (file.modality === "image") return h("img", { src, alt: file.name, decoding: "async", onerror });
    if (file.modality === "video" || file.modality === "audio") {
      return h(file.modality, { src, controls: true, preload: "metadata", playsInline: true, ariaLabel: file.name, onerror });
    }
    if (file.modality !== "text") return h("a", { href: src, download: file.name }, file.name);
    const words = h("p.prose");
    fetch(src)
      .then((response) => (response.ok ? response.text() : Promise.reject()))
      .then((text) => (words.textContent = text.length > TEXT_SHOWN ? `${text.slice(0, TEXT_SHOWN)}…` : text))
      .catch(() => onerror({ target: words }));
    return words;
  }
}
