// Targets, frontiers and the best point. These follow the CLI's rules, for what is shown.

const PER = { ms: 1000, s: 1, "%": 100 };
const UNIT_OF = { ms: "s", s: "s", "%": "0 to 1" };

// `typed` is a number in the metric's unit, or one with a suffix that fits that unit.
function targetFrom(text) {
  const [, metric, sign, typed] = text.match(/^([^<>]+)([<>])=?(.*)$/) ?? [];
  if (!METRICS.has(metric)) return null;
  const { unit } = METRICS.get(metric);
  const digits = typed.trim().replace(/,(?=\d{3}\b)(?<!^0,)/g, "");
  const [, number, suffix] =
    digits.toLowerCase().match(/^\$?((?:\d+\.?\d*|\.\d+)(?:e-?\d+)?) *(ms|s|%)?$/) ?? [];
  const fits = !suffix || suffix === unit || UNIT_OF[suffix] === unit;
  const value =
    number && fits ? Number(number) / (suffix && suffix !== unit ? PER[suffix] : 1) : null;
  const isUsable = value != null && !(unit === "0 to 1" && value > 1);
  return { metric, sign, typed, value: isUsable ? value : null };
}

// The link's, or else those of the command, or else those of the newest recipe that has any.
function targetsFor(params, points) {
  const usual = DATA.targets.length
    ? DATA.targets
    : (points.findLast((point) => point.targets.length)?.targets ?? []);
  return (params.has("target") ? params.getAll("target") : usual).map(targetFrom).filter(Boolean);
}

const inForce = (targets) => targets.filter((target) => target.value != null);

function targetText({ metric, sign, value }) {
  const { title, unit } = METRICS.get(metric);
  return joined(
    [title, sign === "<" ? "at most" : "at least", figure(value), unit !== "0 to 1" && unit],
    " ",
  );
}

const meets = (point, targets) =>
  inForce(targets).every(({ metric, sign, value }) => {
    const found = valueOf(point, metric);
    return found != null && (sign === "<" ? found <= value : found >= value);
  });

const canWin = (point) =>
  isOk(point) && !point.overloaded && !point.inaccurate && valueOf(point, THROUGHPUT) != null;

// The most throughput per GPU among the latest results, or undefined.
function bestOf(points, targets) {
  const rivals = latest(points).filter((point) => canWin(point) && meets(point, targets));
  if (!rivals.length) return undefined;
  // A search has measured its winner again. Its other points may be ahead only by luck.
  const settled = new Set(
    rivals
      .filter((p) => p.searched && p.best && areItsOwn(targets, p))
      .map((p) => p.source + p.recipe),
  );
  return winnerOf(
    rivals.filter((point) => point.best || !settled.has(point.source + point.recipe)),
  );
}

function areItsOwn(targets, point) {
  const texts = (own) => inForce(own).map(targetText).sort().join();
  return texts(targets) === texts(point.targets.map(targetFrom));
}

// Servers that keep up with one open loop on as many GPUs differ in throughput only by chance.
function winnerOf(points) {
  const loadOf = (point) =>
    `${point.pace} ${Math.round(valueOf(point, "total_tput") / valueOf(point, THROUGHPUT))}`;
  const top = highest(points, (point) => valueOf(point, THROUGHPUT));
  const tied = top.concurrency ? [] : points.filter((point) => loadOf(point) === loadOf(top));
  return highest([top, ...tied], (point) => -(valueOf(point, "mean_e2el") ?? Infinity));
}

// The points that no other beats on both metrics. There are none unless both have a direction.
function frontierOf(points, across, up) {
  if (!directionOf(across) || !directionOf(up)) return [];
  const placeOf = (point) =>
    [across, up].map((metric) => directionOf(metric) * valueOf(point, metric));
  const placed = points
    .filter((point) => !point.overloaded)
    .map((point) => [...placeOf(point), point]);
  let [lastX, lastY] = [Infinity, -Infinity];
  const found = [];
  for (const [x, y, point] of placed.sort((a, b) => b[0] - a[0] || b[1] - a[1])) {
    if (y > lastY || (x === lastX && y === lastY)) {
      [lastX, lastY] = [x, y];
      found.push(point);
    }
  }
  return found;
}
