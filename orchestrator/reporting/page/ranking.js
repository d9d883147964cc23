// Which point is best, and which are on the frontier. These are the rules of model/ranking.py, and
// the cases in tests/ranking.json hold the two to the same answers. Nothing here knows the page.

const THROUGHPUT = "tput_per_gpu";

/** @param {Limit[]} targets @param {(metric: string) => number | null | undefined} figure */
const allMet = (targets, figure) =>
  targets.every(({ metric, sign, value }) => {
    const found = figure(metric);
    return found != null && (sign === "<" ? found <= value : found >= value);
  });

/**
 * Its median has to meet every target, and so has one repeat. In a search, each repeat has.
 * @param {Candidate} point @param {Limit[]} targets
 */
export function meets(point, targets) {
  const repeats = point.repeats.map((figures) => allMet(targets, (metric) => figures[metric]));
  const enough =
    point.is_searched || !repeats.length ? !repeats.includes(false) : repeats.includes(true);
  return enough && allMet(targets, (metric) => point.value(metric));
}

/**
 * The most throughput per GPU that meets the targets. Of equals, the quickest, then the first.
 * Servers that keep up with the same open loop for each GPU are equals too.
 * @template {Candidate} C @param {C[]} points @param {Limit[]} targets @returns {C | undefined}
 */
export function best(points, targets) {
  /** @param {C} point */
  const throughput = (point) => point.value(THROUGHPUT) ?? 0;
  /** @param {C} point */
  const latency = (point) => point.value("mean_e2el") ?? Number.MAX_VALUE;
  /** @param {C} point */
  const loadPerGpu = (point) =>
    `${point.pace_kind} ${(point.level / (point.gpus || 1)).toPrecision(9)}`;
  const rivals = points.filter((point) => point.value(THROUGHPUT) != null && meets(point, targets));
  const most = rivals.reduce((top, point) => Math.max(top, throughput(point)), -Infinity);
  const tops = rivals.filter((point) => throughput(point) === most);
  const loads = new Set(tops.filter((point) => !point.concurrency).map(loadPerGpu));
  const equals = rivals.filter(
    (point) => throughput(point) === most || loads.has(loadPerGpu(point)),
  );
  return equals.sort((a, b) => latency(a) - latency(b) || throughput(b) - throughput(a))[0];
}

/**
 * The points that no other beats on both axes. There are none unless both have a direction.
 * @template {Candidate} C @param {C[]} points @param {Axis} across @param {Axis} up
 */
export function frontier(points, across, up) {
  if (!across.better || !up.better) return [];
  const placed = points.flatMap((point) => {
    const [x, y] = [point.value(across.name), point.value(up.name)];
    return x == null || y == null ? [] : [{ x: across.better * x, y: up.better * y, point }];
  });
  let last = { x: Infinity, y: -Infinity };
  const unbeaten = [];
  for (const { x, y, point } of placed.sort((a, b) => b.x - a.x || b.y - a.y)) {
    if (y > last.y || (x === last.x && y === last.y)) {
      last = { x, y };
      unbeaten.push(point);
    }
  }
  return unbeaten;
}
