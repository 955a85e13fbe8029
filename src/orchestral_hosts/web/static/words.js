// How values are written on the page.

const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 4 });
const moments = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const STATES = { queued: "Queued", running: "Running", done: "Done", error: "Failed", cancelled: "Cancelled", stale: "Stale" };

export const money = (usd) => dollars.format(usd);
export const range = (low, high) => [...new Set([money(low), money(high)])].join(" to ");
export const moment = (ms) => moments.format(ms);
export const hasEnded = (job) => !["queued", "running"].includes(job.status);

export function total({ total, known }) {
  if (total !== null) return money(total);
  return known ? `${money(known)} or more` : "an unknown sum";
}

export function duration(ms) {
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${Math.round(ms / 3_600_000)} h`;
}

const NAMES = {
  meta_script2video: "Script to video",
  "meta_ugc-testimonial": "UGC testimonial",
  "meta_image-best-of-n": "Best of n pictures",
  "automatic-speech-recognition": "Speech to text",
  agent_orchestrator: "Orchestrator agent",
};

// "meta_product-video" and "aspectRatio" become "Product video" and "Aspect ratio".
export function titled(name) {
  if (Object.hasOwn(NAMES, name)) return NAMES[name];
  const words = name.replace(/^(meta|agent)_/, "").replace(/([a-z])([A-Z])/g, "$1 $2").replace(/[-_]/g, " ").toLowerCase();
  return words.charAt(0).toUpperCase() + words.slice(1);
}

// A function that names a job's steps and labels. People count from 1, so a series that starts at 0 is shifted.
export function stepNames(paths) {
  const NUMBERED = /^(.*?)-(\d+)(?=-|$)/;
  const series = paths.flatMap((path) => path.split("/")).map((id) => NUMBERED.exec(id));
  const fromZero = new Set(series.filter((found) => found?.[2] === "0").map((found) => found[1]));
  const name = (id) =>
    id
      .replace(NUMBERED, (whole, stem, n) => (fromZero.has(stem) ? `${stem}-${Number(n) + 1}` : whole))
      .replace(/^chat#/, "turn#")
      .replace(/#(\d+)$/, (_, n) => `-${Number(n) + 1}`)
      .replace(/-vo$/, "-voice");
  return (path) => path.split("/").map((id) => titled(name(id))).join(" / ");
}

// A pipeline's note on what it left out names the step by its id.
export const withStepNames = (text, name) => text.replace(/^(Skipped|Degraded) ([\w/-]+):/gm, (_, verb, id) => `${verb} ${name(id)}:`);

export function stateOf(job) {
  if (job.declined) return { kind: "cancelled", name: "Declined" };
  return job.waiting.length ? { kind: "waiting", name: "Needs you" } : { kind: job.status, name: STATES[job.status] };
}

const choices = new Set();

// Note the words that these schemas offer, so that `gist` does not take them for the user's.
export function noteChoices(schema) {
  for (const value of [...(Array.isArray(schema?.enum) ? schema.enum : []), schema?.const, schema?.default]) choices.add(value);
  for (const inner of Object.values(schema ?? {})) if (typeof inner === "object") noteChoices(inner);
}

// The user's longest text is most often the prompt. Nested ones count only where there is no other.
export function gist(input) {
  const isWords = (value) => typeof value === "string" && !choices.has(value) && !/^(\$|sha256-|[a-z]+_\d+$|[a-z]+\[\d+\]$)/.test(value);
  const inside = (value) => (typeof value === "object" ? Object.entries(value ?? {}) : []);
  const longest = (values) => values.reduce((best, text) => (text.length > best.length ? text : best), "");
  let level = typeof input === "object" ? inside(input) : [["", input]];
  while (level.length) {
    const own = level.filter(([key, value]) => isWords(value) && !/^(id|pattern|label|system|style|language)$/.test(key));
    if (own.length) return longest(own.map(([, value]) => value)).slice(0, 400);
    level = level.flatMap(([, value]) => inside(value));
  }
  return "";
}
