import { $, element } from "./common.js";
import { Drawing } from "./drawing.js";
import { Outline } from "./outline.js";
import { PLANES, Pane } from "./pane.js";
import { isClosed } from "./shapes.js";

const TOOLS = ["pan", "brush", "eraser", "trace", "look", "contrast"];
const HINTS = {
  pan: "Drag to move the image. Ctrl and the wheel zoom. A button's tip names its key.",
  contrast: "Drag to change the contrast and the brightness.",
  brush: "Drag to paint. A stroke that closes is filled. [ and ] change the size. By keys: Shift and arrows, then D.",
  eraser: "Drag to erase. A stroke that closes is emptied. [ and ] change the size.",
  trace: "Drag round the structure. That replaces the outline that it touches.",
  look: "Click on the structure, and the model looks closely there.",
};
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

function unpacked(buffer) {
  const start = 4 + new DataView(buffer).getUint32(0, true);
  const described = JSON.parse(new TextDecoder().decode(new Uint8Array(buffer, 4, start - 4)));
  const labelsAt = buffer.byteLength - described.shape.reduce((product, length) => product * length);
  const outline = new Outline(new Uint8Array(buffer, labelsAt), described.shape, described.classes);
  return { ...described, outline, pixels: new Uint8Array(buffer, start, labelsAt - start), outlined: true, level: described.window / 2 };
}

// Along each axis, where the outline is widest.
function middleOf({ labels, shape, strides }) {
  const counts = shape.map((length) => new Array(length).fill(0));
  labels.forEach((label, index) => label && counts.forEach((own, axis) => own[Math.floor(index / strides[axis]) % shape[axis]]++));
  return counts.map((own) => (Math.max(...own) ? own.indexOf(Math.max(...own)) : own.length >> 1));
}

// The panes, the tools and their keys. `onChange` is called whenever they are drawn, and `onLook` with a clicked voxel.
export class Editor {
  constructor(buffer, onChange, onLook) {
    const scan = this.scan = unpacked(buffer);
    scan.cursor = middleOf(scan.outline);
    const canvases = scan.plane ? ["main", "second", "third"] : ["main"];
    this.panes = canvases.map((id) => new Pane($(id), scan, "axial"));
    Object.assign(this, { onChange, onLook, outline: scan.outline, main: this.panes[0], tool: "pan", firstWindow: scan.window });
    this.drawing = new Drawing(this.main);
    $("class").replaceChildren(...scan.classes.map((each) => element("option", {}, each.name)));
    $("class").hidden = scan.classes.length < 2;
    $("panes").classList.toggle("picture", !scan.plane);
    for (const each of document.querySelectorAll(".of-volumes")) each.hidden = !scan.plane;
    this.#choosePlane(scan.plane ?? "axial");
    this.#connect();
  }

  get radius() { return ($("size").valueAsNumber / 2) * Math.min(this.main.across, this.main.down); }

  get target() { return this.scan.classes[$("class").selectedIndex]; }

  get paints() { return ["brush", "eraser"].includes(this.tool); }

  // Another saved outline of the same images. The view stays as it is.
  take(buffer) { this.outline.reset(unpacked(buffer).outline.labels); }

  // As one unsaved step, shown where it is widest.
  replaceWith(labels) {
    this.drawing.begin(false);
    labels.forEach((label, index) => this.outline.set(index, label));
    Object.assign(this.scan, { cursor: middleOf(this.outline), outlined: true });
    this.draw();
  }

  draw() {
    const { main, scan } = this;
    for (const pane of this.panes) {
      const brush = pane === main && this.paints && this.pointer && { point: this.pointer, radius: this.radius };
      pane.draw({ brush, crosshair: pane !== main, trace: pane === main && this.tool === "trace" && this.path });
    }
    for (const name of [...TOOLS, ...Object.keys(PLANES)]) $(name).ariaPressed = name === this.tool || name === main.plane;
    Object.assign($("slice"), { max: main.depth - 1, value: main.slice });
    $("number").textContent = `${main.slice + 1} of ${main.depth}`;
    $("outlined").checked = scan.outlined;
    [$("undo").disabled, $("redo").disabled] = [!this.outline.changed, !this.outline.undone.length];
    const gaps = this.drawing.gaps.map(([first, last]) => `${first + 1} and ${last + 1}`);
    $("between").disabled = !gaps.length;
    $("hint").textContent = HINTS[this.tool] + (gaps.length ? ` I fills between slices ${gaps.join(", ")}.` : "");
    this.onChange();
  }

