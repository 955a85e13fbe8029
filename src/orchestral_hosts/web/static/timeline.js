// A projection's steps and messages as rows.

import { h, problem, sentence } from "./dom.js";
import { thumbnail } from "./media.js";
import { duration, money, titled } from "./words.js";

const STATUSES = { running: "Running", waiting: "Waiting for you", done: "Done", failed: "Failed", stopped: "Stopped" };

// Steps that run together begin in any order, so a series such as draft-1, draft-2 is kept together and sorted.
function inOrder(steps) {
  const series = Map.groupBy(steps, ({ stepId }) => (stepId.includes("#") ? stepId : stepId.replace(/-\d+(-.*)?$/, "")));
  const byId = (a, b) => a.stepId.localeCompare(b.stepId, "en", { numeric: true });
  return [...series.values()].flatMap((each) => each.sort(byId));
}

// Flat, so that a change deep in the tree redraws one row. A job that is a single call is its own one step.
// An error is shown once: above the steps if it ended the job or is in the `notes`, and else
// at the innermost step that had it.
export function rowsOf(job, canRedo, notes) {
  const rows = [];
  const add = ({ steps, ...step }, depth) => {
    rows.push({ ...step, assets: steps.length ? [] : step.assets, depth, canRedo });
    for (const inner of inOrder(steps)) add(inner, depth + 1);
  };
  const { steps, model, why, cost, startedAt, endedAt } = job.projection;
  for (const step of inOrder(steps)) add(step, 0);
  const told = job.error ? [sentence(job.error), ...notes] : [...notes];
  for (const row of rows.filter((row) => row.error).sort((a, b) => b.depth - a.depth)) {
    const text = sentence(row.error);
    if (told.some((each) => each.includes(text) || text.includes(each))) row.error = null;
    else told.push(text);
  }
  if (why) rows.unshift({ stepId: job.patternId, status: "done", assets: [], model, why, cost, startedAt, endedAt });
  return rows;
}

export function stepRow(step, name, redo) {
  const why = step.why && `why: ${step.why.includes(" ") ? step.why : step.why.replaceAll("-", " ")}`;
  const tokens = step.tokens && `${step.tokens.toLocaleString()} tokens`;
  const facts = [step.model ?? (step.patternId && titled(step.patternId)), why, tokens, step.message].filter(Boolean);
  const took = !step.reused && step.startedAt && step.endedAt && duration(step.endedAt - step.startedAt);
  const cost = step.reused ? "reused" : step.cost !== null ? money(step.cost) : step.why && "cost unknown";
  const onclick = () => redo(step.path);
  const row = h(
    "li.step",
    { "data-path": step.path },
    h(`span.mark.${step.status}`, { role: "img", ariaLabel: STATUSES[step.status], title: STATUSES[step.status] }),
    h("h3", name(step.stepId)),
    h(
      "div.figures",
      took && h("span.number.quiet.took", took),
      cost && h("span.number", cost),
      step.canRedo && h("button.small", { onclick, ariaLabel: `Redo ${name(step.path).toLowerCase()}` }, "Redo"),
    ),
    h("p.hint", facts.join(" · ")),
    step.status === "running" && progressBar(step),
    step.status === "running" && h("p.stream"),
    step.assets.length > 0 && h("div.thumbnails", step.assets.map(thumbnail)),
    step.error && problem(step.error),
  );
  row.style.setProperty("--depth", Math.min(step.depth ?? 0, 5));
  return row;
}

export function messageRow({ kind, path, status, text, tool, input, output, code }, name) {
  const speaker = path && h("p.hint", name(path));
  if (kind === "text") return h("li", speaker, h("p.prose", text));
  const values = [input, output].filter((value) => value !== null).map(json);
  return h("li", speaker, h("details", h("summary", h("code", tool), " ", h("span.hint", code ?? STATUSES[status])), values));
}

export const json = (value) => h("pre", { tabIndex: 0 }, JSON.stringify(value, null, 2));

export function progressBar({ fraction }) {
  return fraction > 0 && h("progress", { value: fraction, ariaLabel: "Progress" });
}
