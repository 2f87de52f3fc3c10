// A scan's labels, as axial slices of rows of columns, with every change kept for undoing.
export class Outline {
  constructor(labels, shape, classes) {
    Object.assign(this, { labels, shape, classes, done: [], undone: [] });
    this.strides = [shape[1] * shape[2], shape[2], 1];
    this.counts = new Array(256).fill(0);
    for (const label of labels) this.counts[label]++;
  }

  get changed() { return this.done.some((step) => step.size); }

  sizeOf({ holds }) { return holds.reduce((sum, held, label) => sum + held * this.counts[label], 0); }

  // What follows is undone in one step.
  begin() {
    this.done = [...this.done.filter((step) => step.size), new Map()];
  }

  set(index, label) {
    if (this.labels[index] === label) return;
    if (!this.done.at(-1).has(index)) this.done.at(-1).set(index, this.labels[index]);
    this.undone = [];
    this.#write(index, label);
  }

  // Painting an outer class leaves those inside it alone.
  paint(index, target, erasing) {
    const held = target.holds[this.labels[index]];
    if (erasing && held) this.set(index, target.erased_to);
    if (!erasing && !held) this.set(index, target.label);
  }

  undo() { this.#move(this.done, this.undone); }

  redo() { this.#move(this.undone, this.done); }

  #move(from, to) {
    while (from.length && !from.at(-1).size) from.pop();
    if (!from.length) return;
    const step = from.pop();
    to.push(new Map([...step.keys()].map((index) => [index, this.labels[index]])));
    for (const [index, label] of step) this.#write(index, label);
  }

  #write(index, label) {
    this.counts[this.labels[index]]--;
    this.counts[this.labels[index] = label]++;
  }
}
