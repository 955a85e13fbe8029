// The router's routes. Paths are relative, so the app may be mounted anywhere.

import { noteChoices } from "./words.js";

export const jobPath = (id) => `jobs/${encodeURIComponent(id)}`;
export const assetPath = (id) => `assets/${encodeURIComponent(id)}`;

export const get = (path) => request(path);
export const upload = (file) => request("assets", { method: "POST", body: file });
export const post = (path, body = {}) =>
  request(path, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) });

let listing;
export const patterns = () =>
  (listing ??= get("patterns").then((all) => (noteChoices(all), all), (error) => {
    listing = undefined;
    throw error;
  }));

async function request(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw { message: "The server cannot be reached. Try again when it is back.", isOffline: true };
  });
  const body = await response.json().catch(() => null);
  if (response.ok && body) return body;
  throw { message: `The server answered ${response.status}.`, isOffline: response.status >= 500, ...body };
}
