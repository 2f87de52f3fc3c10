import { $, OFFLINE, ask, choices, json, readInputs, reviewPath, scanPath, showInputs, showReader, signature } from "./common.js";
import { Editor } from "./editor.js";
import { showFindings, showHistory } from "./findings.js";

const address = new URLSearchParams(location.search);
const job = encodeURIComponent(address.get("job"));
const path = scanPath({ job, name: address.get("scan") });
const thisPage = Math.random().toString(36).slice(2);
const DRAWN = "labels.raw";
let model, row, editor, chosen, preview, timer;
let uploaded; // a correction's file, and the version of the outline that it gave
let asked; // what the latest preview is of, and its promise
let busy = false;

const drawn = () => editor?.outline.changed;
const saved = (key) => String((row.review ?? row)[key] ?? "");
const otherNumbers = () => model.inputs.some(({ key }) => $(key).value !== saved(key));
const rejecting = () => $("rejection").open;
const mayDiscard = () => !drawn() || confirm("Your strokes are not saved. Discard them?");
const state = () => JSON.stringify([editor?.outline.version, row.revision, model.inputs.map(({ key }) => $(key).value)]);
// A file goes as it came, so that any doubt about it stays with the result.
const mask = () => ({ mask: uploaded?.version === editor.outline.version ? uploaded.file : new File([editor.outline.labels], DRAWN) });

function say(id, text) {
  Object.assign($(id), { hidden: !text, textContent: text });
}

function sayOffline() {
  say("others", `${OFFLINE} ${drawn() ? "Your strokes are kept on this page. Leave it open, and sign" : "You can sign"} when it is back.`);
}

function show() {
  const corrected = drawn() || row.review?.verdict === "corrected";
  const words = !corrected && !row.blank ? "Accept and sign" : row.blank || row.review?.unaided ? "Sign the outline" : "Sign the correction";
  Object.assign($("sign"), { textContent: rejecting() ? "Reject and sign" : words, disabled: busy || !(editor || rejecting() || $("elsewhere").open) });
  $("sign").classList.toggle("rejecting", rejecting());
  $("again").hidden = !(chosen?.changed() || (!row.review && !row.blank && !drawn() && otherNumbers()));
  showFindings(row, editor, preview, Boolean(drawn() || (row.review && otherNumbers())));
  showHistory(row, (entry) => attempt(() => change("show", { entry })));
  if (!editor || asked?.state === state() || timer?.state === state()) return;
  clearTimeout(timer?.id);
  const failed = ({ message, status }) => (message === OFFLINE ? sayOffline() : status && say("problem", message));
  timer = { state: state(), id: setTimeout(() => measure().catch(failed), preview ? 350 : 0) };
}

// What signing would give now.
async function measure() {
  if (asked?.state !== state()) {
    asked = { state: state(), answer: json(`${path}/preview?entry=${row.entry}`, "POST", { ...readInputs(model), ...drawn() && mask() }) };
  }
  const own = asked;
  const answer = await own.answer.catch((error) => { asked = null; throw error; });
  if (own === asked) preview = answer;
  show();
  return answer;
}

async function load() {
  const images = row?.images;
  row = await json(path);
  for (const { key } of model.inputs) $(key).value = saved(key);
  [preview, chosen, uploaded] = [];
  try {
    const view = await (await ask(`${path}/view?entry=${row.entry}`)).arrayBuffer();
    if (editor && images === row.images) editor.take(view);
    else editor = new Editor(view, show, (point) => attempt(() => change("look", { point, revision: row.revision })));
    editor.draw();
  } catch (error) {
    editor = null;
    throw error;
  } finally {
    choices(row).then((own) => $("choices").replaceChildren((chosen = own).form), () => {});
  }
}

// One thing at a time, and what goes wrong is shown.
async function attempt(work) {
  if (busy) return;
  busy = true;
  $("desk").inert = $("sign").disabled = true; // a stroke made now would not be in what is signed
  document.body.style.cursor = "progress";
  say("problem", "");
  await work().catch(({ message }) => (message === OFFLINE && drawn() ? sayOffline() : say("problem", message)));
  $("desk").inert = busy = false;
  document.body.style.cursor = "";
  if (row) show();
}

// To another outline of the record.
async function change(route, fields) {
  if (!mayDiscard()) return;
  const typed = otherNumbers() ? model.inputs.map(({ key }) => [key, $(key).value]) : [];
  await ask(`${path}/${route}`, "POST", fields);
  await load();
  for (const [key, value] of typed) $(key).value = value;
}

async function showUpload() {
  const [file] = $("correction").files;
  if (!file) return;
  try {
    const answer = await json(`${path}/preview?entry=${row.entry}`, "POST", { ...readInputs(model), mask: file });
    $("rejection").open = false;
    editor?.replaceWith(Uint8Array.from(atob(answer.labels), (letter) => letter.charCodeAt(0)));
    uploaded = { file, version: editor?.outline.version, answer };
    if (!editor) say("others", `${file.name}: ${answer.headline}`);
    else if (!drawn()) say("problem", `${file.name} holds the very outline that is shown.`);
  } finally {
    $("correction").value = "";
  }
}

