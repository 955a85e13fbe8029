// A question as a card. `send` takes the answer.

import { attempt, field, h } from "./dom.js";
import { schemaField, showProblems } from "./fields.js";
import { canShow, player, thumbnail } from "./media.js";
import { moment, titled, withStepNames } from "./words.js";

// `job` has the media behind `handles`, the `name` of a step, what is `made` so far, and whether it `refillsBlanks`.
export function questionCard({ kind, payload, deadline }, send, job = {}) {
  const outlet = h("div");
  const answerWith = (read) => (event) => {
    event.preventDefault();
    if (event.detail > 1) return; // the second half of a double click may land on the next question
    attempt(outlet, async () => send(read()));
  };
  const controls = standardControls(kind, payload ?? {}, answerWith, job) ?? customControls(payload, answerWith);
  const title = String(payload?.title ?? titled(kind));
  return h(
    "section.card.question.stack",
    { ariaLabel: title, tabIndex: -1 },
    h("div", h("h2", title), payload?.body && h("p.quiet.prose", withStepNames(String(payload.body), job.name ?? titled))),
    !payload?.options?.some?.((option) => canShow(option?.tag)) && h("div.thumbnails", job.made?.map(captioned(job.name))),
    controls,
    deadline && h("p.hint", `Open until ${moment(deadline)}.`),
    outlet,
  );
}

const captioned = (name) => (asset) => h("figure", thumbnail(asset), h("figcaption.hint", name(asset.label)));

function standardControls(kind, { options, fields }, answerWith, job) {
  if (kind === "choice" && Array.isArray(options)) return choices(options, answerWith, job);
  if (kind === "form" && Array.isArray(fields)) return form(fields, answerWith, job);
  if (kind !== "confirm") return null;
  const button = (style, confirmed, text) => h(style, { onclick: answerWith(() => ({ confirmed })) }, text);
  return h("div.actions", button("button", false, "No"), button("button.primary", true, "Yes"));
}

function choices(options, answerWith, { handles = {}, name = titled }) {
  const choose = ({ value }) => ({ onclick: answerWith(() => ({ chosen: value })) });
  const tile = (option) => {
    const label = /^[a-z]+(-[a-z0-9]+)+$/.test(option.label) ? name(option.label) : option.label;
    const shown = player({ assetId: handles[option.value]?.assetId ?? option.value, modality: option.tag, label });
    if (option.tag !== "image") return h("figure", shown, h("button", choose(option), label));
    shown.alt = ""; // the button's text names it
    return h("button.picture", choose(option), shown, h("span", label));
  };
  const tiles = options.filter(({ tag }) => canShow(tag)).map(tile);
  const buttons = options.filter(({ tag }) => !canShow(tag)).map((option) => h("button", choose(option), option.label));
  return [h("div.gallery", tiles), h("div.actions.start", buttons)];
}

function form(fields, answerWith, { refillsBlanks }) {
  const controls = fields.map(({ type, value }) => {
    if (type === "boolean") return h("input", { type: "checkbox", checked: Boolean(value) });
    return type === "number" ? h("input", { type, step: "any", required: true, value }) : h("textarea", { value });
  });
  const valueOf = (control) =>
    control.type === "checkbox" ? control.checked : control.type === "number" ? Number(control.value) : control.value;
  const shown = fields.map(({ key, label }, n) => ({ name: key, element: field(label, controls[n]) }));
  const read = () => {
    const blanks = refillsBlanks ? fields.filter((_, n) => controls[n].type === "textarea" && !controls[n].value.trim()) : [];
    const issues = blanks.map(({ key, value }) => ({ path: [key], message: `This cannot be empty. It was: ${value}` }));
    showProblems(shown, { details: { issues } });
    if (issues.length) throw { message: "Nothing was sent. Fill in the empty fields." };
    return { values: Object.fromEntries(fields.map(({ key }, n) => [key, valueOf(controls[n])])) };
  };
  return sending(shown.map(({ element }) => element), answerWith(read));
}

function customControls(payload, answerWith) {
  const { element, read } = schemaField("answer", {}, true);
  return sending([h("pre", JSON.stringify(payload, null, 2)), element], answerWith(read));
}

function sending(contents, onsubmit) {
  return h("form.stack", { onsubmit }, contents, h("div.actions", h("button.primary", "Send")));
}