  #choosePlane(plane) {
    const order = [plane, ...Object.keys(PLANES).filter((each) => each !== plane)];
    this.panes.forEach((pane, place) => pane.show(order[place]));
  }

  // No slice changes out of sight.
  #turnTo(place) {
    if (!place) return;
    this.#choosePlane(place.plane);
    this.main.slice = place.slice;
  }

  #drag(pane, event, from) {
    const point = pane.pointAt(event);
    const tool = event.buttons !== 1 ? "pan" : pane === this.main ? this.tool : "point";
    if (tool === "pan") pane.centre = pane.centre.map((value, axis) => value + from[axis] - point[axis]);
    if (tool === "brush" || tool === "eraser") this.drawing.stroke(from, point, this.radius, this.target, tool === "eraser");
    if (["brush", "eraser", "trace"].includes(tool)) [this.path, this.scan.outlined] = [[...this.path ?? [], point], true];
    if (tool === "contrast") {
      this.scan.window = Math.max(0.02, this.scan.window + event.movementX / 400);
      this.scan.level += event.movementY / 400;
    } else if (event.buttons === 1 && (tool !== "pan" || event.type === "pointerdown")) pane.cursor = point;
    return pane.pointAt(event);
  }

  #release() {
    const { path, main } = this;
    this.path = null;
    if (path && this.tool === "trace") this.drawing.trace(path, this.target);
    // A step of its own, so that Undo leaves a ring.
    else if (path && isClosed(path, 2 * this.radius / main.across)) this.drawing.fill(path, this.target, this.tool === "eraser");
    // The other planes then cut through what was drawn, and not along its rim.
    if (path) main.cursor = [0, 1].map((axis) => path.reduce((sum, point) => sum + point[axis], 0) / path.length);
    this.draw();
  }

  #followPointer(pane) {
    const { canvas } = pane;
    let last = null;
    let wheeled = 0; // a touchpad sends many small steps
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.drawing.begin();
      last = this.#drag(pane, event, pane.pointAt(event));
      this.draw();
    };
    canvas.onpointermove = (event) => {
      last = last && event.buttons ? this.#drag(pane, event, last) : null;
      if (pane === this.main) this.pointer = pane.pointAt(event);
      this.draw();
    };
    canvas.onlostpointercapture = () => { last = null; this.#release(); };
    canvas.onclick = () => pane === this.main && this.tool === "look" && this.onLook(this.scan.cursor);
    // Whoever turns to the images means the next keys for them, and not for a field that was last clicked.
    canvas.onpointerenter = () => document.activeElement.matches("aside input, select") && this.main.canvas.focus({ preventScroll: true });
    canvas.onpointerleave = () => { this.pointer = null; this.draw(); };
    canvas.onwheel = (event) => {
      event.preventDefault();
      if (this.path) return;
      canvas.onpointerenter();
      const turn = event.deltaMode ? 40 * event.deltaY : event.deltaY;
      if (event.ctrlKey || event.metaKey || pane.depth === 1) pane.zoomBy(1.002 ** -turn, pane.pointAt(event));
      else if (Math.abs(wheeled += turn) >= 30) [pane.slice, wheeled] = [pane.slice + Math.sign(wheeled), 0];
      this.draw();
    };
  }

  #connect() {
    const { main, outline, scan } = this;
    const resize = (by) => { $("size").valueAsNumber += by; };
    const atCursor = () => main.cursor.map((value) => value + 0.5);
    // By a button's id, whose key is in the page, or by a key alone.
    const commands = {
      ...Object.fromEntries(TOOLS.map((tool) => [tool, () => { this.tool = tool; }])),
      ...Object.fromEntries(Object.keys(PLANES).map((plane) => [plane, () => scan.plane && this.#choosePlane(plane)])),
      clear: () => this.drawing.copy(0),
      "copy-previous": () => this.drawing.copy(-1),
      "copy-next": () => this.drawing.copy(1),
      between: () => this.drawing.interpolate(),
      undo: () => this.#turnTo(outline.undo()),
      redo: () => this.#turnTo(outline.redo()),
      "zoom-in": () => main.zoomBy(1.25, atCursor()),
      "zoom-out": () => main.zoomBy(0.8, atCursor()),
      reset: () => {
        for (const pane of this.panes) pane.fit();
        Object.assign(scan, { window: this.firstWindow, level: this.firstWindow / 2 });
      },
      outlined: () => { scan.outlined = !scan.outlined; },
    };
    const keys = {
      "=": commands["zoom-in"], "[": () => resize(-2), "]": () => resize(2),
      pageup: () => { main.slice -= 5; }, pagedown: () => { main.slice += 5; },
      d: () => {
        if (this.tool === "look") this.onLook(scan.cursor);
        if (!this.paints) return;
        this.drawing.begin();
        this.drawing.stroke(this.pointer = atCursor(), atCursor(), this.radius, this.target, this.tool === "eraser");
      },
    };
    for (const [id, command] of Object.entries(commands)) {
      const run = () => {
        const { version } = outline;
        if (!$(id).hidden) command();
        scan.outlined ||= outline.version !== version;
      };
      $(id).onclick = () => { run(); this.draw(); };
      keys[$(id).ariaKeyShortcuts.toLowerCase()] = run;
    }
    document.onkeydown = (event) => {
      if (event.target.matches("aside input, select, dialog *") || event.altKey || this.path) return;
      const control = event.ctrlKey || event.metaKey;
      const key = control ? `control+${event.shiftKey ? "y" : event.key}` : event.key;
      const arrow = !control && ARROWS[event.key];
      if (!arrow && !(key.toLowerCase() in keys) || (control && event.shiftKey && event.key.toLowerCase() !== "z")) return;
      event.preventDefault();
      if (!arrow) keys[key.toLowerCase()]();
      else if (!event.shiftKey) main.slice += arrow[0] + arrow[1];
      else {
        main.cursor = main.cursor.map((value, axis) => value + arrow[axis]);
        this.pointer = atCursor();
      }
      this.draw();
    };
    $("slice").oninput = () => { main.slice = $("slice").valueAsNumber; this.draw(); };
    $("class").onchange = () => $("class").blur();
    for (const pane of this.panes) this.#followPointer(pane);
    onresize = () => this.draw();
  }
}
