// What a reader can change without signing: a number, the series, where the model looks, and a correction's file.
import { agrees } from "./questions.js";
import { OFFLINE, ask, json } from "./session.js";
import { asThisPage, atEntry, mayDiscard, open, path, takeRow } from "./scan.js";
import { answers, isChoicePending, numbers, numbersOrNone, state, textOf, type, update } from "./state.js";

let saving = Promise.resolve();

// The scan's numbers that the reader saw, and means to replace.
export const seenNumbers = () => Object.fromEntries(state.model.inputs.map(({ key }) =>
  [`seen_${key}`, state.typed.numbers[key]?.seen ?? state.row[key] ?? ""]));

export function typeNumber(key, text) {
  state.numbersNote = "";
  try {
    numbers();
  } catch ({ message }) {
    if (state.problem === message) state.problem = "";
  }
  type({ numbers: { ...state.typed.numbers, [key]: { text, seen: seenNumbers()[`seen_${key}`], whose: state.row.whose } } });
}

async function save(replacing = {}) {
  const typed = state.typed.numbers;
  if (!Object.keys(typed).length) return;
  const given = numbers();
  const row = await json(atEntry("/inputs"), "POST", { ...given, ...seenNumbers(), ...replacing, whose: state.row.whose }).catch((refusal) => {
    if (refusal.code !== "inputs") throw refusal;
  });
  if (!row) return settle();
  takeRow(row);
  Object.assign(state, { row: { ...state.row, ...Object.fromEntries(Object.keys(given).map((key) => [key, row[key]])) }, numbersNote: "" });
  // What has been typed since then stays.
  type({ numbers: Object.fromEntries(Object.entries(state.typed.numbers).filter(([key, own]) => own !== typed[key])
    .map(([key, own]) => [key, { ...own, seen: given[key] }])) });
}

// Someone else has changed a number while this reader typed it.
async function settle() {
  const [row, { inputs }] = [await json(`${atEntry()}&${asThisPage()}`), state.model];
  const worded = (text) => inputs.map(({ key, name }) => `${name} ${text(key) || "none"}`).join(", ");
  if (await agrees(`Someone else has just given this scan the ${worded((key) => String(row[key] ?? ""))}. Replace that with your ${worded(textOf)}?`)) {
    return save(Object.fromEntries(inputs.map(({ key }) => [`seen_${key}`, row[key] ?? ""])));
  }
  type({ numbers: {} });
  takeRow(row);
}

// They belong to the scan, and are kept with it whichever outline is shown.
export function saveNumbers() {
  const failed = ({ message }) => update({ numbersNote: message === OFFLINE ? `${message} This number is not saved yet.` : message });
  return saving = saving.then(() => save()).catch(failed);
}

export const numbersSaved = () => saving;

// Another series is outlined for this tab alone, until it is signed.
async function tryChoice() {
  const { picked } = state.typed;
  const { entry } = await json(atEntry("/try"), "POST", answers()).catch((refusal) => {
    update({ lacking: refusal.code });
    throw refusal;
  });
  await open(entry);
  if (state.typed.picked === picked) type({ picked: {} });
}

async function measureAgain() {
  await ask(`api/jobs/${state.row.job}/again`, "POST", { ...numbers(), scan: state.row.name, whose: state.row.whose });
  do await new Promise((done) => setTimeout(done, 300));
  while (["queued", "working"].includes((await json(path)).state));
  await open();
}

export async function updateResult() {
  if (!await mayDiscard()) return;
  await saveNumbers();
  await (isChoicePending() ? tryChoice() : measureAgain());
}

export async function lookAt(point) {
  if (await mayDiscard()) await open((await json(`${path}/look`, "POST", { point, entry: state.row.entry })).entry);
}

export async function takeUpload(file) {
  const answer = await json(atEntry("/preview"), "POST", { ...numbersOrNone(), mask: file });
  type({ rejecting: false });
  if (!state.editor) return update({ upload: { file, answer } });
  const isNew = state.editor.replaceWith(Uint8Array.from(atob(answer.labels), (letter) => letter.charCodeAt(0)), file);
  if (!isNew) throw new Error(`${file.name} holds the very outline that is shown.`);
}
