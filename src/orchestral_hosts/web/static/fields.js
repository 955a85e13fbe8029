// Form controls from JSON Schema. Each field has an element, and a `read` that gives undefined if it is left alone.

import { field, h, problem } from "./dom.js";
import { titled } from "./words.js";

// `own` has functions of a name and a schema, which make the fields of those names in place of these, or none.
export function schemaFields(root, own = {}, schema = plain(root, root)) {
  const { properties, required = [] } = schema;
  const make = (name, inner) => {
    const isRequired = required.includes(name);
    if (Object.hasOwn(own, name)) return own[name](name, inner);
    const record = inner.type === "array" ? plain(inner.items ?? {}, root) : inner;
    if (!isRecord(record, root)) return schemaField(name, inner, isRequired);
    return recordsField(name, inner, isRequired, () => schemaFields(root, own, record));
  };
  return Object.entries(properties ?? {})
    .filter(([name]) => name !== "references") // the slots' file fields stand for it
    .map(([name, inner]) => make(name, plain(inner, root)))
    .filter(Boolean);
}

export function schemaField(name, schema, required) {
  const label = schema.label ?? titled(name);
  const { control, read, hint } = controlFor(schema, label);
  control.required = required && control.type !== "checkbox";
  const element = field(label, control, [schema.description, hint].filter(Boolean).join(" "));
  return { name, required, element, read };
}

// A function that reads fields as one object. It reads all of them, so that its error has every problem.
export const fieldGroup = (fields) => async () => {
  const results = await Promise.allSettled(fields.map(async ({ read }) => read()));
  const issues = results.flatMap(({ reason }, n) => (reason ? { path: [fields[n].name], message: reason.message } : []));
  if (issues.length) throw { message: issues.map(({ message }) => message).join(" "), details: { issues } };
  return Object.assign({}, ...results.map(({ value }, n) => (fields[n].isSpread ? value : { [fields[n].name]: value })));
};

const PLAINLY = [
  [/^Field required$/, "This is missing."],
  [/^String should have at least 1 character$/, "This is empty."],
  [/^Extra inputs are not permitted$/, "There is no such field."],
  [/^String should match pattern .*/, "This is not in the expected form."],
  [/^(Input|String|List) should/, "This should"],
  [/^Value error, /, ""],
];

// Put each problem of a refusal at its field, in place of earlier ones. Gives those that belong to no field.
export function showProblems(fields, error) {
  for (const { element } of fields) {
    for (const old of element.querySelectorAll(".at-field")) old.remove();
    for (const control of element.querySelectorAll("[aria-invalid]")) control.ariaInvalid = null;
  }
  if (!error) return [];
  const { issues, problems, slot } = error.details ?? {};
  const found = problems ?? issues ?? (slot && [{ path: [slot], message: error.message.replace(/^[A-Z_]+: /, "") }]);
  if (!found?.length) return [error];
  const rest = [];
  let first;
  for (const { path = [], message, hint } of found) {
    const element = fields.find(({ name }) => name === path[0])?.element;
    const where = path.slice(element ? 1 : 0).map((part) => (typeof part === "number" ? `No. ${part + 1}` : part)).join(", ");
    const what = PLAINLY.reduce((text, [wording, plainly]) => text.replace(wording, plainly), message);
    const shown = { message: [where && `${where}:`, what, hint].filter(Boolean).join(" ") };
    const control = element?.querySelector("input, textarea, select");
    if (element) element.append(h("div.at-field", problem(shown)));
    else rest.push(shown);
    if (!control) continue;
    control.ariaInvalid = "true";
    control.closest("details")?.setAttribute("open", "");
    first ??= control;
  }
  first?.focus();
  return rest;
}

// An object whose parts each have a control of their own. Anything deeper is written as JSON.
function isRecord({ properties }, root) {
  const isSimple = (part) => ["string", "integer", "number", "boolean"].includes(part.type) || part.items?.type === "string";
  return properties && Object.values(properties).every((part) => isSimple(plain(part, root)));
}

// One record or a list of them. An optional one exists only once it is added, so its required parts block nothing.
function recordsField(name, schema, required, makeFields) {
  const [label, isList, readers, list] = [titled(name), schema.type === "array", new Map(), h("div.stack")];
  const changed = () => {
    more.hidden = readers.size >= (isList ? (schema.maxItems ?? Infinity) : 1);
    list.dispatchEvent(new Event("input", { bubbles: true }));
  };
  const add = (isRemovable) => {
    const fields = makeFields();
    const onclick = () => {
      readers.delete(record);
      record.remove();
      changed();
      more.focus();
    };
    const remove = isRemovable && h("div.actions", h("button.small", { type: "button", onclick }, "Remove"));
    const record = h("div.record.stack", fields.map(({ element }) => element), remove);
    readers.set(record, fieldGroup(fields));
    list.append(record);
    changed();
    return record;
  };
  const onclick = () => add(true).querySelector("input, textarea, select")?.focus();
  const more = h("button.small", { type: "button", onclick }, `Add ${isList ? "to " : ""}${label.toLowerCase()}`);
  if (required) add(false);
  const read = async () => {
    const records = await Promise.all([...readers.values()].map((each) => each()));
    return isList && records.length ? records : records[0];
  };
  return { name, required, read, element: h("fieldset.bare.records", h("legend", label), list, more) };
}

// A schema with its reference followed, and without the choice of null.
function plain(schema, root) {
  const { $ref, anyOf, ...own } = schema;
  if ($ref) return { ...root.$defs?.[$ref.split("/").pop()], ...own };
  const choices = anyOf?.filter((choice) => choice.type !== "null");
  return choices?.length === 1 ? { ...plain(choices[0], root), ...own } : schema;
}

function controlFor(schema, label) {
  const choices = schema.enum ?? ("const" in schema ? [schema.const] : schema.type === "boolean" && [true, false]);
  if (choices) return choice(choices, schema.default);
  const fallback = typeof schema.default === "string" ? schema.default : JSON.stringify(schema.default);
  const typed = (control, parse, hint) => {
    if (fallback) control.placeholder = fallback;
    return { control, hint, read: () => (control.value.trim() ? parse(control.value) : undefined) };
  };
  if (schema.type === "integer" || schema.type === "number") {
    const step = schema.type === "integer" ? 1 : "any";
    return typed(h("input", { type: "number", step, min: schema.minimum, max: schema.maximum }), Number);
  }
  if (schema.type === "string") {
    const isShort = label === "Name" || schema.maxLength <= 200 || schema.pattern || schema.format || (fallback && fallback.length < 40);
    return typed(isShort ? h("input") : h("textarea"), String);
  }
  if (schema.type === "array" && schema.items?.type === "string") {
    return typed(h("textarea"), (text) => text.split("\n").filter((line) => line.trim()), "One on each line.");
  }
  return typed(h("textarea.json", { spellcheck: false }), (text) => parseJson(text, label), "Write it as JSON.");
}

function choice(values, fallback) {
  const name = (value) => (typeof value === "boolean" ? (value ? "Yes" : "No") : String(value));
  const unset = h("option", { value: "" }, fallback === undefined ? "" : `${name(fallback)} (default)`);
  const control = h("select", unset, values.map((value, index) => h("option", { value: index }, name(value))));
  return { control, read: () => (control.value ? values[control.value] : undefined) };
}

function parseJson(text, label) {
  try {
    return JSON.parse(text);
  } catch (error) {
    throw { message: `${label} is not JSON. ${error.message}` };
  }
}
