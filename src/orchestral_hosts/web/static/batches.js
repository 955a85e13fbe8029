// Which page of batches the address names: #/batches, #/batches/new or #/batches/ID.

import { get } from "./api.js";
import { batchForm } from "./batch-form.js";
import { batchPage } from "./batch-grid.js";
import { h } from "./dom.js";
import { titled } from "./words.js";

export async function batchesPage(id, signal) {
  if (id && id !== "new") return batchPage(id, signal);
  const { batches, canStart } = await get("batches");
  if (canStart && (id || !batches.length)) return batchForm();
  const entry = ({ id, name, patternId }) =>
    h("li", h("a.card", { href: `#/batches/${id}` }, h("strong", name), h("span.quiet", titled(patternId))));
  const start = canStart && h("div.actions", h("a.button.primary", { href: "#/batches/new" }, "New batch"));
  const none = !batches.length && h("p.quiet", "To review a batch here, run: orchestral review DIR");
  return h("div.stack.narrow", h("div.title", h("h1", "Batches"), start), h("ul.batches", batches.map(entry)), none);
}
