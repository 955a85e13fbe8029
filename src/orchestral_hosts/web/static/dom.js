// Building elements. Text only ever becomes text nodes, so nothing that a job holds can be markup.

export function h(selector, ...contents) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const content of contents.flat(Infinity)) {
    if (content instanceof Node || typeof content === "string") element.append(content);
    else if (content) setProperties(element, content);
  }
  return element;
}

function setProperties(element, properties) {
  for (const [name, value] of Object.entries(properties)) {
    if (value === undefined || value === null) continue;
    if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
}

const drawn = new WeakMap();

// Show `items` in `parent`, drawing only those that changed, so that players play on and typing is not lost.
export function sync(parent, items, draw) {
  const before = drawn.get(parent) ?? new Map();
  const after = new Map();
  for (const item of items) {
    const key = JSON.stringify(item);
    if (!after.has(key)) after.set(key, before.get(key) ?? draw(item));
  }
  for (const [key, element] of before) if (!after.has(key)) element.remove();
  let next = parent.firstChild;
  for (const element of after.values()) {
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
  drawn.set(parent, after);
}

let fieldCount = 0;

export function field(label, control, hint) {
  control.id = `field-${++fieldCount}`;
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h(
    control.type === "checkbox" ? "div.field.check" : "div.field",
    h("label", { htmlFor: control.id }, label),
    control,
    hint && h("p.hint", { id: `${control.id}-hint` }, hint),
  );
}

export const sentence = ({ code, message }) => (message.startsWith(`${code}: `) ? message.slice(code.length + 2) : message);

export function problem(error) {
  return h("p.problem", { role: "alert" }, error.code && h("code", error.code), sentence(error));
}

// Run what a click asks for: one at a time, with any refusal shown in `outlet`.
export async function attempt(outlet, action) {
  if (outlet.ariaBusy) return;
  outlet.ariaBusy = "true";
  outlet.replaceChildren();
  try {
    await action();
  } catch (error) {
    outlet.replaceChildren(problem(error));
    outlet.scrollIntoView({ block: "nearest" });
  } finally {
    outlet.ariaBusy = null;
  }
}

// Ask before something that spends money or ends a job.
export function confirmFirst({ title, text, extra, verb, action }) {
  const outlet = h("div");
  const onsubmit = (event) => {
    event.preventDefault();
    attempt(outlet, () => action().then(() => dialog.close()));
  };
  const back = h("button", { type: "button", onclick: () => dialog.close() }, "Back");
  const buttons = h("div.actions", back, h("button.primary", verb));
  const form = h("form.stack", { onsubmit }, h("h2", title), h("p.quiet", text), extra, outlet, buttons);
  const dialog = h("dialog", { ariaLabel: title, onclose: () => dialog.remove() }, form);
  document.body.append(dialog);
  dialog.showModal();
}
