// A question as a card. `send` takes the answer.

import { attempt, field, h } from "./dom.js";
import { schemaField } from "./fields.js";
import { canShow, player } from "./media.js";
import { moment, titled } from "./words.js";

export function questionCard({ kind, payload, deadline }, send) {
  const outlet = h("div");
  const answerWith = (read) => (event) => {
    event.preventDefault();
    if (event.detail > 1) return; // the second half of a double click may land on the next question
    attempt(outlet, async () => send(read()));
  };
  const controls = standardControls(kind, payload ?? {}, answerWith) ?? customControls(payload, answerWith);
  const title = String(payload?.title ?? titled(kind));
  return h(
    "section.card.question.stack",
    { ariaLabel: title },
    h("div", h("h2", title), payload?.body && h("p.quiet.prose", String(payload.body))),
    controls,
    deadline && h("p.hint", `Open until ${moment(deadline)}.`),
    outlet,
  );
}

function standardControls(kind, { options, fields }, answerWith) {
  if (kind === "choice" && Array.isArray(options)) return choices(options, answerWith);
  if (kind === "form" && Array.isArray(fields)) return form(fields, answerWith);
  if (kind !== "confirm") return null;
  const button = (style, confirmed, text) => h(style, { onclick: answerWith(() => ({ confirmed })) }, text);
  return h("div.actions", button("button", false, "No"), button("button.primary", true, "Yes"));
}

function choices(options, answerWith) {
  const choose = ({ value }) => ({ onclick: answerWith(() => ({ chosen: value })) });
  const tile = (option) => {
    const shown = player({ assetId: option.value, modality: option.tag, label: option.label });
    if (option.tag !== "image") return h("figure", shown, h("button", choose(option), option.label));
    shown.alt = ""; // the button's text names it
    return h("button.picture", choose(option), shown, h("span", option.label));
  };
  const tiles = options.filter(({ tag }) => canShow(tag)).map(tile);
  const buttons = options.filter(({ tag }) => !canShow(tag)).map((option) => h("button", choose(option), option.label));
  return [h("div.gallery", tiles), h("div.actions.start", buttons)];
}

function form(fields, answerWith) {
  const controls = fields.map(({ type, value }) => {
    if (type === "boolean") return h("input", { type: "checkbox", checked: Boolean(value) });
    return type === "number" ? h("input", { type, step: "any", required: true, value }) : h("textarea", { value });
  });
  const valueOf = (control) =>
    control.type === "checkbox" ? control.checked : control.type === "number" ? Number(control.value) : control.value;
  const read = () => ({ values: Object.fromEntries(fields.map(({ key }, n) => [key, valueOf(controls[n])])) });
  return sending(fields.map(({ label }, n) => field(label, controls[n])), answerWith(read));
}

function customControls(payload, answerWith) {
  const { element, read } = schemaField("answer", {}, true);
  return sending([h("pre", JSON.stringify(payload, null, 2)), element], answerWith(read));
}

function sending(contents, onsubmit) {
  return h("form.stack", { onsubmit }, contents, h("div.actions", h("button.primary", "Send")));
}
