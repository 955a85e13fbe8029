// Pictures and players.

import { assetPath } from "./api.js";
import { h } from "./dom.js";
import { titled } from "./words.js";

export const canShow = (modality) => ["image", "video", "audio"].includes(modality);

export function player({ assetId, modality, label, url }) {
  const [src, name] = [assetPath(assetId), label ?? titled(modality)];
  if (!canShow(modality)) return h("a.file", { href: src, download: "" }, titled(name));
  const onerror = ({ target }) => target.replaceWith(elsewhere(name, url));
  if (modality === "image") return h("img", { loading: "lazy", src, alt: name, onerror });
  return h(modality, { src, controls: true, preload: "metadata", playsInline: true, ariaLabel: name, onerror });
}

// The page loads nothing from other hosts, so media that an adapter left with its provider is only linked to.
function elsewhere(name, url) {
  if (!/^https?:\/\//i.test(url)) return h("span.file.quiet", `${name}: no preview`);
  return h("a.file", { href: url, target: "_blank", rel: "noreferrer" }, `${name}, at the provider`);
}

export function thumbnail(asset) {
  if (asset.modality !== "image") return player(asset);
  return h("a", { href: assetPath(asset.assetId), target: "_blank" }, player(asset));
}

export function downloadable(asset, name = titled(asset.label ?? asset.modality), more = null) {
  const link = h("a.button.small", { href: assetPath(asset.assetId), download: "", ariaLabel: `Download ${name}` }, "Download");
  return h("figure", h("div.frame", thumbnail(asset)), h("figcaption", h("span", name), link, more));
}

// The assets anywhere in a job's output.
export function mediaIn(value) {
  if (typeof value !== "object" || !value) return [];
  const { assetId, modality, label } = value;
  return assetId && modality ? [{ assetId, modality, label }] : Object.values(value).flatMap(mediaIn);
}
