// Regions of one slice. Each is a byte per pixel, row by row, on a grid with `rows`, `columns`, `down` and `across`.

export const both = (one, other) => one.map((held, at) => held & other[at]);
export const either = (one, other) => one.map((held, at) => held | other[at]);
export const areaOf = (region) => region.reduce((sum, held) => sum + held, 0);

// The four pixels beside one. At the slice's edge, some lie outside the region's array or are the pixel itself.
const beside = (at, columns) => [at - columns, at + columns, at % columns ? at - 1 : at, (at + 1) % columns ? at + 1 : at];

export function enclosed(points, { rows, columns }) {
  const pen = new OffscreenCanvas(columns, rows).getContext("2d", { willReadFrequently: true });
  pen.fill(new Path2D(`M${points.join(" ")}Z`));
  const { data } = pen.getImageData(0, 0, columns, rows);
  return Uint8Array.from({ length: rows * columns }, (_, at) => data[4 * at + 3] > 127);
}

// Whether a stroke comes back to where it began, give or take `reach` pixels or a hand's unsteadiness.
export function isClosed(points, reach) {
  const apart = (one, other) => Math.hypot(one[0] - other[0], one[1] - other[1]);
  const widths = points.map((point) => apart(point, points[0]));
  const widest = Math.max(...widths);
  const near = Math.max(reach, 0.15 * widest);
  return widest > 2 * near && widths.slice(widths.indexOf(widest)).some((width) => width <= near);
}

// The connected parts of `region` that `other` touches.
export function touched(region, other, { columns }) {
  const [found, waiting] = [both(region, other), []];
  found.forEach((held, at) => held && waiting.push(at));
  while (waiting.length) {
    for (const next of beside(waiting.pop(), columns)) if (region[next] && !found[next]) found[next] = waiting.push(next) && 1;
  }
  return found;
}

export function partsOf(region, grid) {
  const parts = [];
  for (let rest = region, first; (first = rest.indexOf(1)) >= 0;) {
    const part = touched(rest, rest.map((_, at) => at === first), grid);
    parts.push(part);
    rest = rest.map((held, at) => held && !part[at]);
  }
  return parts;
}

// With its holes closed.
export function solid(region, grid) {
  const { rows, columns } = grid;
  const border = region.map((_, at) => at < columns || at >= (rows - 1) * columns || at % columns === 0 || (at + 1) % columns === 0);
  return touched(region.map((held) => !held), border, grid).map((outside) => !outside);
}

// The pixels just outside it.
export function rimOf(region, { columns }) {
  const rim = new Uint8Array(region.length);
  region.forEach((held, at) => held && beside(at, columns).forEach((next) => { rim[next] = !region[next]; }));
  return rim;
}

// As a column and a row.
export function centreOf(region, { columns }) {
  const mean = (of) => region.reduce((sum, held, at) => sum + held * of(at), 0) / areaOf(region);
  return [mean((at) => at % columns), mean((at) => Math.floor(at / columns))];
}

// To the nearest pixel whose value is not `value`. In two passes, each pixel tries those that are nearest to its neighbours.
function distances(region, value, { rows, columns, down, across }) {
  const squares = new Float32Array(region.length).map((_, at) => (region[at] === value ? (rows * down + columns * across) ** 2 : 0));
  const nearest = new Int32Array(region.length).map((_, at) => (squares[at] ? -1 : at));
  for (const way of [1, -1]) {
    for (let count = 0; count < region.length; count++) {
      const at = way > 0 ? count : region.length - 1 - count;
      for (const back of squares[at] ? [1, columns - 1, columns, columns + 1] : []) {
        const other = nearest[at - way * back] ?? -1;
        if (other < 0) continue;
        const square = ((other % columns - at % columns) * across) ** 2 + ((Math.floor(other / columns) - Math.floor(at / columns)) * down) ** 2;
        if (square < squares[at]) { squares[at] = square; nearest[at] = other; }
      }
    }
  }
  return squares.map(Math.sqrt);
}

function described(region, grid) {
  if (!region.includes(1)) return null;
  const [inside, outside] = [1, 0].map((value) => distances(region, value, grid));
  return { centre: centreOf(region, grid), depth: inside.map((each, at) => each - outside[at]) };
}

// From a share of the way to the region there. Both shapes are moved onto one centre, and their depths blended.
// Towards an empty slice, the shape tapers.
export function between(first, last, grid) {
  const shapes = [first, last].map((region) => described(region, grid));
  const known = shapes.find(Boolean);
  if (!known) return () => first;
  const deepest = known.depth.reduce((most, each) => Math.max(most, each));
  const [from, to] = shapes.map((shape) => shape ?? { ...known, depth: known.depth.map((each) => each - deepest) });
  const within = (value, count) => Math.min(Math.max(Math.round(value), 0), count - 1);
  const depthAt = ({ depth }, at, moved) => depth[
    within(Math.floor(at / grid.columns) + moved * (to.centre[1] - from.centre[1]), grid.rows) * grid.columns
    + within((at % grid.columns) + moved * (to.centre[0] - from.centre[0]), grid.columns)];
  return (share) => first.map((_, at) => (1 - share) * depthAt(from, at, -share) + share * depthAt(to, at, 1 - share) > 0);
}
