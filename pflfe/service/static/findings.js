// The side of the review page: sizes, flags, downloads and the history.
import { $, FILES, capitalised, element, resultPath, reviewBadge, signature, standingNote, when } from "./common.js";

const PACS = { held: "Held for review", waiting: "On its way to the PACS", sent: "Stored in the PACS", refused: "Refused by the PACS" };
const RENAMED = "The patient's details have changed since this was signed. Sign again for a report with the new ones.";
const banner = (text) => text && element("p", { className: "banner flag" }, text);
const drawnAs = new Map();

// Only if `facts` are new, so that what is being read or clicked stays.
function fill(id, facts, children) {
  if (drawnAs.get(id) === JSON.stringify(facts)) return;
  drawnAs.set(id, JSON.stringify(facts));
  $(id).replaceChildren(...children().filter(Boolean));
}

// `preview` is the latest that the service has measured, and `unsaved` whether the page differs from the record.
export function showFindings(row, editor, preview, unsaved) {
  const { id, birth_date: born, study_date: date, accession } = row.patient;
  const drawn = editor?.outline.changed;
  const without = !drawn && (row.blank || row.review?.verdict === "rejected"); // there is no outline to measure
  document.title = `${$("patient").textContent = row.title}: review`;
  $("details").textContent = [id !== row.title && id, born && `born ${born}`, date, accession].filter(Boolean).join(" \u00b7 ");
  fill("state", [row.revision, row.pacs, unsaved], () => (unsaved ? [element("span", { className: "badge unsaved" }, "Unsaved changes")]
    : [reviewBadge(row), row.review && ` ${row.review.reviewer}, ${when(row.review.time)}`, row.pacs && !row.standing && ` \u00b7 ${PACS[row.pacs]}`]));
  $("sizes").replaceChildren(...editor && preview && !without ? sizes(editor, preview) : []);
  const said = unsaved && preview && !without ? preview : row;
  const heading = said === preview ? "If you sign" : row.review ? "Signed" : "The model";
  fill("findings", [row.revision, row.problem, said.headline, said.flags, heading, without], () => [
    row.problem && element("p", { className: "banner" }, `${row.problem} This is the earlier result.`),
    banner(standingNote(row)), banner(row.renamed && RENAMED),
    element("p", {}, !without ? `${heading}: ${said.headline}` : row.blank ? "Not outlined yet." : `Rejected: ${row.review.reason}`),
    ...said.flags.map(banner)]);
  fill("notes", said.notes, () => said.notes.map((note) => element("p", {}, note)));
  // The service has escaped it.
  fill("course", [without, preview?.course], () => [preview?.course && !without && element("div", { innerHTML: preview.course })]);
  fill("links", [row.revision, unsaved], () => (unsaved ? [element("span", { className: "quiet" }, "The report and the files follow once you sign.")]
    : [row.files.includes("report.html") && element("a", { href: resultPath(row, "report.html"), target: "_blank" }, "Open the report"),
      ...row.files.filter((file) => file in FILES).map((file) => element("a", { href: resultPath(row, file), download: "" }, FILES[file]))]));
}

function sizes({ scan, outline }, { withheld }) {
  return scan.classes.map((target) => {
    const size = !withheld.includes(target.key) && (outline.sizeOf(target) * scan.voxel_size).toFixed(scan.plane ? 1 : 2);
    return element("div", {},
      element("p", { className: "quiet" }, element("i", { style: `background: ${target.colour}` }), `${capitalised(target.name)}, as outlined`),
      element("b", {}, size || "withheld"), size && (scan.plane ? " mL" : " % of the picture"));
  });
}

export function showHistory(row, goBack) {
  $("history-title").textContent = `History (${row.history.length})`;
  fill("history", row.history, () => row.history.map((entry) => {
    const { review } = entry;
    const made = `Outlined by model ${entry.weights}${entry.pointed ? " where a reader pointed" : ""}, ${when(entry.time * 1000)}`;
    return element("li", {},
      element("p", {}, review ? signature(review) : made, entry.stands && element("b", {}, " (stands)")),
      element("p", { className: "quiet" }, [entry.series, review?.verdict === "rejected" ? review.reason : entry.headline].filter(Boolean).join(": ")),
      element("div", { className: "row" },
        entry.shown ? element("b", {}, "Shown") : element("button", { className: "plain", onclick: () => goBack(entry.id) }, "Go back to this"),
        entry.files.includes("report.html") && element("a", { href: `${resultPath(row, "report.html")}?entry=${entry.id}`, target: "_blank" }, "Its report")));
  }));
}
