// The editor's buttons and keys. A key goes where the keyboard is, and never where the pointer happens to be.
import { $ } from "./common.js";

const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const REPEATED = ["undo", "redo"]; // the edits that a held key may repeat

export function connectKeys(editor, { views, edits }) {
  const { main, outline, scan } = editor;
  const names = {}; // by key

  function run(name) {
    const { version } = outline;
    if (!$(name)?.hidden && !editor.path && !(name in edits && editor.locked)) (views[name] ?? edits[name])();
    scan.outlined ||= outline.version !== version;
    const focused = document.activeElement;
    editor.draw();
    if (focused.disabled) main.canvas.focus();
  }

  for (const name of Object.keys({ ...views, ...edits })) {
    names[($(name)?.ariaKeyShortcuts ?? name).toLowerCase()] = name;
    if ($(name)) $(name).onclick = () => run(name);
  }

  document.onkeydown = (event) => {
    if (event.target.matches("aside input:not([type=checkbox]), select, dialog, dialog *") || event.altKey || editor.path) return;
    const [control, key] = [event.ctrlKey || event.metaKey, event.key.toLowerCase()];
    const name = names[!control ? key : `control+${event.shiftKey ? { z: "y" }[key] : key}`];
    const arrow = !control && ARROWS[event.key];
    if (!arrow && !name) return;
    event.preventDefault();
    if (arrow) {
      if (event.shiftKey) main.cursor = main.cursor.map((value, axis) => value + arrow[axis]);
      else main.slice += arrow[0] + arrow[1];
      if (event.shiftKey) editor.pointer = main.cursor.map((value) => value + 0.5);
      return editor.draw();
    }
    // Letters that were meant for a field, and missed it, must not draw.
    const astray = !control && !event.target.closest("#desk");
    if (!(name in edits && (astray || (event.repeat && !REPEATED.includes(name))))) run(name);
  };
  $("slice").oninput = () => { main.slice = $("slice").valueAsNumber; editor.draw(); };
  $("class").onchange = () => {
    editor.target = scan.classes[$("class").selectedIndex];
    main.canvas.focus();
    editor.draw();
  };
}
