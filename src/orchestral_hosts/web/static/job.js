// One job, live. The server folds its events into a projection; an event only says that it is time to fetch it again.

import { get, jobPath, post } from "./api.js";
import { confirmFirst, field, h, problem, sync } from "./dom.js";
import { downloadable, thumbnail } from "./media.js";
import { questionCard } from "./questions.js";
import { json, messageRow, progressBar, rowsOf, stepRow } from "./timeline.js";
import { gist, hasEnded, moment, stateOf, titled, total } from "./words.js";

const RETRY_MS = 1000;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// `onChange` hears of each new state of the job, and `signal` ends the watching.
export async function jobPage(id, onChange, signal) {
  let job = await get(jobPath(id));
  const parts = layout(job);
  const streamed = new Map();
  let source, isFetching, isStale;

  function show() {
    draw(parts, job, refresh);
    for (const path of streamed.keys()) showStream(path);
    onChange(job);
    listen();
  }

  function showStream(path) {
    const row = path ? parts.steps.querySelector(`[data-path="${CSS.escape(path)}"]`) : parts.progress;
    const outlet = row?.querySelector(".stream");
    if (outlet) outlet.textContent = streamed.get(path);
  }

  // A browser allows a host few connections, so a hidden tab gives up its own.
  function listen() {
    if (signal.aborted || document.hidden || hasEnded(job)) return hangUp();
    if (source) return;
    source = new EventSource(`${jobPath(id)}/events?after=${job.projection.seq}`);
    source.onmessage = ({ data }) => {
      const { type, path = "", text } = JSON.parse(data);
      if (type !== "job:delta") {
        if (type !== "job:step-progress") streamed.delete(path);
        return refresh();
      }
      streamed.set(path, ((streamed.get(path) ?? "") + text).slice(-2000));
      showStream(path);
    };
    source.onerror = () => {
      hangUp();
      setTimeout(refresh, RETRY_MS);
    };
  }

  function hangUp() {
    source?.close();
    source = null;
  }

  // One request at a time, and the rest between them grows with the job.
  async function refresh() {
    isStale = true;
    if (isFetching) return;
    isFetching = true;
    while (isStale && !signal.aborted) {
      const began = performance.now();
      isStale = false;
      try {
        job = await get(jobPath(id));
        if (!signal.aborted) show();
        await pause(100 + performance.now() - began);
      } catch (error) {
        isStale = error.isOffline;
        if (!isStale) parts.page.replaceChildren(problem(error));
        await pause(RETRY_MS);
      }
    }
    isFetching = false;
  }

  signal.addEventListener("abort", hangUp);
  document.addEventListener("visibilitychange", () => (document.hidden ? hangUp() : refresh()), { signal });
  show();
  return parts.page;
}

function layout(job) {
  const parts = {
    state: h("div", { role: "status" }),
    facts: h("div"),
    actions: h("div.actions"),
    notes: h("div.stack"),
    questions: h("div.stack"),
    progress: h("div"),
    result: h("div"),
    steps: h("ol.steps"),
    messages: h("ol.messages"),
    json: h("div.stack"),
  };
  const title = h("div.title", h("h1", titled(job.patternId)), parts.state, parts.actions);
  parts.page = h(
    "article.stack",
    h("header", title, gist(job.input) && h("p.gist", gist(job.input)), parts.facts),
    parts.notes,
    parts.questions,
    parts.progress,
    parts.result,
    h("section.card.conversation", h("h2", "Messages"), parts.messages),
    h("section.card.timeline", h("h2", "Steps"), parts.steps),
    parts.json,
  );
  return parts;
}

function draw(parts, job, refresh) {
  const { projection: view, output } = job;
  const answer = (askId) => (answer) => post(`${jobPath(job.id)}/answers`, { askId, answer }).then(refresh);
  const text = typeof output === "string" ? output : typeof output?.text === "string" && output.text;
  const isWorking = !hasEnded(job) && !job.waiting.length;
  const lost = (name) => (Array.isArray(output?.[name]) ? output[name].map((note) => `${titled(name)} ${note}`) : []);
  const notes = [job.error, ...view.notes, job.cancelReason, ...lost("skipped"), ...lost("degraded")].filter(Boolean);

  sync(parts.state, [stateOf(job)], ({ kind, name }) => h(`span.badge.${kind}`, name));
  sync(parts.facts, [total(job.spend)], (spent) => facts(job, spent));
  sync(parts.actions, job.status === "done" ? [] : [hasEnded(job)], (ended) =>
    ended ? h("button.primary", { onclick: () => resume(job) }, "Resume") : cancelButton(job, refresh),
  );
  sync(parts.notes, notes, (each) => (each === job.error ? problem(each) : h("p.note", each)));
  sync(parts.questions, job.waiting, (question) => questionCard(question, answer(question.id)));
  sync(parts.progress, isWorking ? [[view.fraction, view.message, view.previews.at(-1)]] : [], () => working(view));
  sync(parts.result, view.assets.length || text ? [view.assets] : [], (assets) =>
    h("section.card.stack", h("h2", "Result"), text && h("p.prose", text), h("div.gallery.results", assets.map(downloadable))),
  );
  sync(parts.steps, rowsOf(job, hasEnded(job)), (step) => stepRow(step, (path) => resume(job, path)));
  sync(parts.messages, view.messages.map((message, place) => ({ ...message, place })), messageRow);
  const values = [["Input", job.input], ["Output", output], ["Ledger", job.spend.entries]];
  sync(parts.json, values.filter(([, value]) => value !== null), ([name, value]) =>
    h("details", h("summary", name), json(value)),
  );
}

function facts({ createdAt, resumedFrom }, spent) {
  const earlier = resumedFrom && [" · ", h("a", { href: `#/jobs/${resumedFrom}` }, "Continues an earlier job")];
  return h("p.hint", `Started ${moment(createdAt)} · Spent `, h("strong", spent), earlier);
}

function working(view) {
  const { kind, uri } = view.previews.at(-1) ?? {};
  const preview = uri?.startsWith("sha256-") && h("div.thumbnails", thumbnail({ assetId: uri, modality: kind }));
  return h("section.card.stack", h("h2", view.message ?? "Working"), progressBar(view), h("p.stream"), preview);
}

function cancelButton(job, refresh) {
  const action = () => post(`${jobPath(job.id)}/cancel`).then(refresh);
  const text = "Finished steps are kept, and you can resume it later.";
  return h("button", { onclick: () => confirmFirst({ title: "Cancel this job?", text, verb: "Cancel job", action }) }, "Cancel");
}

function resume(job, path) {
  const budget = h("input", { type: "number", min: 0, step: "any" });
  const isUncertain = job.spend.entries.some((entry) => entry.status === "uncertain");
  const paid = path ? "This step is paid for again, with those that depend on it." : "Only missing steps are paid for.";
  confirmFirst({
    title: path ? `Redo ${path}?` : "Resume this job?",
    text: paid + (isUncertain ? " A call that may already have been billed could be ordered again." : ""),
    extra: field("New budget in USD", budget, `Optional. It counts what is spent so far: ${total(job.spend)}.`),
    verb: path ? "Redo" : "Resume",
    action: async () => {
      const request = { redo: path ? [path] : [], budget: budget.value ? Number(budget.value) : undefined };
      location.hash = `#/jobs/${(await post(`${jobPath(job.id)}/resume`, request)).id}`;
    },
  });
}
