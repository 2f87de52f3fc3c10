import {
  $, FILES, OFFLINE, ask, choices, element, json, resultPath, reviewBadge, reviewPath, scanPath, showReader, signature, standingNote, when,
} from "./common.js";
import { takeUploads } from "./upload.js";

const STATES = { receiving: "Receiving", queued: "Waiting", working: "Segmenting" };
const PACS = { held: "Held for review", waiting: "Not yet sent", sent: "Stored", refused: "Refused" };
const SHORT = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
let model;
const left = JSON.parse(sessionStorage.worklist ?? "{}"); // how the reader left this page
let page = left.page ?? 1;
let latest = 0;
let shown = new Map(); // each row's content and node, by its job and scan

const line = (className, ...children) => element("p", { className }, ...children);
const button = (text, onclick) => element("button", { className: "plain", onclick }, text);

async function act(failure, ...request) {
  $("refused").textContent = "";
  await ask(...request).catch(({ message }) => { $("refused").textContent = `${failure} ${message}`; });
  refresh();
}

function remove(row) {
  const { id, study_date: date } = row.patient;
  const review = row.standing?.review ?? row.review;
  const question = [
    `Delete ${row.title}${id ? ` (${id})` : ""}, ${date ? `study of ${date}` : `received ${when(row.received * 1000)}`}, and its results from this server?`,
    review ? `${signature(review)}. That is deleted too, and later studies will not show it.` : "Nobody has signed it.",
    ["waiting", "held", "refused"].includes(row.pacs) && "Its result is not in the PACS yet, and that delivery is cancelled.",
    row.unexported && "Its correction has not been exported for training, and is lost.",
  ];
  if (confirm(question.filter(Boolean).join("\n"))) act(`${row.title} was not deleted.`, row.name ? scanPath(row) : `api/jobs/${row.job}`, "DELETE");
}

// What the reader could not decide: a series, or the number of an acquisition or channel.
function question(row) {
  if (!row.name || ["wrong_modality", "no_scan"].includes(row.error_code)) return null;
  const holder = element("div", { className: "row" });
  choices(row).then(({ form, fields }) => form.length && holder.append(form, element("button", {
    onclick: () => act(`${row.title} was not segmented again.`, `api/jobs/${row.job}/again`, "POST", { ...fields(), scan: row.name }),
  }, "Segment this")), () => {});
  return holder;
}

function underWay(row) {
  if (row.offline) return [line("quiet", "Unknown while the service is away")];
  const [done, total] = row.progress;
  return [line("row", STATES[row.state], element("progress", total > 1 ? { value: done / total } : {})),
    row.aborted && line("flag", "The transfer broke off. It waits for the rest.")];
}

function result(row) {
  const busy = row.state in STATES;
  if (!row.entry) return busy ? underWay(row) : [line("error", row.error), question(row)];
  const link = (file, text, target = "") => row.files.includes(file) && element("a", { href: resultPath(row, file), target }, text);
  return [
    ...busy ? underWay(row) : [],
    !busy && row.problem && line("error small", `${row.problem} The earlier result stays:`),
    line("", row.review?.verdict === "rejected" ? "No result" : row.headline),
    ...row.flags.map((flag) => line("flag small", `Flag: ${flag}`)),
    row.standing && line("small", standingNote(row)),
    row.expired && line("quiet small", "Its images have been deleted by age."),
    row.unused_mask && line("flag small", "An outline came with this study, and was not used. To use it, upload it on the review page."),
    row.files.length && element("div", { className: "row small" }, link("report.html", "Open the report", "_blank"),
      ...Object.entries(FILES).map(([file, text]) => link(file, text)), element("a", { href: `${scanPath(row)}/results.zip` }, "Zip")),
  ];
}

function delivery(row) {
  const failures = Object.entries(row.undelivered ?? {});
  const reasons = new Set(failures.map(([, { status }]) => status));
  return [
    line(failures.length ? "error" : row.pacs ? "" : "quiet", PACS[row.pacs] ?? "\u2013"),
    ...[...reasons].map((reason) => {
      const own = failures.filter(([, { status }]) => status === reason);
      return line("small", `${own.map(([file]) => FILES[file]).join(", ")}: ${reason}`,
        own[0][1].time && element("span", { className: "quiet" }, ` Tried ${when(own[0][1].time * 1000)}.`));
    }),
    failures.length > 0 && button("Retry now", () => act(`${row.title} was not sent.`, `api/jobs/${row.job}/deliver`, "POST")),
  ];
}

