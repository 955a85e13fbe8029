// Prices, as they are shown before money is spent.

import { h } from "./dom.js";
import { money, range, stepNames, titled } from "./words.js";

// The least and the most that a quote comes to. `high` is null if a part has no price.
export function bounds({ total, known, estimate }) {
  return total !== null ? { low: total, high: total } : (estimate ?? { low: known, high: null });
}

export function priceSentence({ low, high }, isEstimate) {
  if (high !== null) return `This would cost ${isEstimate ? "about " : ""}${range(low, high)}.`;
  return `${low ? `This would cost at least ${money(low)}.` : "The price is not known ahead."} A budget caps it.`;
}

// `budget` may be absent, and `spent` counts against it.
export function budgetWarning({ low, high }, budget, spent = 0) {
  const passes = (price) => spent + price > (budget ?? Infinity) + 1e-9;
  const outcome = passes(low) ? "is too low, so the job would" : passes(high) && "may be too low, so the job could";
  return outcome && h("p.note", `The budget of ${money(budget)} ${outcome} stop before it is done.`);
}

export const isReused = ({ lines }) => lines.length === 1 && lines[0].status === "reused" && !lines[0].stepId;

export function quoteOf(quote, budget) {
  const name = stepNames(quote.lines.map((line) => line.stepId ?? ""));
  const row = ({ stepId, patternId, model, reason, cost }) =>
    h(
      "li",
      h("span", stepId ? name(stepId) : titled(patternId), " ", h("span.quiet", [model, reason].filter(Boolean).join(": "))),
      cost !== null && h("span.number", money(cost)),
    );
  const price = isReused(quote)
    ? "You have asked for this before, so that job is shown again, for nothing."
    : priceSentence(bounds(quote), quote.total === null);
  const verdict = h("summary", h("strong", quote.runnable ? price : "This job would fail."));
  const details = h("details", { open: !quote.runnable }, verdict, h("ul", quote.lines.map(row)));
  return h("div.quote", details, quote.runnable && budgetWarning(bounds(quote), budget));
}
