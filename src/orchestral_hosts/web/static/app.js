// The list of jobs, and which page the address names: #/new, #/new/PATTERN, #/jobs or #/jobs/ID.

import { get, patterns } from "./api.js";
import { batchesPage } from "./batches.js";
import { h, problem, sync } from "./dom.js";
import { jobPage } from "./job.js";
import { startPage } from "./start.js";
import { takesOf, whatChanged } from "./takes.js";
import { gist, hasEnded, moment, stateOf, titled } from "./words.js";

const LIST_EVERY_MS = 3000;
const PAGE = 30;
const [main, list, older] = ["main", "#jobs", "#older"].map((selector) => document.querySelector(selector));
let jobs = [];
let pages = 1;
let leaving = new AbortController();

async function loadJobs() {
  const notice = document.querySelector("#offline");
  try {
    const loaded = [];
    let cursor = "";
    for (let n = 0; n < pages && cursor !== null; n++) {
      const page = await get(`jobs?${new URLSearchParams({ limit: PAGE, cursor, latest: true })}`);
      loaded.push(...page.jobs);
      cursor = page.nextCursor;
    }
    await patterns(); // `gist` needs their schemas
    [jobs, older.hidden, notice.textContent] = [loaded, cursor === null, ""];
    drawJobs();
    for (const job of loaded) await noteTakes(job);
  } catch (error) {
    notice.textContent = error.isOffline ? "The server cannot be reached. Trying again…" : error.message;
  }
}

// A row says which take it is, and whether it was declined. Neither changes once the job has ended.
const takeNotes = new Map();

async function noteTakes(job) {
  if (takeNotes.has(job.id + job.status)) return;
  const takes = await takesOf(job);
  const place = takes.findIndex((take) => take.id === job.id);
  const note = place > 0 && ` · Take ${place + 1} · ${whatChanged(takes[place], place)}`;
  takeNotes.set(job.id + job.status, { note, declined: takes[place].declined });
  drawJobs();
}

function drawJobs() {
  // The server leaves out jobs that were continued. Earlier takes go too, unless they are still at work.
  const newest = new Map(jobs.toReversed().map((job) => [job.idempotencyKey, job]));
  const rows = jobs.filter((job) => newest.get(job.idempotencyKey) === job || !hasEnded(job)).map((job) => {
    const { note, declined } = takeNotes.get(job.id + job.status) ?? {};
    return [job.id, job.patternId, moment(job.createdAt) + (note || ""), gist(job.input), stateOf({ declined, ...job })];
  });
  sync(list, rows, ([id, patternId, facts, summary, { kind, name }]) => {
    const top = h("span.row", h("strong", titled(patternId)), h(`span.badge.${kind}`, name));
    return h("li", h("a", { href: `#/jobs/${id}` }, top, h("span.line", summary), h("span.hint", facts)));
  });
  for (const link of list.querySelectorAll("a")) link.ariaCurrent = link.hash === location.hash ? "page" : null;
  document.querySelector("#no-jobs").hidden = jobs.length > 0;
}

function noteChange(changed) {
  const isListed = jobs.some((job) => job.id === changed.id);
  jobs = isListed ? jobs.map((job) => (job.id === changed.id ? changed : job)) : jobs;
  document.title = `${stateOf(changed).name} · ${titled(changed.patternId)} · Orchestral`;
  document.querySelector("#offline").textContent = "";
  drawJobs();
}

async function route(event) {
  leaving.abort();
  const { signal } = (leaving = new AbortController());
  const [, section, id] = location.hash.split("/");
  document.title = "Orchestral";
  document.body.classList.toggle("listing", section === "jobs" && !id);
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  loadJobs();
  const other = () => (section === "batches" ? batchesPage(id, signal) : startPage(id));
  const page = await (section === "jobs" && id ? jobPage(id, noteChange, signal) : other()).catch(problem);
  if (signal.aborted) return;
  main.replaceChildren(page);
  if (event) {
    main.focus({ preventScroll: true });
    scrollTo(0, 0);
  }
}

older.onclick = () => {
  pages += 1;
  loadJobs();
};
addEventListener("hashchange", route);
setInterval(() => document.hidden || loadJobs(), LIST_EVERY_MS);
route();
