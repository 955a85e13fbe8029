// The dialog that stands before every run of a batch: its price, and the budget that it must fit in.

import { post } from "./api.js";
import { confirmFirst, field, h } from "./dom.js";
import { bounds, priceSentence } from "./price.js";
import { money } from "./words.js";

export const batchPath = (id) => `batches/${encodeURIComponent(id)}`;
export const counted = (n, noun) => `${n.toLocaleString("en-US")} ${noun}${n === 1 ? "" : "s"}`;

export async function runAfterPrice(id, work, { verb, warning, onstart }) {
  const quote = await post(`${batchPath(id)}/quote`, work);
  const price = bounds(quote);
  const most = quote.spent + (price.high ?? price.low);
  const needed = Math.ceil(most * 100 - 1e-6) / 100;
  const suggested = quote.budget ?? (work.start && price.high ? needed : "");
  const budget = h("input", { type: "number", min: 0, step: "any", required: quote.budget !== null, value: suggested });
  const shortfall = h("p.note", { role: "status" });
  budget.oninput = () => {
    const isShort = budget.value !== "" && Number(budget.value) < most - 1e-9;
    shortfall.textContent = isShort ? `Some rows may stop at this budget. All of them need ${money(needed)}.` : "";
  };
  budget.oninput();
  const hint = `The total over all of its runs. ${money(quote.spent)} is spent so far.`;
  confirmFirst({
    title: `${verb} ${counted(quote.rows, "row")}?`,
    text: priceSentence(price, quote.total === null),
    extra: [warning && h("p.note", warning), field("Budget of the batch in USD", budget, hint), shortfall],
    verb,
    action: async () => {
      await post(`${batchPath(id)}/run`, { ...work, budget: budget.value ? Number(budget.value) : null, quoted: quote.known });
      await onstart();
    },
  });
}
