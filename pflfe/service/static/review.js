import { $, FILES, ask, element, json, readInputs, resultPath, reviewBadge, seriesChoice, showInputs, when } from "./common.js";
import { Editor } from "./editor.js";

const address = new URLSearchParams(location.search);
const job = encodeURIComponent(address.get("job"));
const path = `api/jobs/${job}/scans/${encodeURIComponent(address.get("scan"))}`;
const thisPage = Math.random().toString(36).slice(2);
const PACS = { held: "Held for review", waiting: "On its way to the PACS", sent: "Stored in the PACS", refused: "Refused by the PACS" };
const DRAWN = "labels.raw";
let model, row, editor, series;
let revision; // of the outline that is on the screen
let busy = false;

const unsaved = () => editor?.outline.changed;
const drawn = () => ({ mask: new File([editor.outline.labels], DRAWN) });
const saved = (key) => String((row.review ?? row)[key] ?? "");
const mayDiscard = () => !unsaved() || confirm("Your strokes are not saved. Discard them?");

function say(id, text) {
  Object.assign($(id), { hidden: !text, textContent: text });
}

function showButtons() {
  const corrected = unsaved() || row.review?.verdict === "corrected";
  $("sign").textContent = corrected ? "Sign the correction" : "Accept and sign";
  $("sign").disabled = busy || !editor;
  const otherSeries = series && !series.selectedOptions[0].defaultSelected;
  const otherNumbers = model.inputs.some(({ key }) => $(key).value !== saved(key));
  $("again").hidden = !(otherSeries || (!row.review && row.scans_in_job === 1 && otherNumbers));
}

function showState() {
  const signed = row.review && ` ${row.review.reviewer}, ${when(row.review.time)}`;
  $("state").replaceChildren(element("span", {}, reviewBadge(row), signed, row.pacs && ` \u00b7 ${PACS[row.pacs]}`));
}

function showFindings() {
  const { id, study_date: date, accession } = row.patient;
  document.title = `${$("patient").textContent = row.title}: review`;
  $("details").textContent = [id !== row.title && id, date, accession].filter(Boolean).join(" \u00b7 ");
  $("findings").replaceChildren(
    element("p", {}, row.review?.verdict === "rejected" ? `Rejected: ${row.review.reason}` : `${row.review ? "Signed" : "The model"}: ${row.headline}`),
    ...row.flags.map((flag) => element("p", { className: "banner flag" }, flag)),
    ...row.notes.map((note) => element("p", { className: "quiet" }, note)));
  $("links").replaceChildren(element("a", { href: resultPath(row, "report.html"), target: "_blank" }, "Open the report"),
    ...row.files.filter((file) => file in FILES).map((file) => element("a", { href: resultPath(row, file), download: "" }, FILES[file])));
  for (const { key } of model.inputs) $(key).value = saved(key);
  showState();
  showButtons();
}

async function load() {
  row = await json(path);
  revision = row.revision;
  showFindings();
  editor = new Editor(await (await ask(`${path}/view`)).arrayBuffer(), showButtons);
}

// One thing at a time, and what goes wrong is shown.
async function attempt(work) {
  if (busy) return;
  busy = true;
  $("desk").inert = $("sign").disabled = true; // a stroke made now would not be in what is signed
  say("problem", "");
  await work().catch(({ message }) => say("problem", message));
  $("desk").inert = busy = false;
  if (row) showButtons();
}

async function sign(verdict, fields = {}) {
  if (!$("form").reportValidity()) return;
  sessionStorage.reviewer = $("reviewer").value;
  const given = readInputs(model);
  const send = (seen) => ask(`${path}/review`, "POST", { verdict, reviewer: $("reviewer").value, revision: seen, ...given, ...fields });
  try {
    await send(revision);
  } catch (refusal) {
    const now = refusal.status === 409 && await json(path);
    // A colleague's review of the same images can be replaced, by the outline that is on this screen.
    const replaceable = now?.review && now.images === row.images && now.state === "done";
    if (!replaceable || !confirm(`${refusal.message}\nReplace their review with yours?`)) throw refusal;
    if (verdict === "accepted") [verdict, fields] = ["corrected", drawn()];
    await send(now.revision);
  }
  say("others", "");
  for (const each of document.querySelectorAll("details")) each.open = false;
  if (!editor || verdict === "rejected" || (fields.mask && fields.mask.name !== DRAWN)) return load();
  Object.assign(editor.outline, { done: [], undone: [] });
  const flagged = row.flags.length;
  revision = (row = await json(path)).revision;
  if (flagged || row.flags.length) return load(); // what is withheld may have changed
  showFindings();
  editor.draw();
}

async function segmentAgain() {
  const fields = { ...series && { series: series.value }, ...!row.review && readInputs(model) };
  if (!mayDiscard() || (row.review && !confirm("Another series gives a new result, which is unreviewed. Go on?"))) return;
  await ask(`api/jobs/${job}/again`, "POST", fields);
  editor = null;
  say("others", "Segmenting\u2026");
  let state;
  do {
    await new Promise((done) => setTimeout(done, 300));
    ({ state } = await json(`api/jobs/${job}`));
  } while (state === "queued" || state === "working");
  if (state === "done") location.reload(); else location.assign("./");
}

async function watch() {
  if (busy || !row) return;
  const now = await json(`${path}${unsaved() ? `?editor=${thisPage}` : ""}`).catch(() => null);
  if (!now || busy) return;
  const change = now.review ? `${now.review.reviewer} has just ${now.review.verdict} this scan.` : "This scan has a new result.";
  say("others", now.revision !== revision ? `${change} Reload the page to see it.` : now.others_editing ? "Someone else is correcting this scan now." : "");
  if (now.revision === revision) {
    row = now;
    showState();
  }
}

function onSubmit(id, work) {
  $(id).onsubmit = (event) => { event.preventDefault(); attempt(work); };
}

onSubmit("form", () => (unsaved() ? sign("corrected", drawn()) : sign("accepted")));
onSubmit("rejection", async () => mayDiscard() && sign("rejected", { reason: $("reason").value }));
onSubmit("elsewhere", async () => mayDiscard() && sign("corrected", { mask: $("correction").files[0] }));
$("again").onclick = () => attempt(segmentAgain);
$("inputs").oninput = showButtons;
$("reviewer").value = sessionStorage.reviewer ?? "";
addEventListener("keydown", (event) => {
  if (busy) event.stopPropagation();
  else if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) $("form").requestSubmit();
}, true);
addEventListener("beforeunload", (event) => unsaved() && event.preventDefault());
for (const each of document.querySelectorAll("[aria-keyshortcuts]")) each.title = `Key: ${each.ariaKeyShortcuts}`;

await attempt(async () => {
  model = await json("api/model");
  $("notice").textContent = model.notice;
  showInputs(model);
  $("inputs").hidden = false;
  await load();
});
setInterval(watch, 2000);
series = row && await seriesChoice(job).catch(() => null);
if (series) {
  series.selectedOptions[0].defaultSelected = true;
  Object.assign($("series-label"), { hidden: false }).append(series);
}
