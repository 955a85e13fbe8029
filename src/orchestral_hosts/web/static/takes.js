// The takes of one request, and the dialogs that order another, each with its price.

import { get, jobPath, post } from "./api.js";
import { confirmFirst, field, h, problem } from "./dom.js";
import { bounds, budgetWarning, priceSentence } from "./price.js";
import { money, range, stateOf, stepNames, total } from "./words.js";

export const takesOf = (job) => get(`${jobPath(job.id)}/takes`);

export function whatChanged({ redo, resumedFrom }, place, name = stepNames([])) {
  if (redo.length) return `Redid ${redo.map(name).join(", ")}`;
  return resumedFrom ? "Resumed" : place ? "Made anew" : "First take";
}

export function takeRow(take, place, isShown, name) {
  const state = stateOf({ ...take, waiting: [] });
  const link = h("a", { href: `#/jobs/${take.id}`, ariaCurrent: isShown ? "page" : null }, `Take ${place + 1}`);
  const badge = h(`span.badge.${state.kind}`, state.name);
  return h("li", link, h("span.quiet", whatChanged(take, place, name)), badge, h("span.number", total(take)));
}

// The dialog opens once it has the price, so that nothing can be ordered without it.
async function offer(price, dialog) {
  try {
    confirmFirst(dialog(await price));
  } catch (error) {
    confirmFirst({ title: "There is no price", text: "", extra: problem(error), verb: "Close", action: async () => {} });
  }
}

const open = (job) => (location.hash = `#/jobs/${job.id}`);

export function resume(job, path, name) {
  const redo = path ? [path] : [];
  const isUncertain = job.spend.entries.some((entry) => entry.status === "uncertain");
  const paid = path ? "This step is paid for again, with those that depend on it." : "Only missing steps are paid for.";
  offer(post(`${jobPath(job.id)}/resume/quote`, { redo }), ({ spent, budget: old, ...price }) => {
    const [budget, warning] = [h("input", { type: "number", min: 0, step: "any" }), h("div", { ariaLive: "polite" })];
    const limit = job.error?.code === "BUDGET_EXCEEDED" ? (job.error.details?.budget ?? old) : old;
    const need = (price) => Math.ceil((spent + price) * 1e4 - 1e-6) / 1e4;
    const enough = need(price.high ?? price.low);
    // A job may lower the server's budget, but not raise it.
    const isServers = limit !== null && limit < (old ?? Infinity);
    const wanted = () => (budget.value ? Number(budget.value) : undefined);
    if (old !== null && old < enough) budget.value = enough;
    budget.oninput = () => warning.replaceChildren(budgetWarning(price, wanted() ?? old, spent) || "");
    const needed = price.high === null ? `at least ${money(enough)}` : range(need(price.low), enough);
    const hint = `${old === null ? "It has none of its own" : `It was ${money(old)}`}. With the ${money(spent)} spent so far, it needs ${needed}.`;
    return {
      title: path ? `Redo ${name(path)}?` : "Resume this job?",
      text: paid + (isUncertain ? " A call that may already have been billed could be ordered again." : ""),
      extra: [
        h("p.quote", h("strong", priceSentence(price, true))),
        field("New budget in USD", budget, hint),
        warning,
        isServers && h("p.note", `It stopped at a limit of ${money(limit)} that is set on the server, and cannot be raised here.`),
      ],
      verb: path ? "Redo" : "Resume",
      action: () => post(`${jobPath(job.id)}/resume`, { redo, budget: wanted() }).then(open),
    };
  });
}

export function anotherTake({ patternId, input }, { assets, budget }) {
  // The server finds again the media that the input names.
  const named = Object.keys(input?.references ?? {});
  const spec = { patternId, input, assets: assets.filter(({ slot }) => !named.includes(slot)), budget, fresh: true };
  offer(post("quote", spec), (quote) => ({
    title: "Make another take?",
    text: "Every step is paid for again. This take is kept.",
    extra: [h("p.quote", h("strong", priceSentence(bounds(quote), quote.total === null))), budgetWarning(bounds(quote), budget)],
    verb: "Make it",
    action: () => post("jobs", spec).then(open),
  }));
}