function rowNode(row) {
  const { id, study_date: date, accession } = row.patient;
  const onclick = () => remember(`${row.job}/${row.name}`);
  const cells = [
    [element("b", {}, row.title), id && id !== row.title && line("quiet small", id)],
    [line("", date || "\u2013"), accession && line("quiet small", accession), line("quiet small", `Received ${new Date(row.received * 1000).toLocaleString([], SHORT)}`)],
    result(row),
    row.entry ? [reviewBadge(row), row.review && line("quiet small", row.review.reviewer)] : [],
    delivery(row),
    [element("div", { className: "row" },
      row.entry && !row.expired && element("a", { href: reviewPath(row), onclick, className: row.review ? "button" : "button primary" }, row.blank ? "Draw" : "Review"),
      !(row.state in STATES) && button("Delete", () => remove(row)))],
  ];
  return element("tr", {}, ...cells.map((children) => element("td", {}, ...children)));
}

// Only rows that changed are built again, and the keyboard stays where it was.
function show(rows) {
  const focused = document.activeElement;
  const focusedKey = [...shown].find(([, { node }]) => node.contains(focused))?.[0];
  const before = shown;
  shown = new Map(rows.map((row) => {
    const [key, text] = [`${row.job}/${row.name}`, JSON.stringify(row)];
    return [key, before.get(key)?.text === text ? before.get(key) : { row, text, node: rowNode(row) }];
  }));
  for (const [key, { node }] of before) if (shown.get(key)?.node !== node) node.remove();
  [...shown.values()].forEach(({ node }, index) => {
    if ($("rows").children[index] !== node) $("rows").insertBefore(node, $("rows").children[index]);
  });
  const controls = [...shown.get(focusedKey)?.node.querySelectorAll("a, button") ?? []];
  if (document.activeElement !== focused) (controls.find((each) => each.textContent === focused.textContent) ?? controls[0])?.focus();
}

function showTally(parts) {
  $("tally").hidden = !parts.length || model.unaided;
  $("tallies").replaceChildren(...parts.map((part, index) => element("tr", {},
    element("th", {}, index ? `The ${part.reviewed} before` : `The latest ${part.reviewed}`),
    ...[
      ...["accepted", "corrected", "rejected"].map((verdict) => `${part[verdict]} (${Math.round(100 * part[verdict] / part.reviewed)}%)`),
      part.median_dice?.toFixed(2) ?? "\u2013",
      part.median_size_change_percent?.toFixed(1).concat("%") ?? "\u2013",
    ].map((text) => element("td", {}, text)))));
}

async function describeModel() {
  const card = await json("api/model", "POLL");
  showReader(card);
  if (!model) takeUploads(card, showNewest);
  model = card;
  const whose = card.unaided ? ", with no model yet: outlines are drawn by hand" : ` model of ${card.common ? "the whole federation" : `site ${card.site}`}`;
  document.title = $("title").textContent = card.title;
  $("model").textContent = `pFLFE ${card.task}${whose}. ${card.notice}`;
  $("footer").textContent = `Images are deleted after ${card.keep_days} days, unless their result waits for the PACS or their correction for its export. `
    + "What was signed stays, and a search finds it.";
  showTally(card.reviews);
}

const filters = () => ({ q: $("search").value, flagged: $("flagged").checked, unreviewed: $("unreviewed").checked, page });

function remember(focus) { sessionStorage.worklist = JSON.stringify({ ...filters(), focus }); }

async function refresh(method = "GET") {
  const asked = ++latest;
  const query = new URLSearchParams(filters());
  try {
    const [list] = await Promise.all([json(`api/scans?${query}`, method), (!model || asked % 5 === 0) && describeModel()]);
    if (asked !== latest) return;
    show(list.scans);
    shown.get(left.focus)?.node.querySelector("a.button")?.focus();
    [page, left.focus] = [list.page, null];
    const count = `${list.total} scan${list.total === 1 ? "" : "s"}${list.pages > 1 ? `, page ${page} of ${list.pages}` : ""}`;
    if ($("count").textContent !== count) $("count").textContent = count;
    $("newer").hidden = $("older").hidden = list.pages < 2;
    [$("newer").disabled, $("older").disabled] = [page === 1, page === list.pages];
    $("offline").textContent = "";
  } catch {
    $("offline").textContent ||= `${OFFLINE} The list is as it last was. What the service has accepted is safe.`;
    show([...shown.values()].map(({ row }) => ({ ...row, offline: true })));
  }
  document.body.classList.toggle("offline", Boolean($("offline").textContent));
}

function turnTo(number) {
  page = number;
  remember();
  refresh();
}

function showNewest() {
  $("search").value = "";
  $("flagged").checked = false;
  turnTo(1);
}

for (const id of ["search", "flagged", "unreviewed"]) $(id).oninput = () => turnTo(1);
$("newer").onclick = () => turnTo(page - 1);
$("older").onclick = () => turnTo(page + 1);
$("search").value ||= left.q ?? "";
for (const filter of ["flagged", "unreviewed"]) $(filter).checked ||= left[filter];
addEventListener("signedin", describeModel);
(async function poll() {
  await refresh("POLL");
  setTimeout(poll, 1000);
})();
