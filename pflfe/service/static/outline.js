// A Map of indices to labels as a flat list of start, length and label, and back.
function packed(labels) {
  const runs = [];
  for (const index of Int32Array.from(labels.keys()).sort()) {
    if (runs.at(-3) + runs.at(-2) === index && runs.at(-1) === labels.get(index)) runs[runs.length - 2]++;
    else runs.push(index, 1, labels.get(index));
  }
  return runs;
}

function unpacked(runs) {
  const labels = new Map();
  for (let at = 0; at < runs.length; at += 3) for (let count = 0; count < runs[at + 1]; count++) labels.set(runs[at] + count, runs[at + 2]);
  return labels;
}

// A scan's labels, as axial slices of rows of columns, with the steps that led there from the saved ones.
// A step has the `plane` and `slice` that show it, and in `before` the earlier label of every voxel that it touched.
// A drawing also has the `keys` of its structures, a filling its `gaps`, and a mask that came as a file its `name`.
export class Outline {
  constructor(labels, shape, classes) {
    Object.assign(this, { shape, classes, strides: [shape[1] * shape[2], shape[2], 1], version: 0 });
    this.reset(labels);
  }

  // These labels count as saved.
  reset(labels) {
    Object.assign(this, { labels, saved: labels.slice(), differing: 0, done: [], undone: [], counts: new Array(256).fill(0) });
    for (const label of labels) this.counts[label]++;
    this.version++;
  }

  get changed() { return this.differing > 0; }

  // The step that brought a file's mask, if there is one.
  get upload() { return this.done.findLast(({ name }) => name); }

  // What the reader has done since the outline was opened or uploaded.
  get steps() { return this.done.slice(this.done.indexOf(this.upload) + 1); }

  sizeOf({ holds }) { return holds.reduce((sum, held, label) => sum + held * this.counts[label], 0); }

  begin(facts) { this.step = { ...facts, before: new Map() }; }

  set(index, label) {
    if (!this.step.before.has(index)) this.step.before.set(index, this.labels[index]);
    if (this.labels[index] !== label) this.#write(index, label);
  }

  // Painting an outer class leaves those inside it alone.
  paint(index, target, erasing) {
    const label = this.labels[index];
    this.set(index, target.holds[label] ? (erasing ? target.erased_to : label) : erasing ? label : target.label);
  }

  // A step that changed nothing is dropped, unless it `counts` all the same.
  end(counts = false) {
    const { step } = this;
    this.step = null;
    if (!step || !(counts || [...step.before].some(([index, label]) => this.labels[index] !== label))) return;
    this.done.push(step);
    this.undone = [];
    this.version++;
  }

  // Each returns the step.
  undo() { return this.#move(this.done, this.undone); }

  redo() { return this.#move(this.undone, this.done); }

  // All that is unsaved, as plain values that `resume` takes.
  get work() {
    const now = new Map();
    for (const { before } of this.done) for (const index of before.keys()) now.set(index, this.labels[index]);
    const [done, undone] = [this.done, this.undone].map((steps) => steps.map((step) => ({ ...step, file: null, before: packed(step.before) })));
    return { now: packed(now), done, undone };
  }

  resume({ now, done, undone }) {
    for (const [index, label] of unpacked(now)) this.#write(index, label);
    [this.done, this.undone] = [done, undone].map((steps) => steps.map((step) => ({ ...step, before: unpacked(step.before) })));
  }

  #move(from, to) {
    const step = from.pop();
    if (!step) return null;
    to.push({ ...step, before: new Map([...step.before.keys()].map((index) => [index, this.labels[index]])) });
    for (const [index, label] of step.before) this.#write(index, label);
    this.version++;
    return step;
  }

  #write(index, label) {
    this.differing += (label !== this.saved[index]) - (this.labels[index] !== this.saved[index]);
    this.counts[this.labels[index]]--;
    this.counts[this.labels[index] = label]++;
    this.version++;
  }
}
