// A scan's labels, as axial slices of rows of columns, with every change kept for undoing.
export class Outline {
  constructor(labels, shape, classes) {
    Object.assign(this, { shape, classes, strides: [shape[1] * shape[2], shape[2], 1], version: 0 });
    this.reset(labels);
  }

  // These labels count as saved.
  reset(labels) {
    Object.assign(this, { labels, done: [], undone: [], counts: new Array(256).fill(0), version: this.version + 1 });
    for (const label of labels) this.counts[label]++;
  }

  get changed() { return this.done.some(({ before }) => before.size); }

  sizeOf({ holds }) { return holds.reduce((sum, held, label) => sum + held * this.counts[label], 0); }

  // What follows is undone in one step. `place` says where it happens, and whether a person `drew` that slice.
  begin(place) {
    this.done = [...this.done.filter(({ before }) => before.size), { ...place, before: new Map() }];
  }

  set(index, label) {
    if (this.labels[index] === label) return;
    const { before } = this.done.at(-1);
    if (!before.has(index)) before.set(index, this.labels[index]);
    this.undone = [];
    this.#write(index, label);
  }

  // Painting an outer class leaves those inside it alone.
  paint(index, target, erasing) {
    const held = target.holds[this.labels[index]];
    if (erasing && held) this.set(index, target.erased_to);
    if (!erasing && !held) this.set(index, target.label);
  }

  // In rising order. None while the last step was no drawing.
  drawnSlices(plane) {
    const steps = this.done.filter(({ before }) => before.size);
    const drawn = steps.at(-1)?.drew ? steps.filter((step) => step.drew && step.plane === plane) : [];
    return [...new Set(drawn.map(({ slice }) => slice))].sort((one, other) => one - other);
  }

  // Each returns the step's place.
  undo() { return this.#move(this.done, this.undone); }

  redo() { return this.#move(this.undone, this.done); }

  #move(from, to) {
    while (from.length && !from.at(-1).before.size) from.pop();
    if (!from.length) return null;
    const step = from.pop();
    to.push({ ...step, before: new Map([...step.before.keys()].map((index) => [index, this.labels[index]])) });
    for (const [index, label] of step.before) this.#write(index, label);
    return step;
  }

  #write(index, label) {
    this.counts[this.labels[index]]--;
    this.counts[this.labels[index] = label]++;
    this.version++;
  }
}
