// What the pointer does in one of the editor's panes. `editor.path` holds a stroke while it is being made.
import { isClosed } from "./shapes.js";

const DRAWS = ["brush", "eraser", "trace"];

export function followPointer(editor, pane) {
  const { canvas } = pane;
  const { main, scan, drawing, outline } = editor;
  let drag = null; // the tool that it began with, its pointer, and where that last was
  let wheeled = 0; // a touchpad sends many small steps

  function move(event) {
    const [{ tool, last }, point] = [drag, pane.pointAt(event)];
    if (tool === "pan" || tool === "shift") pane.centre = pane.centre.map((value, axis) => value + last[axis] - point[axis]);
    if (tool === "brush" || tool === "eraser") drawing.stroke(last, point, editor.radius, editor.target, tool === "eraser");
    editor.path?.push(point);
    if (tool === "contrast") {
      scan.window = Math.max(0.02, scan.window + event.movementX / 400);
      scan.level += event.movementY / 400;
    } else if (tool !== "shift" && (tool !== "pan" || event.type === "pointerdown")) pane.cursor = point;
    drag.last = pane.pointAt(event);
  }

  function release({ tool }, path) {
    outline.end();
    if (tool === "trace") drawing.trace(path, editor.target);
    // A step of its own, so that Undo leaves a ring.
    else if (isClosed(path, 2 * editor.radius / main.across)) drawing.close(path, editor.target, tool === "eraser");
    // The other planes then cut through what was drawn, and not along its rim.
    main.cursor = [0, 1].map((axis) => path.reduce((sum, point) => sum + point[axis], 0) / path.length);
  }

  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onpointerdown = (event) => {
    if (drag || editor.path) return;
    canvas.setPointerCapture(event.pointerId);
    const tool = event.buttons !== 1 ? "shift" : pane !== main || (editor.locked && DRAWS.includes(editor.tool)) ? "point" : editor.tool;
    drag = { tool, id: event.pointerId, last: pane.pointAt(event) };
    if (DRAWS.includes(tool)) [editor.path, scan.outlined] = [[], true];
    if (tool === "brush" || tool === "eraser") drawing.begin([editor.target]);
    move(event);
    editor.draw();
  };
  canvas.onpointermove = (event) => {
    if (drag?.id === event.pointerId && event.buttons) move(event);
    if (pane === main) editor.pointer = pane.pointAt(event);
    if (drag && drag.tool !== "trace") editor.draw();
    else if (drag || editor.paints) editor.drawPane(main);
  };
  canvas.onlostpointercapture = (event) => {
    if (drag?.id !== event.pointerId) return;
    if (editor.path) release(drag, editor.path);
    drag = editor.path = null;
    editor.draw();
  };
  canvas.onclick = (event) => pane === main && editor.tool === "look" && event.detail < 2 && editor.onLook([...scan.cursor]);
  canvas.onpointerleave = () => { editor.pointer = null; editor.drawPane(main); };
  canvas.onwheel = (event) => {
    event.preventDefault();
    if (editor.path) return;
    const turn = event.deltaMode ? 40 * event.deltaY : event.deltaY;
    if (event.ctrlKey || event.metaKey || pane.depth === 1) pane.zoomBy(1.002 ** -turn, pane.pointAt(event));
    else if (Math.abs(wheeled += turn) >= 30) [pane.slice, wheeled] = [pane.slice + Math.sign(wheeled), 0];
    editor.draw();
  };
}
