// One job, live. The server folds its events into a projection; an event only says that it is time to fetch it again.

import { get, jobPath, patterns, post } from "./api.js";
import { confirmFirst, h, problem, sentence, sync } from "./dom.js";
import { thumbnail } from "./media.js";
import { questionCard } from "./questions.js";
import { resultCard } from "./result.js";
import { REFILLS_BLANKS } from "./shipped.js";
import { reusedJobs } from "./start.js";
import { anotherTake, resume, takeRow, takesOf } from "./takes.js";
import { json, messageRow, progressBar, rowsOf, stepRow } from "./timeline.js";
import { gist, hasEnded, moment, stateOf, stepNames, titled, total, withStepNames } from "./words.js";

const RETRY_MS = 1000;
const SHOWN_IN_QUESTION = 12;
const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// `onChange` hears of each new state of the job, and `signal` ends the watching.
export async function jobPage(id, onChange, signal) {
  let job;
  const load = async () => {
    const loaded = await get(jobPath(id));
    const takes = job?.status === loaded.status ? job.takes : await takesOf(loaded);
    const take = takes.find((each) => each.id === id);
    job = { ...loaded, takes, take, declined: take.declined };
  };
  const [offered] = await Promise.all([patterns(), load()]);
  const parts = layout(job);
  const streamed = new Map();
  let source, isFetching, isStale;

  function show() {
    draw(parts, job, refresh, offered);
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
        await load();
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
    takes: h("ol.takes"),
    json: h("div.stack"),
  };
  const title = h("div.title", h("h1", titled(job.patternId)), parts.state, parts.actions);
  parts.page = h(
    "article.stack",
    h("header", title, gist(job.input) && h("p.gist", gist(job.input)), parts.facts),
    reusedJobs.delete(job.id) && h("p.note", "You have asked for this before, so this is that job, and nothing more was paid."),
    parts.notes,
    parts.questions,
    parts.progress,
    parts.result,
    given(job),
    h("section.card.history", h("h2", "Takes"), parts.takes),
    h("section.card.conversation", h("h2", "Messages"), parts.messages),
    h("section.card.timeline", h("h2", "Steps"), parts.steps),
    parts.json,
  );
  return parts;
}

function given({ take, input, handles }) {
  const named = Object.entries(handles).filter(([handle]) => JSON.stringify(input).includes(`"${handle}"`));
  const assets = new Map([...named.map(([, asset]) => asset), ...take.assets].map((asset) => [asset.assetId, asset]));
  const figure = (asset) => h("figure", thumbnail(asset), asset.slot && h("figcaption.hint", titled(asset.slot)));
  const figures = h("div.thumbnails", [...assets.values()].map(figure));
  return assets.size > 0 && h("section.card.stack", { ariaLabel: "Given" }, h("h2", "Given"), figures);
}

function draw(parts, job, refresh, offered) {
  const { projection: view, output, takes } = job;
  const answer = (askId) => async (answer) => {
    parts.answered = askId;
    await post(`${jobPath(job.id)}/answers`, { askId, answer }).then(refresh);
  };
  const isWorking = !hasEnded(job) && !job.waiting.length;
  const lost = (name) => (Array.isArray(output?.[name]) ? output[name].map((note) => `${titled(name)} ${note}`) : []);
  const isNews = (note) => !job.error || !note.includes(sentence(job.error));
  const notes = [...view.notes, job.cancelReason, ...lost("skipped"), ...lost("degraded")].filter(Boolean).filter(isNews);
  const isContinued = takes.some((take) => take.resumedFrom === job.id);
  const rows = rowsOf(job, hasEnded(job) && (job.status === "done" || !isContinued), notes);
  const name = stepNames([...rows.map((row) => row.stepId), ...view.assets.map((asset) => asset.label ?? "")]);
  const made = rows.flatMap(({ assets, stepId }) => assets.map((asset) => ({ ...asset, label: stepId }))).slice(-SHOWN_IN_QUESTION);
  const asking = { handles: job.handles, name, made, refillsBlanks: REFILLS_BLANKS.includes(job.patternId) };
  const latest = takes.at(-1);

  sync(parts.state, [stateOf(job)], ({ kind, name }) => h(`span.badge.${kind}`, name));
  sync(parts.facts, [spending(job)], (spent) => facts(job, spent));
  sync(parts.actions, [[job.status, latest.id]], () =>
    h(
      "div.actions",
      latest.id !== job.id && h("a.button", { href: `#/jobs/${latest.id}` }, "Latest take"),
      !hasEnded(job) && cancelButton(job, refresh),
      job.status === "done" && h("button", { onclick: () => anotherTake(job, job.take) }, "Another take"),
      hasEnded(job) && job.status !== "done" && !isContinued && h("button.primary", { onclick: () => resume(job) }, "Resume"),
    ),
  );
  sync(parts.notes, [job.error, ...notes].filter(Boolean), (each) => (each === job.error ? problem(each) : h("p.note", withStepNames(each, name))));
  sync(parts.questions, job.waiting, (question) => questionCard(question, answer(question.id), asking));
  sync(parts.progress, isWorking ? [[view.fraction, view.message, view.previews.at(-1)]] : [], () => working(view));
  sync(parts.result, job.status === "done" ? [view.assets] : [], () => resultCard(job, job.declined, name, offered));
  const listed = takes.length > 1 ? takes.map((take, place) => [take, place]) : [];
  sync(parts.takes, listed, ([take, place]) => takeRow(take, place, take.id === job.id, name));
  const named = rows.map((row) => ({ ...row, name: name(row.stepId) }));
  sync(parts.steps, named, (step) => stepRow(step, name, (path) => resume(job, path, name)));
  sync(parts.messages, view.messages.map((message, place) => ({ ...message, place })), (each) => messageRow(each, name));
  const values = [["Input", job.input], ["Output", output], ["Ledger", job.spend.entries]];
  sync(parts.json, values.filter(([, value]) => value !== null), ([name, value]) =>
    h("details", h("summary", name), json(value)),
  );
  passFocusOn(parts, job);
}

// The card that was answered is gone, so focus moves to what follows it, unless the user has put it elsewhere.
function passFocusOn(parts, job) {
  if (!parts.answered || job.waiting.some(({ id }) => id === parts.answered)) return;
  const next = parts.questions.firstChild ?? parts.result.firstChild ?? (hasEnded(job) && parts.notes);
  const isFree = [document.body, parts.progress].includes(document.activeElement);
  if (isFree) Object.assign(next || parts.progress, { tabIndex: -1 }).focus();
  if (next || !isFree) parts.answered = null;
}

// This take's own cost, and that of all takes if there are others.
function spending({ id, spend, takes }) {
  const sum = (parts) => {
    const known = parts.reduce((all, part) => all + part.known, 0);
    return total({ known, total: parts.some((part) => part.total === null) ? null : known });
  };
  const own = spend.entries.filter((entry) => entry.rootJobId === id).map(({ cost }) => ({ total: cost, known: cost ?? 0 }));
  return [sum(own), takes.length > 1 && sum([...own, ...takes.filter((take) => take.id !== id)])];
}

function facts({ createdAt, resumedFrom }, [own, all]) {
  const earlier = resumedFrom && [" · ", h("a", { href: `#/jobs/${resumedFrom}` }, "Continues an earlier job")];
  const spent = all ? ["This take ", h("strong", own), " · All takes ", h("strong", all)] : ["Spent ", h("strong", own)];
  return h("p.hint", `Started ${moment(createdAt)} · `, spent, earlier);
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
