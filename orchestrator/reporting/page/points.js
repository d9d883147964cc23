// The points, their metrics, and the dimensions by which they are coloured and filtered.

const DATA = JSON.parse(document.getElementById("data").textContent);
const THROUGHPUT = "tput_per_gpu";
const INTERACTIVITY = "median_intvty";
const COST = "cost_per_million_tokens";

const POINTS = Array.from({ length: DATA.count }, (_, number) => ({ number }));
for (const [name, { values, index }] of Object.entries(DATA.fields)) {
  const own = name === "matrix" ? values.map((pairs) => new Map(pairs)) : values;
  for (const point of POINTS) point[name] = own[index[point.number]];
}
const LOADS = POINTS.filter((point) => !point.twin);
const TWINS = POINTS.filter((point) => point.twin);
const SOURCES = unique(POINTS.map((point) => point.source));
const HAS_DATES = unique(POINTS.map((point) => point.date)).length > 1;

const METRICS = new Map(Object.entries(DATA.metrics));
const valueOf = (point, metric) => METRICS.get(metric).values[point.number] ?? null;
const labelOf = (metric) => capital(METRICS.get(metric).label);
const directionOf = (metric) => METRICS.get(metric).better;
const metricsOf = (points) =>
  [...METRICS.keys()].filter(
    (metric) => METRICS.get(metric).values.length && points.some((p) => valueOf(p, metric) != null),
  );
const isOk = (point) => point.status === "ok";

const paceOf = (point) =>
  point.concurrency && !point.request_rate ? `concurrency ${point.pace}` : point.pace;
const nameOf = (point) =>
  joined([point.curve, point.twin && point.workload]) + (point.pace && ` at ${paceOf(point)}`);
const originOf = (point) => joined([SOURCES.length > 1 && point.source, HAS_DATES && point.date]);
const statusOf = (point) =>
  point.spared ? "spared" : point.overloaded ? "overloaded" : point.status;

const DIMENSIONS = [
  { id: "hardware", title: "Hardware", of: (point) => point.hardware },
  { id: "framework", title: "Framework", of: (point) => point.framework },
  { id: "variant", title: "Precision and speculation", of: (point) => point.variant },
  { id: "recipe", title: "Recipe", of: (point) => point.recipe },
  ...unique(DATA.fields.matrix.values.flat().map(([key]) => key)).map((key) => ({
    id: `matrix.${key}`,
    title: `Matrix: ${key}`,
    key,
    of: (point) => point.matrix.get(key),
  })),
  { id: "run", title: "Run", of: (point) => point.source },
  { id: "configuration", title: "Configuration", of: (point) => point.curve },
].map((each) => ({ ...each, of: (point) => each.of(point) || "(none)" }));
const dimensionCalled = (id) => DIMENSIONS.find((dimension) => dimension.id === id);
const valuesOf = (dimension, points) => unique(points.map(dimension.of)).sort(inOrder);

// A model with scores alone has a view for each task. Other scores go with their model's loads.
const VIEWS = (() => {
  const models = new Set(LOADS.map((point) => point.model));
  const views = grouped(
    [...LOADS, ...TWINS.filter((twin) => !models.has(twin.model))],
    (point) => point.view,
  );
  for (const own of views.values()) {
    if (!own[0].twin) for (const twin of TWINS) if (twin.model === own[0].model) own.push(twin);
  }
  return views;
})();

// Without the results that a later day's has replaced. With `perRun`, each run keeps its own.
function latest(points, perRun = false) {
  if (!HAS_DATES) return points;
  const days = new Map();
  const keyOf = (point, scope) => (perRun ? `${scope} ${point.source}` : scope);
  const dayOf = (point, scope) => days.get(keyOf(point, scope)) ?? "";
  for (const point of points.filter(({ replaces }) => replaces != null)) {
    if (point.date > dayOf(point, point.replaces))
      days.set(keyOf(point, point.replaces), point.date);
  }
  return points.filter(
    (point) =>
      point.date >= dayOf(point, point.question) && point.date >= dayOf(point, point.series),
  );
}
