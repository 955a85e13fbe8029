// How values are written on the page.

const dollars = new Intl.NumberFormat("en-US", { style: "currency", currency: "USD", maximumFractionDigits: 4 });
const moments = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
const STATES = { queued: "Queued", running: "Running", done: "Done", error: "Failed", cancelled: "Cancelled", stale: "Stale" };

export const money = (usd) => dollars.format(usd);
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

// "meta_product-video" and "aspectRatio" become "Product video" and "Aspect ratio".
export function titled(name) {
  const words = name.replace(/^meta_/, "").replace(/([a-z])([A-Z])/g, "$1 $2").replace(/[-_]/g, " ").toLowerCase();
  return words.charAt(0).toUpperCase() + words.slice(1);
}

export function stateOf(job) {
  return job.waiting.length ? { kind: "waiting", name: "Needs you" } : { kind: job.status, name: STATES[job.status] };
}

// The longest text in an input is most often its prompt.
export function gist(input) {
  const texts = Object.values(typeof input === "object" ? (input ?? {}) : [input]).filter((v) => typeof v === "string");
  return texts.reduce((longest, text) => (text.length > longest.length ? text : longest), "").slice(0, 400);
}
