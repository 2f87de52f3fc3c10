// Fill between the slices on which the reader has drawn a structure. Each structure has its own such slices.
import { areaOf, between, both, centreOf, either, partsOf, solid, touched } from "./shapes.js";
import { Slice } from "./slice.js";
import { listed, slicesInWords } from "./words.js";

const STEEPEST = 2; // mm across for each mm through the slices; shapes that lie further apart are two structures

const range = (first, last) => Array.from({ length: last - first - 1 }, (_, at) => first + 1 + at);

export class Filling {
  constructor(pane) { Object.assign(this, { pane, outline: pane.scan.outline }); }

  // The slices of this plane that are `drawn`, in rising order, and those that have been `filled`.
  slicesOf({ key }) {
    const steps = this.#steps();
    const drawn = new Set(steps.filter(({ keys }) => keys?.includes(key)).map(({ slice }) => slice));
    const gaps = steps.flatMap((step) => step.gaps ?? []).filter((gap) => gap.key === key);
    const filled = new Set(gaps.flatMap(({ first, last }) => range(first, last)).filter((slice) => !drawn.has(slice)));
    return { drawn: [...drawn].sort((one, other) => one - other), filled: [...filled] };
  }

  // The pairs of drawn slices with others between them, unless they were filled after both were last drawn on.
  gapsOf(target) {
    const [{ drawn }, { key }, steps] = [this.slicesOf(target), target, this.#steps()];
    const pairs = drawn.slice(1).map((last, at) => ({ key, first: drawn[at], last }));
    return pairs.filter(({ first, last }) => last - first > 1 && !steps.findLast((step) => (step.gaps
      ? step.gaps.some((gap) => gap.key === key && gap.first === first && gap.last === last)
      : step.keys.includes(key) && [first, last].includes(step.slice))).gaps);
  }

  // What `fill` would work on, in words.
  get offer() { return this.#gapsInWords(() => true); }

  // In words, the gaps that leave an inner structure in pieces. No flag tells of these, as the outer one is whole.
  get unfilled() {
    const holds = (target, number) => new Slice(this.pane, number).region(target).includes(1);
    return this.#gapsInWords((target, { first, last }) =>
      target.inside && holds(target, first) && holds(target, last) && !range(first, last).every((number) => holds(target, number)));
  }

  // As one step. `agrees` is asked before any outline that is not the reader's own work is changed.
  // Returns the first slice that changed, and what changed in words.
  fill(agrees) {
    const { outline, pane } = this;
    const [gaps, changed] = [[], []];
    this.#recall();
    outline.begin({ plane: pane.plane, gaps });
    for (const target of outline.classes) {
      for (const group of this.#grouped(target)) {
        const changes = group.flatMap((gap) => this.#changes(target, gap));
        const replaced = changes.filter(({ index }) => outline.labels[index] && !this.own.has(index));
        if (replaced.length && !agrees(this.#question(target, replaced))) continue;
        for (const { index, label } of changes) { outline.set(index, label); this.own.add(index); }
        gaps.push(...group);
        changed.push(...[...new Set(changes.map(({ slice }) => slice))].map((slice) => ({ key: target.key, slice })));
      }
    }
    const slice = outline.step.slice = changed[0]?.slice ?? pane.slice;
    outline.end(gaps.length > 0);
    return { slice, words: this.#inWords(changed) };
  }

  // With a filling that is under way, since an inner structure follows the outer one.
  #steps() {
    const { steps, step } = this.outline;
    return [...steps, ...step?.gaps ? [step] : []].filter(({ plane }) => plane === this.pane.plane);
  }

  #drawings({ key }, slice) { return this.#steps().filter((step) => step.keys?.includes(key) && step.slice === slice); }

  // The voxels that are the reader's `own` work, and for each that was drawn by hand, in any plane, the steps that drew it.
  #recall() {
    [this.own, this.byHand] = [new Set(), new Map()];
    for (const step of this.outline.steps) {
      for (const index of step.before.keys()) {
        this.own.add(index);
        if (step.keys) this.byHand.set(index, [...this.byHand.get(index) ?? [], step]);
      }
    }
  }

  // The gaps that one question is about. A slice that was only touched may never have been meant for filling, so its gaps are asked about apart.
  #grouped(target) {
    const gaps = this.gapsOf(target);
    const meant = gaps.filter(({ first, last }) => [first, last].every((slice) => this.#drawings(target, slice).some(({ anew }) => anew)));
    return [meant, ...gaps.filter((gap) => !meant.includes(gap)).map((gap) => [gap])];
  }

  #changes(target, { first, last }) {
    const { pane, outline } = this;
    const ends = [first, last].map((number) => new Slice(pane, number));
    const drawings = [first, last].map((number) => this.#drawings(target, number));
    const { footprint, shapes, spared } = this.#shapes(target, ends, drawings, last - first);
    const outer = outline.classes.find(({ key }) => key === target.inside);
    // An inner structure keeps within the outer one, unless the reader drew it beyond that and has not settled the outer one here.
    const spilled = outer && drawings.flat().some(({ before }) => [...before].some(([index, label]) => !outer.holds[label] && target.holds[outline.labels[index]]));
    const settled = outer ? Object.values(this.slicesOf(outer)).flat() : [];
    return range(first, last).flatMap((number) => {
      const slice = new Slice(pane, number);
      let shape = shapes.map((at) => at((number - first) / (last - first))).reduce(either, footprint.map(() => 0));
      if (outer && (!spilled || settled.includes(number))) shape = both(shape, slice.region(outer));
      const old = touched(slice.region(target), either(footprint, shape), pane);
      const [host, changes] = [slice.around(either(old, shape), target), []];
      slice.redrawn(target, old, shape, spared).forEach((label, at) => {
        const index = slice.indices[at];
        if (label !== slice.labels[at] && !this.#undoesAStroke(index, label, host)) changes.push({ index, label, slice: number });
      });
      return changes;
    });
  }

  // Only of the parts that the reader drew on, each by itself, so that another lesion in these slices stays as it is.
  #shapes(target, ends, drawings, apart) {
    const { pane } = this;
    const inner = ends.map((slice) => slice.within(solid(slice.region(target), pane), target));
    const regions = ends.map((slice, end) => [target, ...inner[end]].map((each) => slice.region(each)).reduce(either));
    const marks = ends.map(({ labels, indices }, end) => labels.map((_, at) => drawings[end].some(({ before }) => before.has(indices[at])))).reduce(either);
    let parts = partsOf(touched([marks, ...regions].reduce(either), marks, pane), pane);
    const lone = regions.map((region, end) => parts.filter((part) => areaOf(both(part, region)) && !areaOf(both(part, regions[1 - end]))));
    if (lone.every(({ length }) => length === 1)) {
      const [from, to] = lone.map(([part]) => centreOf(part, pane));
      const near = Math.hypot((to[0] - from[0]) * pane.across, (to[1] - from[1]) * pane.down) <= STEEPEST * apart * pane.through;
      parts = [...parts.filter((part) => !lone.flat().includes(part)), ...near ? [either(...lone.flat())] : []];
    }
    const shapes = parts.map((part) => between(...regions.map((region) => both(region, part)), pane));
    return { footprint: parts.reduce(either, marks.map(() => 0)), shapes, spared: inner.flat() };
  }

  // A trace of the `host` round this structure was its outer border, and said nothing of what lies inside.
  #undoesAStroke(index, label, host) {
    const { classes, labels } = this.outline;
    return this.byHand.get(index)?.some(({ keys, anew }) => classes.some((each) => keys.includes(each.key)
      && !(each === host && anew) && each.holds[label] !== each.holds[labels[index]]));
  }

  #question(target, replaced) {
    const { classes, labels } = this.outline;
    const taken = [...new Set(replaced.map(({ index }) => labels[index]))].filter((label) => !target.holds[label]);
    const others = classes.filter(({ holds, key }) => key !== target.inside && taken.some((label) => holds[label])).map(({ name }) => name);
    return `Filling the ${target.name} replaces the outline on ${slicesInWords(replaced.map(({ slice }) => slice))}, which you did not draw.`
      + `${others.length ? ` It also takes from the ${listed(others)}.` : ""}\nReplace it there?`;
  }

  #gapsInWords(counts) {
    const pairs = (target) => this.gapsOf(target).filter((gap) => counts(target, gap)).map(({ first, last }) => `${first + 1} and ${last + 1}`).join(", ");
    return this.outline.classes.filter(pairs).map((target) => `the ${target.name} between slices ${pairs(target)}`).join("; ");
  }

  #inWords(places) {
    const own = (key) => places.filter((place) => place.key === key).map(({ slice }) => slice);
    return this.outline.classes.filter(({ key }) => own(key).length).map(({ key, name }) => `the ${name} on ${slicesInWords(own(key))}`).join("; ");
  }
}
