import { areaOf, both, rimOf, solid } from "./shapes.js";

const MOST = 0.9; // a hand's or a model's outline may leak a little

// The labels of one slice in a pane's plane, and how the structures lie in it.
export class Slice {
  constructor(pane, number = pane.slice) {
    const { columns, rows, scan: { outline } } = pane;
    const [indices, step] = [new Int32Array(rows * columns), outline.strides[pane.axes[2]]];
    for (let row = 0, at = 0; row < rows; row++) {
      for (let column = 0, index = pane.index(0, row, number); column < columns; column++, index += step) indices[at++] = index;
    }
    const labels = new Uint8Array(indices.length).map((_, at) => outline.labels[indices[at]]);
    Object.assign(this, { pane, indices, labels, classes: outline.classes });
  }

  region({ holds }) { return this.labels.map((label) => holds[label]); }

  // The other structures that `region` goes round, as the myocardium's outer border goes round the ventricle.
  within(region, target) {
    return this.#neighbours(target).filter((other) => {
      const own = this.region(other);
      return areaOf(both(own, region)) > MOST * areaOf(own);
    });
  }

  // The other structure that lies all round `region`, if there is one.
  around(region, target) {
    const neighbours = this.#neighbours(target);
    const rim = neighbours.length && rimOf(solid(region, this.pane), this.pane);
    return neighbours.find((other) => areaOf(both(this.region(other), rim)) > MOST * areaOf(rim));
  }

  // The labels that the slice would have with `shape` in place of `old`. What either of them goes round stays,
  // as do the structures that are `spared`, and what `old` gives up goes to the structure around it.
  redrawn(target, old, shape, spared = []) {
    const kept = this.#neighbours(target).length ? [...spared, ...this.within(shape, target), ...this.within(solid(old, this.pane), target)] : [];
    const vacated = this.around(old, target)?.label ?? target.erased_to;
    return this.labels.map((label, at) => {
      if (!shape[at]) return old[at] ? vacated : label;
      return target.holds[label] || kept.some(({ holds }) => holds[label]) ? label : target.label;
    });
  }

  // Where the task itself says what lies inside what, nothing is read from the slice.
  #neighbours(target) {
    const present = target.inside ? [] : [...new Set(this.labels)];
    return this.classes.filter((other) => other !== target && !other.inside && present.some((label) => other.holds[label]));
  }
}
