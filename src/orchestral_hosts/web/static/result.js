// What a job made, the main thing first.

import { h } from "./dom.js";
import { downloadable, mediaIn } from "./media.js";
import { startWith } from "./start.js";
import { titled } from "./words.js";

const isMain = ({ label }) => /^(final|winner)/.test(label ?? "");
const written = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

// The words in an output, as pairs of a heading and a text.
function textsOf(output, name) {
  if (typeof output !== "object" || !output) return output === null ? [] : [["", written(output)]];
  const lines = (list, key) => Array.isArray(list) && list.map((each) => (key ? each?.[key] : each)).filter((line) => typeof line === "string").join("\n");
  return [
    ["", output.text ?? output.summary],
    ["Picked", typeof output.picked === "string" && name(output.picked)],
    ["Why this one", output.reason],
    ["Script", lines(output.script) || lines(output.scenes, "narration")],
    ["Shots", lines(output.panels, "visualDesc")],
    ...Object.entries(output.values ?? {}).map(([key, value]) => [titled(key), written(value)]),
  ].filter(([, text]) => text && typeof text === "string");
}

export function resultCard({ output, projection }, isDeclined, name, patterns) {
  const made = projection.assets.length ? projection.assets : mediaIn(output);
  const assets = [...made.filter(isMain), ...made.filter((asset) => !isMain(asset))];
  const texts = textsOf(output, name).map(([heading, text]) => h("div", heading && h("h3", heading), h("p.prose", text)));
  const figure = (asset) => downloadable(asset, name(asset.label ?? asset.modality), useIn(asset, patterns));
  const declined = assets.length ? "Declined. Only these were made before the question." : "Declined, nothing was made.";
  const isBare = !isDeclined && !assets.length && !texts.length;
  return h(
    "section.card.stack",
    { tabIndex: -1, ariaLabel: "Result" },
    h("h2", "Result"),
    isDeclined && h("p.note", declined),
    h("div.gallery.results", assets.slice(0, 1).map(figure)),
    texts,
    h("div.gallery.results.parts", assets.slice(1).map(figure)),
    isBare && h("pre", JSON.stringify(output, null, 2)),
  );
}

// A menu of the patterns that work on media of this kind.
function useIn(asset, patterns) {
  const uses = patterns.flatMap((pattern) => {
    const need = pattern.assetNeeds.find(({ required, modality }) => required && modality === asset.modality);
    return need ? h("button.small", { onclick: () => startWith(pattern, need.slot, asset) }, titled(pattern.id)) : [];
  });
  return uses.length > 0 && h("details.uses", h("summary", "Edit or use in…"), h("div.actions.start", uses));
}
