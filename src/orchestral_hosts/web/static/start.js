// The form that starts a job. Each pattern's form is kept, with its files, for as long as the page is open.

import { patterns, post } from "./api.js";
import { attempt, field, h, problem } from "./dom.js";
import { fieldGroup, schemaField, schemaFields, showProblems } from "./fields.js";
import { bounds, isReused, quoteOf } from "./price.js";
import { OWN_FIELDS } from "./shipped.js";
import { mediaField } from "./slots.js";
import { titled } from "./words.js";

const KINDS = { atomic: "Single calls", meta: "Pipelines", agent: "Agents" };
const QUOTE_AFTER_MS = 350;
const forms = new Map();
let lastChosen = "text-to-image";

// The jobs that Start found, and did not make.
export const reusedJobs = new Set();

export async function startPage(patternId = lastChosen) {
  const all = await patterns();
  if (!all.length) return h("div.stack", h("h1", "New job"), h("p.quiet", "This server offers no pattern."));
  const groups = Object.entries(KINDS).map(([kind, label]) => {
    const options = all.filter((p) => p.kind === kind).map((p) => h("option", { value: p.id }, titled(p.id)));
    return options.length > 0 && h("optgroup", { label }, options);
  });
  const [select, body] = [h("select", groups), h("div")];
  if (all.some((pattern) => pattern.id === patternId)) select.value = patternId;
  const show = () => {
    const form = formOf(all.find((pattern) => pattern.id === (lastChosen = select.value)));
    body.replaceChildren(form.element);
    form.changed();
  };
  select.onchange = () => {
    history.replaceState(null, "", `#/new/${select.value}`);
    show();
  };
  show();
  return h("div.stack.narrow", h("h1", "New job"), h("section.card", field("Pattern", select), body));
}

// Open a pattern's form with an earlier result in one of its slots.
export function startWith(pattern, slot, asset) {
  formOf(pattern).slots.find(({ name }) => name === slot).set([asset]);
  location.hash = `#/new/${pattern.id}`;
}

function formOf(pattern) {
  if (!forms.has(pattern.id)) forms.set(pattern.id, newForm(pattern));
  return forms.get(pattern.id);
}

function newForm(pattern) {
  const schema = pattern.inputSchema;
  const whole = !schema.properties && !schema.$ref && schemaField("input", { ...schema, description: "" }, true);
  const inputs = whole ? [whole] : schemaFields(schema, OWN_FIELDS[pattern.id]);
  const slots = pattern.assetNeeds.map(mediaField);
  const budget = h("input", { type: "number", min: 0, step: "any" });
  const fresh = h("input", { type: "checkbox" });
  const [price, outlet] = [h("div", { ariaLive: "polite" }), h("div")];
  let edits = 0;
  let timer, shown;

  const given = async ({ name, read }) => (await read()).map(({ assetId, modality }) => ({ slot: name, assetId, modality }));
  const readSpec = async () => ({
    patternId: pattern.id,
    assets: (await Promise.all(slots.map(given))).flat(),
    input: await (whole ? whole.read() : fieldGroup(inputs)()),
    budget: budget.value ? Number(budget.value) : undefined,
    fresh: fresh.checked || undefined,
  });
  const isValid = () => !element.querySelector(":invalid");

  // A reply to an earlier state of the form is never shown.
  async function priced(spec) {
    const edit = edits;
    const quote = await post("quote", spec);
    if (edit !== edits) return null;
    price.replaceChildren(quoteOf(quote, spec.budget));
    // The footer may have grown over the field that is being filled in.
    if (document.activeElement.closest(".field")) document.activeElement.scrollIntoView({ block: "nearest" });
    return (shown = quote);
  }

  function changed() {
    const edit = ++edits;
    shown = null;
    price.replaceChildren(h("p.quote.hint.unpriced", "The price is shown here once the form is filled in."));
    clearTimeout(timer);
    const quietly = async () => {
      const spec = await readSpec();
      if (edit === edits && element.isConnected && isValid()) await priced(spec);
    };
    timer = setTimeout(() => quietly().catch(() => {}), QUOTE_AFTER_MS); // a button says what is wrong
  }

  // The quote is also the check of the input, so that no job is made of a bad one.
  async function submit(starts) {
    const [spec, before] = [await readSpec(), shown];
    clearTimeout(timer);
    if (!element.reportValidity()) return;
    const quote = await priced(spec);
    if (!starts) return;
    if (!quote) throw { message: "The form was changed meanwhile. Press Start again." };
    // A job that stops on an uncertain call is started all the same: its page is where that is resolved.
    if (quote.lines.some(({ status, reason }) => status === "unservable" && !reason?.startsWith("CALL_OUTCOME_UNKNOWN"))) return;
    if (before && bounds(quote).low > bounds(before).low) throw { message: "The price has risen. Press Start to accept it." };
    const { id } = await post("jobs", spec);
    if (isReused(quote)) reusedJobs.add(id);
    fresh.checked = false;
    location.hash = `#/jobs/${id}`;
  }

  const onsubmit = (event) => {
    event.preventDefault();
    showProblems([...slots, ...inputs]);
    attempt(outlet, () =>
      submit(event.submitter?.name !== "quote").catch((error) => {
        outlet.append(...showProblems([...slots, ...inputs], error).map(problem));
      }),
    );
  };
  // A schema's first field is its main one, even if it has a default.
  const isMain = (each) => each.required || each === inputs[0];
  const elements = (main) => [...slots, ...inputs].filter((each) => isMain(each) === main).map((each) => each.element);
  const more = h(
    "details",
    { open: !elements(true).length },
    h("summary", "More options"),
    h(
      "div.options",
      elements(false),
      field("Budget in USD", budget, "No call is made that would pass it."),
      field("Make a new take", fresh, "Otherwise an identical job is shown again, for nothing."),
    ),
  );
  more.addEventListener("invalid", () => (more.open = true), true);
  // Enter in a field presses the first button, so the one that spends nothing comes first.
  const buttons = h("div.actions", h("button", { name: "quote" }, "Get a price"), h("button.primary", "Start"));
  const footer = h("div.footer.stack", outlet, price, buttons);
  const element = h("form.stack", { onsubmit, oninput: changed }, h("p.hint", pattern.description), elements(true), more, footer);
  return { element, slots, changed };
}
