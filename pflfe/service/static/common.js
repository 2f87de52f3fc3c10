export const $ = (id) => document.getElementById(id);
export const OFFLINE = "The service does not answer.";
export const FILES = {
  "seg.dcm": "DICOM SEG", "sr.dcm": "DICOM SR", "rtstruct.dcm": "RTSTRUCT",
  "mask.nii.gz": "Mask", "mask.png": "Mask", "result.json": "JSON",
};

// Children are nodes or plain text, so that no name is ever read as markup.
export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

// Throws the service's own words, with its `status`. Without an answer there is none.
export async function ask(path, method = "GET", fields) {
  const body = fields && new FormData();
  for (const [name, value] of Object.entries(fields ?? {})) body.append(name, value);
  const signal = method === "GET" && !path.endsWith("/view") ? AbortSignal.timeout(15000) : null;
  const answer = await fetch(path, { method, body, signal }).catch(() => { throw new Error(OFFLINE); });
  if (answer.ok) return answer;
  const { error } = await answer.json().catch(() => ({ error: OFFLINE }));
  throw Object.assign(new Error(error), { status: answer.status });
}

export const json = async (...request) => (await ask(...request)).json();
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
export const resultPath = (row, file) => `api/jobs/${row.job}/results/${encodeURIComponent(row.name)}/${file}`;

// The fields for the numbers that a model's measurements take.
export function showInputs({ inputs }, suffix = "") {
  $("numbers").replaceChildren(...inputs.map(({ key, name, unit }) =>
    element("label", {}, `${name} in ${unit}${suffix} `, element("input", { id: key, inputMode: "decimal", autocomplete: "off" }))));
}

// By key: a number, or "" for none. The service reads them alike, but only after a long upload.
export const readInputs = ({ inputs }) => Object.fromEntries(inputs.map(({ key, name, unit, unit_pattern, example, most }) => {
  const text = $(key).value, bare = text.replace(new RegExp(`(${unit_pattern})\\s*$`, "i"), "").trim().replace(",", ".");
  if (text.includes(",") && /^[1-9]\d{0,2}\.\d{3}$/.test(bare)) {
    throw new Error(`The ${name} ${bare.replace(".", ",")} could mean ${bare.replace(".", "")} or ${bare}. Write one of those.`);
  }
  if (text.trim() && !(/^(\d+\.?\d*|\.\d+)$/.test(bare) && bare <= most)) {
    throw new Error(`The ${name} must be a number in ${unit}, such as ${example}.`);
  }
  return [key, bare && Number(bare)];
}));

export function reviewBadge({ review }) {
  return element("span", { className: `badge ${review?.verdict ?? ""}` }, capitalised(review?.verdict ?? "unreviewed"));
}

export async function seriesChoice(job) {
  const { series, choices } = await json(`api/jobs/${job}/series`);
  const option = (each) => element("option",
    { value: each.series, selected: [each.series, each.number].includes(choices.series) }, `${each.number}: ${each.text}`);
  const automatic = element("option", { value: "" }, "Chosen automatically");
  return series.length > 1 && element("select", { ariaLabel: "Series" }, automatic, ...series.map(option));
}
