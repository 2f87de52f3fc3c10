import { $, FILES, OFFLINE, ask, element, json, resultPath, reviewBadge, seriesChoice, when } from "./common.js";
import { takeUploads } from "./upload.js";

const STATES = { receiving: "Receiving", queued: "Waiting", working: "Segmenting" };
const PACS = { held: "Held for review", waiting: "Not yet sent", sent: "Stored", refused: "Refused" };
const SHORT = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
let model;
let page = 1;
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
  const question = [
    `Delete ${row.title}${row.patient.id ? ` (${row.patient.id})` : ""} and its results from this server?`,
    row.scans_in_job > 1 && `All ${row.scans_in_job} scans that came with it go too.`,
    ["waiting", "held"].includes(row.pacs) && "Its result is not in the PACS yet, and that delivery is cancelled.",
    row.unexported && "Its correction has not been exported for training, and is lost.",
  ];
  if (confirm(question.filter(Boolean).join("\n"))) act(`${row.title} was not deleted.`, `api/jobs/${row.job}`, "DELETE");
}

// What the reader could not decide: a series, or the number of an acquisition or channel.
function question(row) {
  const numbered = { choose_acquisition: "acquisition", choose_channel: "channel" }[row.error_code];
  if (row.scans_in_job !== 1 || ["wrong_modality", "transfer_broke_off", "no_scan"].includes(row.error_code)) return null;
  const holder = element("div", { className: "row" });
  const offer = (name, input) => input && holder.append(input, element("button", {
    onclick: () => act(`${row.title} was not segmented again.`, `api/jobs/${row.job}/again`, "POST", { [name]: input.value }),
  }, "Segment this"));
  if (numbered) offer(numbered, element("input", { type: "number", min: 0, ariaLabel: `Number of the ${numbered}` }));
  else seriesChoice(row.job).then((select) => offer("series", select), () => {});
  return holder;
}

function result(row) {
  if (row.state in STATES) {
    if (row.offline) return [line("quiet", "Unknown while the service is away")];
    const [done, total] = row.progress;
    return [line("row", STATES[row.state], element("progress", total > 1 ? { value: done / total } : {})),
      row.aborted && line("flag", "The transfer broke off. It waits for the rest.")];
  }
  if (row.error) return [line("error", row.error), question(row)];
  const link = (file, text, target = "") => element("a", { href: resultPath(row, file), target }, text);
  return [
    line("", row.review?.verdict === "rejected" ? "No result" : row.headline),
    ...row.flags.map((flag) => line("flag small", `Flag: ${flag}`)),
    row.unused_mask && line("flag small", "An outline came with this study, and was not used. To use it, upload it on the review page."),
    element("div", { className: "row small" }, link("report.html", "Open the report", "_blank"),
      ...row.files.filter((file) => file in FILES).map((file) => link(file, FILES[file])),
      element("a", { href: `api/jobs/${row.job}/results.zip` }, "Zip")),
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
  const href = `review?job=${row.job}&scan=${encodeURIComponent(row.name)}`;
  const hasResult = row.name && !row.error;
  const cells = [
    [element("b", {}, row.title), id && id !== row.title && line("quiet small", id)],
    [line("", date || "\u2013"), accession && line("quiet small", accession), line("quiet small", `Received ${new Date(row.received * 1000).toLocaleString([], SHORT)}`)],
    result(row),
    hasResult ? [reviewBadge(row), row.review && line("quiet small", row.review.reviewer)] : [],
    delivery(row),
    [element("div", { className: "row" },
      hasResult && element("a", { href, className: row.review ? "button" : "button primary" }, "Review"),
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
  $("tally").hidden = !parts.length;
  $("tallies").replaceChildren(...parts.map((part, index) => element("tr", {},
    element("th", {}, index ? `The ${part.reviewed} before` : `The latest ${part.reviewed}`),
    ...[
      ...["accepted", "corrected", "rejected"].map((verdict) => `${part[verdict]} (${Math.round(100 * part[verdict] / part.reviewed)}%)`),
      part.median_dice?.toFixed(2) ?? "\u2013",
      part.median_size_change_percent?.toFixed(1).concat("%") ?? "\u2013",
    ].map((text) => element("td", {}, text)))));
}

async function describeModel() {
  const card = await json("api/model");
  if (!model) takeUploads(card, showNewest);
  model = card;
  document.title = $("title").textContent = card.title;
  $("model").textContent = `pFLFE ${card.task} model ${card.common ? "of the whole federation" : `of site ${card.site}`}. ${card.notice}`;
  $("footer").textContent = `Scans are deleted after ${card.keep_days} days, unless they wait for the PACS or their correction for its export.`;
  showTally(card.reviews);
}

async function refresh() {
  const asked = ++latest;
  const query = new URLSearchParams({ q: $("search").value, flagged: $("flagged").checked, unreviewed: $("unreviewed").checked, page });
  try {
    const [list] = await Promise.all([json(`api/scans?${query}`), (!model || asked % 5 === 0) && describeModel()]);
    if (asked !== latest) return;
    show(list.scans);
    page = list.page;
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
(async function poll() {
  await refresh();
  setTimeout(poll, 1000);
})();
