// The form that starts a batch from an uploaded sheet.

import { patterns as offeredPatterns } from "./api.js";
import { batchPath, runAfterPrice } from "./batch-price.js";
import { attempt, field, h } from "./dom.js";
import { titled } from "./words.js";

async function send(path, file) {
  const response = await fetch(`${path}?${new URLSearchParams({ name: file.name })}`, { method: "POST", body: file });
  const body = await response.json().catch(() => ({ message: `The server answered ${response.status}.` }));
  if (!response.ok) throw body;
  return body;
}

export async function batchForm() {
  const patterns = await offeredPatterns();
  const file = h("input", { type: "file", accept: ".csv,.tsv,.xlsx,.jsonl" });
  const [outlet, rest] = [h("div"), h("div")];
  file.onchange = () =>
    attempt(outlet, async () => {
      rest.replaceChildren();
      if (file.files.length) rest.append(mapping(await send("batches", file.files[0]), patterns));
    });
  const hint = "CSV, XLSX or JSON Lines, with a row for each result.";
  return h("div.stack.narrow", h("h1", "New batch"), h("section.card.stack", field("Sheet", file, hint), outlet, rest));
}

function mapping(sheet, patterns) {
  const key = h("input", { required: true, value: sheet.columns[0] ?? "" });
  const select = h("select", patterns.map(({ id }) => h("option", { value: id, selected: id === "text-to-image" }, titled(id))));
  const media = h("input", { type: "file", multiple: true });
  const mediaField = field("Media files", media, "The files that the sheet names. They are matched by name.");
  const [fields, outlet] = [h("div.stack"), h("div")];
  const sent = new WeakSet();
  let templates;

  select.onchange = () => {
    const pattern = patterns.find(({ id }) => id === select.value);
    templates = templateFields(pattern, sheet.columns);
    const elements = (main) => templates.filter(({ isMain }) => isMain === main).map(({ element }) => element);
    const more = elements(false).length > 0 && h("details", h("summary", "More fields"), h("div.stack", elements(false)));
    fields.replaceChildren(...elements(true), ...(more ? [more] : []));
    mediaField.hidden = !pattern.assetNeeds.length;
  };
  select.onchange();

  const start = async () => {
    for (const file of [...media.files].filter((each) => !sent.has(each))) {
      await send(`${batchPath(sheet.id)}/media`, file);
      sent.add(file);
    }
    const filled = templates.filter(({ input }) => input.value.trim()).map(({ name, input }) => [name, input.value]);
    const work = { start: { patternId: select.value, key: key.value, templates: Object.fromEntries(filled) } };
    await runAfterPrice(sheet.id, work, { verb: "Start", onstart: () => (location.hash = `#/batches/${sheet.id}`) });
  };
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(outlet, start);
  };
  const placeholders = sheet.columns.map((column) => [h("code", `{${column}}`), " "]);
  return h(
    "form.stack.batch-form",
    { onsubmit },
    h("p.quiet", "In a field, a column's name in braces stands for the row's cell: ", placeholders),
    field("Key column", key, "It tells the rows apart, and names their files."),
    field("Pattern", select),
    fields,
    mediaField,
    outlet,
    h("div.actions", h("button.primary", "Check the rows and get a price")),
  );
}

function templateFields({ inputSchema, assetNeeds }, columns) {
  const { properties = {}, required = [] } = inputSchema.$defs?.[inputSchema.$ref?.split("/").pop()] ?? inputSchema;
  const inputs = Object.entries(properties).filter(([name]) => name !== "references");
  return [
    ...assetNeeds.map(({ slot, required }) => [slot, required, "The name of one of the media files."]),
    ...inputs.map(([name, { description }], n) => [name, n === 0 || required.includes(name), description]),
  ].map(([name, isMain, hint]) => {
    const column = columns.find((each) => each.toLowerCase() === name.toLowerCase());
    const input = h("input", { value: column ? `{${column}}` : "" });
    return { name, input, isMain: isMain || Boolean(column), element: field(titled(name), input, hint) };
  });
}
