// What the schemas of the shipped patterns do not say. Other patterns get their forms from their schemas alone.

import { field, h } from "./dom.js";
import { fieldGroup, schemaField } from "./fields.js";
import { handlesField } from "./slots.js";

const leftOut = () => null;

// Fields that replace those of the schema, by name.
export const OWN_FIELDS = {
  meta_storyboard: {
    refs: (name) => handlesField(name, { label: "Pictures", required: true, description: "How they look." }),
  },
  "meta_image-best-of-n": {
    innerPatternId: leftOut,
    innerInput: candidateFields,
    n: (name, schema) => schemaField(name, { ...schema, label: "Candidates" }, true),
    referenceHandles: (name) => handlesField(name, { label: "Pictures to compare with" }),
  },
};

// Whose form question would put its own text back for one that is emptied.
export const REFILLS_BLANKS = ["meta_explainer-short"];

// It fills two fields of the input. An edit with no source would take the session's latest upload, so it needs one.
function candidateFields(name) {
  const kind = h("select", h("option", { value: "text-to-image" }, "Text to image"), h("option", { value: "image-to-image" }, "Image to image"));
  const prompt = schemaField("prompt", { type: "string", description: "What to draw, or what to change." }, true);
  const source = handlesField("source", { required: true, description: "The picture to edit." });
  const edit = h("fieldset.bare", source.element);
  kind.onchange = () => (edit.hidden = edit.disabled = kind.value === "text-to-image");
  kind.onchange();
  const read = async () => ({
    innerPatternId: kind.value,
    innerInput: { ...(await fieldGroup([prompt])()), references: edit.hidden ? undefined : { source: await source.read() } },
  });
  return { name, required: true, isSpread: true, read, element: h("div.stack", field("Made by", kind), edit, prompt.element) };
}
