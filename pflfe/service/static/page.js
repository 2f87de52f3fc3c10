"use strict";
const $ = (id) => document.getElementById(id);
const DOWNLOADS = {
  "seg.dcm": "DICOM SEG", "sr.dcm": "DICOM SR", "rtstruct.dcm": "RTSTRUCT",
  "mask.nii.gz": "Mask", "mask.png": "Mask", "result.json": "JSON",
};
const STATES = { receiving: "Receiving", queued: "Waiting", working: "Segmenting", done: "Done", failed: "Not segmented" };
const PACS = { waiting: ", not yet in the PACS", sent: ", stored in the PACS", refused: ", refused by the PACS" };
const INVITATION = $("chosen").textContent;
let model = {};
let chosen = []; // [path, file] pairs
let listed = "";

// Children are nodes or plain text, so that no name is ever read as markup.
function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children.filter(Boolean));
  return node;
}

function choose(files) {
  chosen = files;
  const megabytes = files.reduce((sum, [, file]) => sum + file.size, 0) / 2 ** 20;
  const name = files.length && files[0][0].split("/")[0];
  const tooLarge = megabytes > model.max_upload_mb;
  $("chosen").textContent = files.length ? `${name}: ${files.length} file(s), ${megabytes.toFixed(1)} MB` : INVITATION;
  $("problem").textContent = tooLarge ? `This is past the limit of ${model.max_upload_mb} MB. Send one study at a time.` : "";
  $("send").disabled = !files.length || tooLarge;
}

async function filesUnder(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((done, fail) => entry.file(done, fail))]];
  const reader = entry.createReader();
  const files = [];
  for (let batch; (batch = await new Promise((done, fail) => reader.readEntries(done, fail))).length;) {
    for (const inner of batch) files.push(...await filesUnder(inner));
  }
  return files;
}

for (const id of ["files", "folder"]) {
  $(`pick-${id}`).onclick = () => $(id).click();
  $(id).onchange = () => choose([...$(id).files].map((file) => [file.webkitRelativePath || file.name, file]));
}
document.ondragover = (event) => { event.preventDefault(); document.body.classList.add("over"); };
document.ondragleave = () => document.body.classList.remove("over");
document.ondrop = async (event) => {
  event.preventDefault();
  document.body.classList.remove("over");
  const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
  const found = items.map((item) => {
    const [entry, file] = [item.webkitGetAsEntry(), item.getAsFile()];
    return entry ? filesUnder(entry) : [[file.name, file]];
  });
  choose((await Promise.all(found)).flat());
};

$("form").onsubmit = (event) => {
  event.preventDefault();
  const body = new FormData();
  body.append("psa", $("psa").value);
  for (const [path, file] of chosen) body.append("file", file, path);
  const request = new XMLHttpRequest();
  request.open("POST", "api/jobs");
  request.responseType = "json";
  request.upload.onprogress = ({ loaded, total }) => { $("upload").value = loaded / total; };
  request.onloadend = () => {
    $("upload").hidden = true;
    $("send").disabled = false;
    if (request.status !== 202) {
      $("problem").textContent = request.response?.error ?? "The upload failed. Check the connection and try again.";
      return;
    }
    $("form").reset(); // a PSA must not be carried over to the next patient
    choose([]);
    refresh();
  };
  $("upload").hidden = false;
  $("send").disabled = true;
  request.send(body);
};

function scanRow(job, scan) {
  if (scan.error) return element("p", { className: "error" }, scan.error);
  const link = (file, text, target = "") =>
    element("a", { href: `api/jobs/${job.id}/results/${encodeURIComponent(scan.name)}/${file}`, target }, text);
  return element("div", { className: "scan" },
    element("p", {}, job.scans.length > 1 && `${scan.name}: `, scan.headline),
    ...scan.flags.map((flag) => element("p", { className: "flag" }, `Flag: ${flag}`)),
    element("div", { className: "row" }, element("b", {}, link("report.html", "Open the report", "_blank")),
      ...scan.files.filter((file) => file in DOWNLOADS).map((file) => link(file, DOWNLOADS[file]))));
}

function jobRow(job) {
  const finished = job.state === "done" || job.state === "failed";
  const [done, total] = job.progress;
  const remove = async () => {
    if (confirm("Delete this scan and its results from the server?")) await fetch(`api/jobs/${job.id}`, { method: "DELETE" });
    refresh();
  };
  return element("article", {},
    element("div", { className: "row spread" }, element("b", {}, job.name || "Study without a name"),
      element("span", { className: "row quiet" },
        `${new Date(job.received * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })} · ${STATES[job.state]}${PACS[job.pacs] ?? ""}`,
        !finished && element("progress", total > 1 ? { value: done / total } : {}),
        job.state === "done" && element("a", { href: `api/jobs/${job.id}/results.zip` }, "All as a zip"),
        finished && element("button", { onclick: remove }, "Delete"))),
    job.error && element("p", { className: "error" }, job.error),
    job.aborted && !finished && element("p", { className: "flag" }, "The transfer broke off. It waits for the rest."),
    ...Object.entries(job.delivery).filter(([, { state }]) => state !== "sent").map(([path, { status }]) =>
      element("p", { className: "error" }, `${DOWNLOADS[path.split("/").pop()]}: ${status}`)),
    ...(finished ? job.scans.map((scan) => scanRow(job, scan)) : []));
}

async function refresh() {
  try {
    const text = await (await fetch(`api/jobs?q=${encodeURIComponent($("search").value)}`)).text();
    if (text === listed) return;
    const { jobs, total } = JSON.parse(listed = text);
    $("jobs").replaceChildren(...jobs.map(jobRow));
    const count = !total ? "None. " : total > jobs.length ? `The newest ${jobs.length} of ${total}. ` : "";
    $("footer").textContent = `${count}Scans and results are deleted after ${model.keep_days} days.`;
  } catch {
    listed = "";
    $("footer").textContent = "The service does not answer. What it has accepted is safe, and will be taken up again.";
  }
}

fetch("api/model").then((answer) => answer.json()).then((card) => {
  model = card;
  document.title = $("title").textContent = card.title;
  $("model").textContent = `pFLFE ${card.task} model of site ${card.site}. ${card.notice}`;
  $("psa-label").hidden = !card.takes_psa;
  $("search").oninput = refresh;
  refresh();
  setInterval(refresh, 1000);
});
