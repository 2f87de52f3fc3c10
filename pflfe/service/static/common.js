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

let signingIn;

// Over the page, which keeps what it holds. Resolves once the reader has signed in.
function signIn() {
  return signingIn ??= new Promise((done) => {
    const field = (text, properties) => element("label", {}, text, element("input", { required: true, ...properties }));
    const problem = element("p", { className: "banner", role: "alert" });
    const form = element("form", {}, element("h1", {}, "Sign in"),
      field("Name", { name: "name", autocomplete: "username" }),
      field("Password", { name: "password", type: "password", autocomplete: "current-password" }),
      element("button", { className: "primary" }, "Sign in"), problem);
    const dialog = document.body.appendChild(element("dialog", { onclose: () => dialog.isConnected && dialog.showModal() }, form));
    form.onsubmit = (event) => {
      event.preventDefault();
      ask("api/session", "POST", Object.fromEntries(new FormData(form))).then(() => {
        dialog.remove();
        signingIn = null;
        done(dispatchEvent(new Event("signedin")));
      }, ({ message }) => { problem.textContent = message; });
    };
    dialog.showModal();
  });
}

// Throws the service's own words, with its `status`. Without an answer there is none. "POLL" is a GET that nobody asked for.
export async function ask(path, method = "GET", fields) {
  const body = fields && new FormData();
  for (const [name, value] of Object.entries(fields ?? {})) body.append(name, value);
  const options = method === "POLL" ? { headers: { "X-Poll": "1" }, signal: AbortSignal.timeout(15000) } : { method, body };
  const answer = await fetch(path, options).catch(() => { throw new Error(OFFLINE); });
  if (answer.ok) return answer;
  if (answer.status === 401 && path !== "api/session" && !answer.headers.has("WWW-Authenticate")) {
    await signIn();
    if (!path.endsWith("/review")) return ask(path, method, fields); // whoever signed in has yet to ask for a signature
    throw new Error("Your session had ended, and nothing was saved. Sign again.");
  }
  const { error } = await answer.json().catch(() => ({ error: OFFLINE }));
  throw Object.assign(new Error(error), { status: answer.status });
}

export function showReader({ reader, has_session: hasSession }) {
  const leave = () => ask("api/session", "DELETE").then(() => { sessionStorage.clear(); location.assign("./"); });
  if ($("reader").dataset.name === String(reader)) return;
  $("reader").dataset.name = reader;
  $("reader").replaceChildren(element("span", {}, reader && `${reader} `,
    hasSession && element("button", { className: "plain", onclick: leave }, "Sign out")));
}

export const json = async (...request) => (await ask(...request)).json();
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
export const scanPath = (row) => `api/jobs/${row.job}/scans/${encodeURIComponent(row.name)}`;
export const reviewPath = (row) => `review?job=${row.job}&scan=${encodeURIComponent(row.name)}`;
export const verdictOf = (review) => (review.unaided && review.verdict === "corrected" ? "drawn" : review.verdict);
export const signature = (review) => `${capitalised(verdictOf(review))} by ${review.reviewer}, ${when(review.time)}`;
export const standingNote = ({ standing }) => standing
  && `This decision still stands. ${signature(standing.review)}${standing.review.verdict === "rejected" ? "" : `: ${standing.headline}`}.`;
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

export function reviewBadge({ review, standing }) {
  const [text, kind] = !review ? ["unreviewed", ""] : standing ? ["replaced since", ""] : [verdictOf(review), review.verdict];
  return element("span", { className: `badge ${kind}` }, capitalised(text));
}

// What can be chosen for a scan: its series, and any number that its error asks for. `fields` gives the answers.
export async function choices(row) {
  const { series, choices: chosen } = await json(`api/jobs/${row.job}/series?scan=${encodeURIComponent(row.name)}`);
  const option = (each) => element("option",
    { value: each.series, defaultSelected: [each.series, each.number].includes(chosen.series) }, `${each.number}: ${each.text}`);
  const controls = [series.length > 1 && element("label", {}, "Series",
    element("select", { name: "series" }, element("option", { value: "" }, "Chosen automatically"), ...series.map(option)))];
  for (const [name, min] of [["acquisition", 1], ["channel", 0]]) {
    if (row.problem_code !== `choose_${name}` && !chosen[name]) continue;
    controls.push(element("label", {}, `Which ${name}, counted from ${min}`, element("input", { name, type: "number", min, defaultValue: chosen[name] ?? "" })));
  }
  const form = element("form", { className: "choices", onsubmit: (event) => event.preventDefault() }, ...controls);
  const fields = () => Object.fromEntries(new FormData(form));
  const first = JSON.stringify(fields());
  return { form, fields, changed: () => JSON.stringify(fields()) !== first };
}
