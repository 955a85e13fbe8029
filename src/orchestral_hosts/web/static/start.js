// The form that starts a job.

import { get, post, upload } from "./api.js";
import { attempt, field, h } from "./dom.js";
import { schemaField, schemaFields } from "./fields.js";
import { canShow, player } from "./media.js";
import { money, titled, total } from "./words.js";

const KINDS = { meta: "Pipelines", agent: "Agents", atomic: "Single calls" };

export async function startPage(patternId) {
  const patterns = await get("patterns");
  if (!patterns.length) return h("div.stack", h("h1", "New job"), h("p.quiet", "This server offers no pattern."));
  const groups = Object.entries(KINDS).map(([kind, label]) => {
    const options = patterns.filter((p) => p.kind === kind).map((p) => h("option", { value: p.id }, titled(p.id)));
    return options.length > 0 && h("optgroup", { label }, options);
  });
  const [select, body] = [h("select", groups), h("div")];
  if (patterns.some((pattern) => pattern.id === patternId)) select.value = patternId;
  select.onchange = () => {
    body.replaceChildren(formFor(patterns.find((pattern) => pattern.id === select.value)));
  };
  select.onchange();
  return h("div.stack.narrow", h("h1", "New job"), h("section.card", field("Pattern", select), body));
}

function formFor(pattern) {
  const schema = pattern.inputSchema;
  const whole = !schema.properties && !schema.$ref && schemaField("input", { ...schema, description: "" }, true);
  const inputs = whole ? [whole] : schemaFields(schema);
  const slots = pattern.assetNeeds.map(slotField);
  const budget = h("input", { type: "number", min: 0, step: "any" });
  const fresh = h("input", { type: "checkbox" });
  const outlet = h("div", { ariaLive: "polite" });

  const spec = async () => ({
    patternId: pattern.id,
    input: whole ? whole.read() : Object.fromEntries(inputs.map(({ name, read }) => [name, read()])),
    assets: (await Promise.all(slots.map(({ read }) => read()))).flat(),
    budget: budget.value ? Number(budget.value) : undefined,
    fresh: fresh.checked || undefined,
  });
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(outlet, async () => {
      if (event.submitter?.name === "quote") outlet.append(quoteOf(await post("quote", await spec())));
      else location.hash = `#/jobs/${(await post("jobs", await spec())).id}`;
    });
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
  return h("form.stack", { onsubmit }, h("p.hint", pattern.description), elements(true), more, outlet, buttons);
}

// Files are uploaded as soon as they are chosen, and `read` waits for that.
function slotField({ slot, modality, cardinality, required, description }) {
  const accept = canShow(modality) ? `${modality}/*` : "";
  const input = h("input", { type: "file", accept, required, multiple: cardinality === "array" });
  const [previews, element] = [h("div.thumbnails"), field(titled(slot), input, description)];
  let uploads;
  const read = async () => {
    const assets = await (uploads ??= Promise.all([...input.files].map(upload))).catch((error) => {
      uploads = undefined;
      throw error;
    });
    return assets.map(({ assetId, modality }) => ({ slot, assetId, modality }));
  };
  input.onchange = () => {
    const outlet = h("div");
    uploads = undefined;
    previews.replaceChildren(outlet);
    attempt(outlet, async () => outlet.replaceWith(...(await read()).map(player)));
  };
  element.append(previews);
  return { required, element, read };
}

function quoteOf(quote) {
  const lines = quote.lines.map(({ stepId, patternId, model, reason, cost }) =>
    h(
      "li",
      h("span", stepId ?? titled(patternId), " ", h("span.quiet", [model, reason].filter(Boolean).join(": "))),
      cost !== null && h("span.number", money(cost)),
    ),
  );
  const price = quote.total === null && !quote.known ? "The price is not known ahead." : `This would cost ${total(quote)}.`;
  const verdict = quote.runnable ? price : "This job would fail.";
  return h("div.quote", h("strong", verdict), h("ul", lines));
}
