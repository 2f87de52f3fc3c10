import { between, enclosed, touched } from "./shapes.js";

// What the tools do to the outline, on the slices of one pane.
export class Drawing {
  constructor(pane) { Object.assign(this, { pane, outline: pane.scan.outline }); }

  begin(drew = true, slice = this.pane.slice) { this.outline.begin({ plane: this.pane.plane, slice, drew }); }

  stroke(from, to, radius, target, erasing) {
    const { pane } = this;
    const steps = Math.ceil(4 * Math.hypot(to[0] - from[0], to[1] - from[1]) / Math.max(1, radius / pane.across / 2)) || 1;
    for (let step = 0; step <= steps; step++) {
      const point = from.map((value, axis) => value + (to[axis] - value) * step / steps);
      for (const place of pane.around(point, radius)) this.outline.paint(pane.index(...place), target, erasing);
    }
  }

  fill(points, target, erasing) {
    this.begin();
    this.#paint(enclosed(points, this.pane), target, erasing);
  }

  // In place of those parts of the class that it touches.
  trace(points, target) {
    const inside = enclosed(points, this.pane);
    this.begin();
    this.#paint(touched(this.#region(target), inside, this.pane).map((held, at) => held && !inside[at]), target, true);
    this.#paint(inside, target, false);
  }

  // With the neighbour at that offset, or without one with nothing.
  copy(offset) {
    const { pane, outline } = this;
    const source = pane.slice + offset;
    if (source < 0 || source >= pane.depth) return;
    this.begin();
    for (const place of pane.places()) outline.set(pane.index(...place), offset ? outline.labels[pane.index(...place, source)] : 0);
  }

  // The pairs of drawn slices that have others between them.
  get gaps() {
    const drawn = this.outline.drawnSlices(this.pane.plane);
    return drawn.slice(1).map((last, at) => [drawn[at], last]).filter(([first, last]) => last - first > 1);
  }

  interpolate() {
    const { pane, outline, gaps } = this;
    if (gaps.length) this.begin(false, gaps[0][0] + 1);
    for (const [first, last] of gaps) {
      const shapes = outline.classes.map((target) => between(this.#region(target, first), this.#region(target, last), pane));
      for (let slice = first + 1; slice < last; slice++) {
        for (const place of pane.places()) outline.set(pane.index(...place, slice), 0);
        outline.classes.forEach((target, number) => {
          const outer = outline.classes.find(({ key }) => key === target.inside);
          const room = outer && this.#region(outer, slice);
          this.#paint(shapes[number]((slice - first) / (last - first)).map((held, at) => held && (!room || room[at])), target, false, slice);
        });
      }
    }
  }

  #region({ holds }, slice) {
    return Uint8Array.from(this.pane.places(), (place) => holds[this.outline.labels[this.pane.index(...place, slice)]]);
  }

  #paint(region, target, erasing, slice) {
    const { columns } = this.pane;
    region.forEach((held, at) => held && this.outline.paint(this.pane.index(at % columns, Math.floor(at / columns), slice), target, erasing));
  }
}
