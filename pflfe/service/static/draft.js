// What is drawn or typed and not yet saved outlasts a reload. It stays in this tab, and goes when the tab is closed or the reader signs out.
import { path } from "./scan.js";
import { state, unsaved, update } from "./state.js";

let waiting = false; // the images did not come this time, and the strokes wait for another reload

function keep() {
  const { row, editor, typed, leaving } = state;
  if (!editor && waiting) return;
  delete sessionStorage.draft;
  if (leaving) return;
  try {
    sessionStorage.draft = JSON.stringify({ path, entry: row.entry, images: row.images, typed, work: editor?.outline.work });
  } catch {
    // It is too large for the browser's storage. The reader has been asked before leaving.
  }
}

// A reader who agreed to leave and opens the scan afresh starts afresh.
export function resume() {
  const [draft, { row, editor }] = [JSON.parse(sessionStorage.draft ?? "null"), state];
  if (draft?.path === path && performance.getEntriesByType("navigation")[0].type !== "navigate") {
    if (editor && draft.work && draft.entry === row.entry && draft.images === row.images) {
      editor.outline.resume(draft.work);
      editor.turnTo(editor.outline.done.at(-1));
      editor.draw();
    }
    waiting = draft.work && !editor;
    update({ typed: draft.typed });
  }
  addEventListener("pagehide", keep);
  document.addEventListener("visibilitychange", () => document.hidden && keep()); // a browser may put a hidden tab away
}

addEventListener("beforeunload", (event) => !state.leaving && unsaved().length && event.preventDefault());
addEventListener("signedout", () => { state.leaving = true; });
addEventListener("pageshow", ({ persisted }) => persisted && state.leaving && location.reload());
