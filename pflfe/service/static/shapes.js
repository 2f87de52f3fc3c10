// Regions of one slice. Each is a byte per pixel, row by row, on a grid with `rows`, `columns`, `down` and `across`.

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
  const found = region.map((held, at) => held && other[at]);
  const waiting = [...found.keys()].filter((at) => found[at]);
  while (waiting.length) {
    const at = waiting.pop();
    for (const next of [at - columns, at + columns, at % columns ? at - 1 : at, (at + 1) % columns ? at + 1 : at]) {
      if (region[next] && !found[next]) found[next] = waiting.push(next) && 1;
    }
  }
  return found;
}

// To the nearest pixel whose value is not `value`, by two passes of a chamfer.
function distances(region, value, { rows, columns, down, across }) {
  const far = Float32Array.from(region, (held) => (held === value ? rows * down + columns * across : 0));
  const steps = [[0, 1], [1, -1], [1, 0], [1, 1]].map(([y, x]) => [y, x, Math.hypot(y * down, x * across)]);
  for (const way of [1, -1]) {
    for (let count = 0; count < far.length; count++) {
      const at = way > 0 ? count : far.length - 1 - count;
      for (const [y, x, length] of steps) {
        const [column, from] = [(at % columns) - way * x, at - way * (y * columns + x)];
        if (column >= 0 && column < columns && far[from] + length < far[at]) far[at] = far[from] + length;
      }
    }
  }
  return far;
}

function described(region, grid) {
  const places = [...region.keys()].filter((at) => region[at]);
  if (!places.length) return null;
  const [inside, outside] = [1, 0].map((value) => distances(region, value, grid));
  const mean = (of) => places.reduce((sum, at) => sum + of(at), 0) / places.length;
  const centre = [mean((at) => at % grid.columns), mean((at) => Math.floor(at / grid.columns))];
  return { centre, depth: inside.map((each, at) => each - outside[at]) };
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
