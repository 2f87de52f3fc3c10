import { $, capitalised, element } from "./common.js";
import { Outline } from "./outline.js";
import { PLANES, Pane } from "./pane.js";

const TOOLS = ["pan", "brush", "eraser", "contrast"];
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

// The panes, the tools and their keys. `onChange` is called whenever they are drawn.
export class Editor {
  constructor(buffer, onChange) {
    const scan = this.scan = unpacked(buffer);
    scan.cursor = middleOf(scan.outline);
    const canvases = scan.plane ? ["main", "second", "third"] : ["main"];
    this.panes = canvases.map((id) => new Pane($(id), scan, "axial"));
    Object.assign(this, { onChange, outline: scan.outline, main: this.panes[0], tool: "pan", firstWindow: scan.window });
    this.brushes = scan.classes.filter((each) => each.paintable);
    $("class").replaceChildren(...this.brushes.map((each) => element("option", {}, each.name)));
    $("class").hidden = this.brushes.length < 2;
    $("panes").classList.toggle("picture", !scan.plane);
    for (const each of document.querySelectorAll(".of-volumes")) each.hidden = !scan.plane;
    this.#choosePlane(scan.plane ?? "axial");
    this.#connect();
    this.draw();
  }

  get radius() { return ($("size").valueAsNumber / 2) * Math.min(this.main.across, this.main.down); }

  draw() {
    const { main, scan } = this;
    const paints = ["brush", "eraser"].includes(this.tool);
    for (const pane of this.panes) {
      pane.draw({ brush: pane === main && paints && this.pointer && { point: this.pointer, radius: this.radius }, crosshair: pane !== main });
    }
    for (const name of [...TOOLS, ...Object.keys(PLANES)]) $(name).ariaPressed = name === this.tool || name === main.plane;
    Object.assign($("slice"), { max: main.depth - 1, value: main.slice });
    $("number").textContent = `${main.slice + 1} of ${main.depth}`;
    $("outlined").checked = scan.outlined;
    [$("undo").disabled, $("redo").disabled] = [!this.outline.changed, !this.outline.undone.length];
    $("sizes").replaceChildren(...scan.classes.map((target) => element("div", {},
      element("p", { className: "quiet" }, element("i", { style: `background: ${target.colour}` }), `${capitalised(target.name)}, as outlined`),
      element("b", {}, target.withheld ? "withheld" : (this.outline.sizeOf(target) * scan.voxel_size).toFixed(scan.plane ? 1 : 2)),
      !target.withheld && (scan.plane ? " mL" : " % of the picture"))));
    this.onChange();
  }

  #choosePlane(plane) {
    const order = [plane, ...Object.keys(PLANES).filter((each) => each !== plane)];
    this.panes.forEach((pane, place) => pane.show(order[place]));
  }

  #stroke(from, to) {
    const steps = Math.ceil(4 * Math.hypot(to[0] - from[0], to[1] - from[1]) / Math.max(1, $("size").valueAsNumber / 4)) || 1;
    const target = this.brushes[$("class").selectedIndex];
    for (let step = 0; step <= steps; step++) {
      const point = from.map((value, axis) => value + (to[axis] - value) * step / steps);
      for (const place of this.main.around(point, this.radius)) this.outline.paint(this.main.index(...place), target, this.tool === "eraser");
    }
    this.scan.outlined = true;
  }

  // With the neighbour at that offset, or without one with nothing.
  #fillSlice(offset) {
    const { main, outline } = this;
    const source = main.slice + offset;
    if (source < 0 || source >= main.depth) return;
    outline.begin();
    for (const place of main.places()) outline.set(main.index(...place), offset ? outline.labels[main.index(...place, source)] : 0);
    this.scan.outlined = true;
  }

  #drag(pane, event, from) {
    const point = pane.pointAt(event);
    const tool = event.buttons !== 1 ? "pan" : pane === this.main ? this.tool : "point";
    if (tool === "pan") pane.centre = pane.centre.map((value, axis) => value + from[axis] - point[axis]);
    if (tool === "brush" || tool === "eraser") this.#stroke(from, point);
    if (tool === "contrast") {
      this.scan.window = Math.max(0.02, this.scan.window + event.movementX / 400);
      this.scan.level += event.movementY / 400;
    }
    if (event.buttons === 1 && (tool !== "pan" || event.type === "pointerdown")) pane.cursor = point;
    return pane.pointAt(event);
  }

  #followPointer(pane) {
    const { canvas } = pane;
    let last = null;
    let wheeled = 0; // a touchpad sends many small steps
    canvas.oncontextmenu = (event) => event.preventDefault();
    canvas.onpointerdown = (event) => {
      canvas.setPointerCapture(event.pointerId);
      this.outline.begin();
      last = this.#drag(pane, event, pane.pointAt(event));
      this.draw();
    };
    canvas.onpointermove = (event) => {
      last = last && event.buttons ? this.#drag(pane, event, last) : null;
      if (pane === this.main) this.pointer = pane.pointAt(event);
      this.draw();
    };
    canvas.onlostpointercapture = () => { last = null; };
    canvas.onpointerleave = () => { this.pointer = null; this.draw(); };
    canvas.onwheel = (event) => {
      event.preventDefault();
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
      clear: () => this.#fillSlice(0),
      "copy-previous": () => this.#fillSlice(-1),
      "copy-next": () => this.#fillSlice(1),
      undo: () => outline.undo(),
      redo: () => outline.redo(),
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
        if (!["brush", "eraser"].includes(this.tool)) return;
        outline.begin();
        this.#stroke(this.pointer = atCursor(), atCursor());
      },
    };
    for (const [id, command] of Object.entries(commands)) {
      $(id).onclick = () => { command(); this.draw(); };
      keys[$(id).ariaKeyShortcuts.toLowerCase()] = command;
    }
    document.onkeydown = (event) => {
      if (event.target.matches("aside input, select") || event.altKey) return;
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
