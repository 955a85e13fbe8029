// Form controls from JSON Schema. Each field has an element, and a `read` that gives undefined if it is left alone.

import { field, h } from "./dom.js";
import { titled } from "./words.js";

export function schemaFields(root) {
  const { properties, required = [] } = plain(root, root);
  return Object.entries(properties ?? {})
    .filter(([name]) => name !== "references") // the slots' file fields stand for it
    .map(([name, schema]) => schemaField(name, plain(schema, root), required.includes(name)));
}

export function schemaField(name, schema, required) {
  const { control, read, hint } = controlFor(schema, titled(name));
  control.required = required && control.type !== "checkbox";
  const element = field(titled(name), control, [schema.description, hint].filter(Boolean).join(" "));
  return { name, required, element, read };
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
    const isShort = schema.maxLength <= 200 || schema.pattern || schema.format || (fallback && fallback.length < 40);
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
