import { enclosed, touched } from "./shapes.js";
import { Slice } from "./slice.js";

// What the tools do to one structure, on the slice that a pane shows. A step that draws the slice `anew` is no mere touch.
export class Drawing {
  constructor(pane) { Object.assign(this, { pane, outline: pane.scan.outline }); }

  begin(targets, anew = false) {
    this.outline.begin({ plane: this.pane.plane, slice: this.pane.slice, keys: targets.map(({ key }) => key), anew });
  }

  // Within a step that has begun.
  stroke(from, to, radius, target, erasing) {
    const { pane } = this;
    const steps = Math.ceil(4 * Math.hypot(to[0] - from[0], to[1] - from[1]) / Math.max(1, radius / pane.across / 2)) || 1;
    for (let step = 0; step <= steps; step++) {
      const point = from.map((value, axis) => value + (to[axis] - value) * step / steps);
      for (const place of pane.around(point, radius)) this.outline.paint(pane.index(...place), target, erasing);
    }
  }

  // The inside of a stroke that closed.
  close(points, target, erasing) {
    const [slice, inside] = [new Slice(this.pane), enclosed(points, this.pane)];
    this.begin([target], !erasing);
    if (erasing) inside.forEach((held, at) => held && this.outline.paint(slice.indices[at], target, true));
    else this.#write(slice, slice.redrawn(target, inside.map(() => 0), inside), target, inside);
    this.outline.end();
  }

  // In place of those parts of the structure that it touches.
  trace(points, target) {
    const [slice, inside] = [new Slice(this.pane), enclosed(points, this.pane)];
    if (!inside.includes(1)) return;
    this.begin([target], true);
    this.#write(slice, slice.redrawn(target, touched(slice.region(target), inside, this.pane), inside), target, inside);
    this.outline.end(true);
  }

  // The slice counts as drawn even if it was empty, so that a filling tapers towards it.
  clear(targets) {
    const slice = new Slice(this.pane);
    this.begin(targets, true);
    for (const target of targets) slice.region(target).forEach((held, at) => held && this.outline.paint(slice.indices[at], target, true));
    this.outline.end(this.pane.depth > 1);
  }

  // From the neighbour at that offset, with the structures inside this one.
  copy(offset, target) {
    const number = this.pane.slice + offset;
    if (number < 0 || number >= this.pane.depth) return;
    const [slice, source] = [new Slice(this.pane), new Slice(this.pane, number)];
    const copied = source.region(target);
    this.begin([target], true);
    this.#write(slice, slice.labels.map((label, at) => (copied[at] ? source.labels[at] : target.holds[label] ? target.erased_to : label)), target, copied);
    this.outline.end(true);
  }

  #write(slice, labels, { holds }, drawn) {
    labels.forEach((label, at) => (label !== slice.labels[at] || (drawn[at] && holds[label])) && this.outline.set(slice.indices[at], label));
  }
}