// The decision that was begun: a rejection, a correction, or else the outline as it is.
async function decision() {
  if (rejecting()) {
    if (!$("reason").value.trim()) throw ($("reason").focus(), new Error("Give the reason for the rejection."));
    return mayDiscard() && { verdict: "rejected", reason: $("reason").value };
  }
  if (!drawn() && !(uploaded && !editor)) {
    if ($("elsewhere").open && !uploaded) throw new Error("Choose the correction's file, or close that section.");
    if (!row.blank) return { verdict: "accepted" };
  }
  const { headline, flags } = editor ? await measure() : uploaded.answer;
  const question = [`${headline}. This outline is flagged:`, ...flags, "Sign it all the same?"].join("\n");
  return (!flags.length || confirm(question)) && { verdict: "corrected", ...editor ? mask() : { mask: uploaded.file } };
}

async function sign() {
  const reviewer = model.reader ?? (sessionStorage.reviewer = $("reviewer").value.trim());
  const fields = await decision();
  if (!fields) return;
  const stands = row.standing?.review ?? row.review;
  const overturns = stands && (stands.reviewer !== reviewer || row.standing || (stands.verdict === "rejected" && fields.verdict !== "rejected"));
  if (overturns && !confirm(`${signature(stands)}. ${stands.reason}\nReplace that decision with yours?`)) return;
  const send = (revision) => ask(`${path}/review`, "POST", { ...fields, reviewer, revision, ...readInputs(model) });
  const before = row.revision;
  await send(before).catch(async (refusal) => {
    const now = refusal.status === 409 && await json(path);
    // A colleague's review of the same images can be replaced, by the outline that is on this screen.
    const replaceable = now?.review && now.images === row.images && now.revision !== before && editor;
    if (!replaceable || !confirm(`${refusal.message}\nReplace their review with yours?`)) throw refusal;
    if (fields.verdict === "accepted") Object.assign(fields, { verdict: "corrected" }, mask());
    await send(now.revision);
  });
  editor?.outline.reset(editor.outline.labels);
  $("rejection").open = $("elsewhere").open = false;
  $("reason").value = "";
  say("others", "");
  if ($("onward").checked && await goOnward()) return;
  await load();
  if (row.revision === before) say("problem", "Nothing has changed, so nothing was signed or sent again.");
  else if ($("onward").checked) say("problem", "Signed. No other scan of the worklist is unreviewed.");
}

// Among those that the worklist was showing.
async function goOnward() {
  const { q = "", flagged = false } = JSON.parse(sessionStorage.worklist ?? "{}");
  const { scans } = await json(`api/scans?${new URLSearchParams({ q, flagged, unreviewed: true })}`);
  const next = scans.find((each) => each.entry && !each.expired && ["done", "failed"].includes(each.state));
  if (next) await new Promise(() => location.assign(reviewPath(next)));
}

async function segmentAgain() {
  if (!mayDiscard()) return;
  await ask(`api/jobs/${job}/again`, "POST", { ...chosen?.fields(), ...!row.review && readInputs(model), scan: row.name });
  say("others", "Segmenting\u2026");
  do await new Promise((done) => setTimeout(done, 300));
  while (["queued", "working"].includes((await json(path)).state));
  say("others", "");
  await load();
}

async function watch() {
  if (busy || !row) return;
  const seen = row;
  const now = await json(`${path}?${drawn() ? "editor" : "viewer"}=${thisPage}`, "POLL").catch((error) => error);
  if (busy || seen !== row) return;
  if (now instanceof Error) return now.status ? say("others", now.message) : sayOffline();
  const news = now.review ? `${now.review.reviewer} has just ${now.review.verdict} this scan.` : "This scan has a new result.";
  say("others", now.revision !== row.revision ? `${news} Reload the page to see it.` : now.others_editing ? "Someone else is correcting this scan now." : "");
  if (now.revision === row.revision) row = now;
  if (!asked) timer = null; // a preview that failed is tried again
  show();
}

async function describeModel() {
  model = await json("api/model");
  showReader(model);
  $("typed").hidden = $("reviewer").disabled = Boolean(model.reader);
  $("look").hidden = !model.looks_closely;
  $("notice").textContent = model.notice;
}

$("form").onsubmit = (event) => { event.preventDefault(); attempt(sign); };
$("correction").onchange = () => attempt(showUpload);
$("again").onclick = () => attempt(segmentAgain);
$("inputs").oninput = $("rejection").ontoggle = $("elsewhere").ontoggle = () => row && show();
// What the reader entered before this script arrived stays.
$("reviewer").value ||= sessionStorage.reviewer ?? "";
localStorage.onward = $("onward").checked ||= localStorage.onward === "true";
$("onward").onchange = () => { localStorage.onward = $("onward").checked; $("onward").blur(); };
addEventListener("keydown", (event) => {
  if (event.target.closest("dialog")) return;
  if (busy) event.stopPropagation();
  else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $("sign").click();
  }
}, true);
addEventListener("beforeunload", (event) => drawn() && event.preventDefault());
addEventListener("signedin", describeModel);
for (const each of document.querySelectorAll("[aria-keyshortcuts]")) each.title = `Key: ${each.ariaKeyShortcuts}`;

await attempt(async () => {
  await describeModel();
  showInputs(model);
  $("inputs").hidden = false;
  await load();
});
(async function poll() {
  await watch();
  setTimeout(poll, 1500);
})();
