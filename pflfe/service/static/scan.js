// Bring the scan from the service into the state: open an outline, measure it, and watch what others do. None of this changes the record.
import { reviewPath, scanPath } from "./common.js";
import { Editor } from "./editor.js";
import { seriesOf } from "./fields.js";
import { agrees } from "./questions.js";
import { OFFLINE, ask, json } from "./session.js";
import { isDrawn, mask, numbersOrNone, state, subject, update } from "./state.js";
import { signature } from "./words.js";

const address = new URLSearchParams(location.search);
// It is handed on to this tab's next page, which is no other editor. A copy of the tab is one.
const thisPage = sessionStorage.page ?? Math.random().toString(36).slice(2);
delete sessionStorage.page;
addEventListener("pagehide", () => { sessionStorage.page = thisPage; });
export const path = scanPath({ job: address.get("job"), name: address.get("scan") });
export const atEntry = (route = "", entry = state.row.entry) => `${path}${route}?entry=${entry}`;
export const asThisPage = () => `${isDrawn() ? "editor" : "viewer"}=${thisPage}`;
let asked; // the latest preview's subject, and its promise
let planned; // the next one's subject, and its timer

// One thing at a time, and what goes wrong is shown.
export async function attempt(busy, work) {
  if (state.busy || state.editor?.path) return;
  if (document.activeElement.matches("aside button")) state.editor?.main.canvas.focus({ preventScroll: true });
  update({ busy, problem: "" });
  await work().catch(({ message }) => update(message === OFFLINE && isDrawn() ? { contact: message } : { problem: message }));
  update({ busy: "" });
}

export const mayDiscard = async () => !isDrawn() || agrees("Your strokes are not saved. Discard them?");

// In place of the outline that is shown, and of any strokes on it; without `entry`, the worklist's. The row and its images arrive together or not at all.
export async function open(entry) {
  const row = await json(`${atEntry("", entry ?? "")}&viewer=${thisPage}`);
  const view = await ask(atEntry("/view", row.entry)).then((answer) => answer.arrayBuffer(), (refusal) => {
    if (!refusal.status) throw refusal;
    return refusal;
  });
  let { editor } = state;
  if (view instanceof Error || !(state.row?.images === row.images && editor?.take(view))) {
    editor?.close();
    editor = view instanceof Error ? null : new Editor(view, () => update(), (point) => dispatchEvent(new CustomEvent("look", { detail: point })));
  }
  history.replaceState(null, "", reviewPath(row, row.entry));
  update({ row, editor, upload: null, preview: null, lacking: undefined, news: "", problem: editor ? "" : view.message });
  editor?.draw();
  seriesOf(row).then((series) => update({ series }), () => {});
}

export function goTo(entry) {
  return attempt("opening", async () => {
    if (!await mayDiscard()) return;
    state.typed.picked = {};
    await open(entry);
  });
}

// What signing would give now.
export async function measure() {
  if (asked?.of !== subject()) {
    asked = { of: subject(), answer: json(atEntry("/preview"), "POST", { ...numbersOrNone(), ...isDrawn() && { mask: mask() } }) };
  }
  const own = asked;
  const answer = await own.answer.catch((error) => { asked = null; throw error; });
  if (own.of === subject()) update({ preview: { ...answer, of: own.of } });
  return answer;
}

// Once the reader pauses.
export function measureSoon() {
  if (!state.editor || [state.preview?.of, planned?.of].includes(subject())) return;
  clearTimeout(planned?.timer);
  const failed = ({ message, status }) => update(status ? { problem: message } : { contact: message });
  planned = { of: subject(), timer: setTimeout(() => state.editor && measure().catch(failed), state.preview ? 350 : 0) };
}

// A later row of the same outline. The outline, the strokes and what is being typed stay, and what else has changed is said.
export function takeRow(row) {
  const { row: before, model, typed } = state;
  if (row.entry !== before.entry) return;
  const decided = row.stands !== before.stands && row.history.find(({ id }) => id === row.stands);
  const news = [
    decided ? `${signature(decided.review)}, since you opened this scan.` : row.current !== before.current && "This scan has a new result.",
    row.whose !== before.whose && "The patient's details have changed.",
    ...model.inputs.filter(({ key }) => row.whose === before.whose && row[key] !== before[key] && !typed.numbers[key])
      .map(({ key, name }) => `The ${name} was changed elsewhere, from ${before[key] ?? "none"} to ${row[key] ?? "none"}.`),
  ].filter(Boolean).join(" ");
  update({ row, ...news && { news } });
}

export async function refresh(method = "GET") {
  const seen = state.row;
  const session = await json("api/session", method);
  const row = await json(`${path}?${asThisPage()}&entry=${seen.entry}`, method);
  if (seen !== state.row || (method === "POLL" && state.busy)) return;
  if (!asked) planned = null; // a preview that failed is tried again
  Object.assign(state, { session, contact: "" });
  takeRow(row);
}

export async function watch() {
  if (state.row && !state.busy) await refresh("POLL").catch(({ message }) => update({ contact: message }));
  setTimeout(watch, 1500);
}
