// A field for media: files from the disk, or results of earlier jobs.

import { assetPath, get, upload } from "./api.js";
import { attempt, field, h } from "./dom.js";
import { canShow, mediaIn, player } from "./media.js";
import { gist, titled } from "./words.js";

const KINDS = { image: "a picture", video: "a video", audio: "a sound file" };
const EARLIER_JOBS = 60;

const fits = (asset, modality) =>
  !canShow(modality) || asset.modality === modality || (modality === "audio" && asset.modality === "video");

// Files are uploaded as soon as they are chosen. `read` waits for that, and `set` fills the field with stored media.
export function mediaField({ slot, label = titled(slot), modality, cardinality, required, description }) {
  const multiple = cardinality === "array";
  const input = h("input", { type: "file", accept: canShow(modality) ? `${modality}/*` : "", required, multiple });
  const [previews, outlet, element] = [h("div.thumbnails"), h("div"), field(label, input, description)];
  let assets = [];
  let uploading = Promise.resolve();

  function set(chosen) {
    assets = multiple ? [...new Map(chosen.map((asset) => [asset.assetId, asset])).values()] : chosen.slice(-1);
    input.required = required && !assets.length;
    const clear = h("button.small", { type: "button", ariaLabel: `Clear ${label}`, onclick: empty }, "Clear");
    previews.replaceChildren(...assets.map(player), ...(assets.length ? [clear] : []));
    element.dispatchEvent(new Event("input", { bubbles: true }));
  }

  function empty() {
    input.value = "";
    set([]);
    input.focus();
  }

  async function stored(file) {
    const asset = await upload(file).catch((error) => {
      throw { message: `${file.name}: ${file.size ? error.message.replace(/^[A-Z_]+: /, "") : "the file is empty."}` };
    });
    if (!fits(asset, modality)) throw { message: `${file.name} is not ${KINDS[modality]}. Choose another file.` };
    return asset;
  }

  input.onchange = () => {
    const files = [...input.files];
    const store = async () => {
      const results = await Promise.allSettled(files.map(stored));
      const faults = results.flatMap(({ reason }) => reason?.message ?? []);
      // A refused file also stops the form, or an optional slot would be paid for without it.
      input.setCustomValidity(faults.join(" "));
      set(faults.length ? [] : [...assets, ...results.map(({ value }) => value)]);
      if (!faults.length) return;
      previews.append(h("button.small", { type: "button", onclick: () => forgive() && empty() }, "Leave it out"));
      throw { message: faults.join(" ") };
    };
    uploading = uploading.then(() => attempt(outlet, store));
  };

  function forgive() {
    input.setCustomValidity("");
    outlet.replaceChildren();
    return true;
  }

  function take(asset) {
    forgive();
    input.value = "";
    set([...assets, asset]);
  }

  element.append(earlierResults(label, modality, take), previews, outlet);
  const read = async () => (await uploading, assets);
  return { name: slot, required, element, read, set: (chosen) => forgive() && set(chosen) };
}

// Some inputs name pictures by handle, which a job's result gets only by being uploaded.
export function handlesField(name, need) {
  const { read, ...rest } = mediaField({ slot: name, modality: "image", cardinality: "array", ...need });
  const handleOf = async (asset) =>
    (asset.handle ??= (await upload(await (await fetch(assetPath(asset.assetId))).blob())).handle);
  const handles = async () => {
    const all = await Promise.all((await read()).map(handleOf));
    return all.length ? all : undefined;
  };
  return { ...rest, read: handles };
}

function earlierResults(label, modality, take) {
  const list = h("div.thumbnails.earlier");
  const details = h("details", h("summary", { ariaLabel: `Earlier results for ${label}` }, "Use an earlier result"), list);
  const tile = ([asset, words]) => {
    const onclick = () => {
      take(asset);
      details.open = false;
      details.firstChild.focus();
    };
    const options = { type: "button", ariaLabel: `Use ${words}`, title: words, onclick };
    if (asset.modality === "image") return h("button.picture", options, player(asset));
    return h("div", player(asset), h("button.small", options, "Use this"));
  };
  const load = async () => {
    const { jobs } = await get(`jobs?status=done&limit=${EARLIER_JOBS}`);
    const made = jobs.flatMap((job) => mediaIn(job.output).map((asset) => [asset, gist(job.input) || titled(job.patternId)]));
    const tiles = [...new Map(made.map((each) => [each[0].assetId, each])).values()].filter(([a]) => fits(a, modality));
    list.replaceChildren(...(tiles.length ? tiles.map(tile) : [h("p.hint", "No job has made one yet.")]));
  };
  details.ontoggle = () => details.open && attempt(list, load);
  return details;
}
