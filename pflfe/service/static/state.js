// All that the review page knows. The page is drawn from this and the signature is made from it; no field is read anywhere else.
import { answersTo, choicesOf, readInput } from "./fields.js";

export const state = {
  // From the service
  model: null,
  session: null, // who is signed in to this browser now
  row: null, // the scan, as of the outline that is shown, which is `row.entry`
  series: [], // all that it has
  lacking: undefined, // the code of the error that the last choice gave, which may ask for a number
  preview: null, // what signing would give, and in `of` the `subject` that was measured
  // From the reader
  editor: null, // with the outline and the strokes; none where the images cannot be shown
  upload: null, // a correction's file and its preview, where there is no editor
  typed: { numbers: {}, picked: {}, reason: "", rejecting: false }, // a number is its `text`, `whose` it is, and the scan's value that was `seen` under it
  elsewhere: false, // the section for a correction's file is open
  reviewer: "", // a typed name
  reader: null, // the checked name that the reader last confirmed, by opening the page, signing in to it or signing
  onward: false,
  // Of the page
  busy: "", // what it is doing; one thing at a time
  settling: false, // it has only just come up in place of another patient's
  leaving: false, // all is saved or given up, and another page is on its way
  problem: "",
  news: "",
  contact: "", // why the service cannot be asked
  numbersNote: "",
};

let drawPage = () => {};
export function drawWith(draw) { drawPage = draw; }

export function update(changes) {
  Object.assign(state, changes);
  if (state.row && Object.values(state.typed.numbers).some(({ whose }) => whose !== state.row.whose)) {
    state.typed = { ...state.typed, numbers: {} };
    state.numbersNote = "What you typed here was for the patient's earlier details, and was not saved.";
  }
  if (state.editor) state.editor.locked = Boolean(state.busy);
  drawPage();
}

export const type = (changes) => update({ typed: { ...state.typed, ...changes } });

export const isDrawn = () => Boolean(state.editor?.outline.changed || state.upload);
export const textOf = (key) => state.typed.numbers[key]?.text ?? String(state.row?.[key] ?? "");
export const choices = () => choicesOf(state.row, state.series, state.lacking);
export const answers = () => answersTo(choices(), state.typed.picked);
export const isChoicePending = () => choices().some(({ name, value }) => answers()[name] !== value);

// By key. It throws for a text that is no number.
export const numbers = () => Object.fromEntries(state.model.inputs.map((input) => [input.key, readInput(input, textOf(input.key))]));

export function numbersOrNone() {
  try {
    return numbers();
  } catch {
    return Object.fromEntries(state.model.inputs.map(({ key }) => [key, ""]));
  }
}

// Whether the numbers on the screen are others than the shown result was measured with.
export const hasOtherNumbers = () => Object.entries(numbersOrNone()).some(([key, value]) => value !== ((state.row.review ?? state.row.values)[key] ?? ""));

// In words, what would be lost with the page.
export function unsaved() {
  const { model, row, typed } = state;
  const untold = model?.inputs.filter(({ key }) => textOf(key) !== String(row?.[key] ?? "")) ?? [];
  return [isDrawn() && "your outline", typed.reason.trim() && "your reason", ...untold.map(({ name }) => `the ${name}`)].filter(Boolean);
}

// The outline on the screen. A file goes as it came, so that any doubt about it stays with the result.
export function mask() {
  const outline = state.editor?.outline;
  return outline ? outline.done.at(-1)?.file ?? new File([outline.labels], "labels.raw") : state.upload.file;
}

// What a preview depends on.
export const subject = () => JSON.stringify([state.row.entry, state.row.whose, state.row.outdated, state.editor?.outline.version, numbersOrNone()]);
