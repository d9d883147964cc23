// The points, their metrics, and the dimensions by which they are coloured and filtered.

import { best, frontier } from "./ranking.js";
import { capital, grouped, inOrder, joined, unique } from "./text.js";

/** @type {PageData} */
export const DATA = JSON.parse(document.getElementById("data")?.textContent ?? "");
export const THROUGHPUT = "tput_per_gpu";
export const INTERACTIVITY = "median_intvty";
export const COST = "cost_per_million_tokens";

/** @this {Point} @param {string} metric */
function value(metric) {
  return DATA.metrics[metric]?.values[this.number] ?? null;
}

// Each field comes as its distinct values, and for each point the index of its own.
export const POINTS = Array.from(
  { length: DATA.count },
  (_, number) => /** @type {Point} */ ({ number, value, repeats: DATA.repeats[number] ?? [] }),
);
for (const [name, { values, index }] of Object.entries(DATA.fields)) {
  const own = name === "matrix" ? values.map((pairs) => new Map(pairs)) : values;
  for (const point of POINTS) Reflect.set(point, name, own[index[point.number]]);
}
export const LOADS = POINTS.filter((point) => !point.is_twin);
const TWINS = POINTS.filter((point) => point.is_twin);
export const RUNS = unique(POINTS.map((point) => point.run));
export const HAS_DATES = unique(POINTS.map((point) => point.date)).length > 1;

export const METRICS = DATA.metrics;
/** @param {string} metric */
export const labelOf = (metric) => capital(METRICS[metric].label);
/** @param {string} metric */
export const directionOf = (metric) => METRICS[metric].better;
/** @param {Point[]} points */
export const metricsOf = (points) =>
  Object.keys(METRICS).filter(
    (metric) => METRICS[metric].values.length && points.some((p) => p.value(metric) != null),
  );
/** @param {Point} point */
export const isOk = (point) => point.status === "ok";

/** @param {Point} point */
const paceOf = (point) =>
  point.concurrency && !point.request_rate ? `concurrency ${point.pace}` : point.pace;
/** @param {Point} point */
export const nameOf = (point) =>
  joined([point.curve, point.is_twin && point.workload]) + (point.pace && ` at ${paceOf(point)}`);
/** @param {Point} point */
export const originOf = (point) => joined([RUNS.length > 1 && point.run, HAS_DATES && point.date]);
/** @param {Point} point */
export const hasFailedTwin = (point) =>
  isOk(point) && ["failed", "no_score"].includes(point.accuracy ?? "");

/** @param {Point} point */
export function statusOf(point) {
  const status = point.is_spared
    ? point.outcome_in_search
    : point.overloaded
      ? "overloaded"
      : point.status;
  return hasFailedTwin(point) ? `${status} (twin failed)` : status;
}

/** @type {Dimension[]} */
const BY = [
  { id: "hardware", title: "Hardware", of: (point) => point.hardware },
  { id: "framework", title: "Framework", of: (point) => point.framework },
  { id: "variant", title: "Precision and speculation", of: (point) => point.variant },
  { id: "recipe", title: "Recipe", of: (point) => point.recipe },
  ...unique(DATA.fields.matrix.values.flat().map(([key]) => key)).map((key) => ({
    id: `matrix.${key}`,
    title: `Matrix: ${key}`,
    key,
    of: (point) => point.matrix.get(key) ?? "",
  })),
  { id: "run", title: "Run", of: (point) => point.run },
  { id: "configuration", title: "Configuration", of: (point) => point.curve },
];
/** @type {Dimension[]} */
export const DIMENSIONS = BY.map((by) => ({ ...by, of: (point) => by.of(point) || "(none)" }));
/** @param {string} id */
export const dimensionCalled = (id) =>
  /** @type {Dimension} */ (DIMENSIONS.find((by) => by.id === id));
/** @param {Dimension} dimension @param {Point[]} points */
export const valuesOf = (dimension, points) => unique(points.map(dimension.of)).sort(inOrder);

// A model with scores alone has a view for each task. Other scores go with their model's loads.
export const VIEWS = (() => {
  const models = new Set(LOADS.map((point) => point.model));
  const views = grouped(
    [...LOADS, ...TWINS.filter((twin) => !models.has(twin.model))],
    (point) => point.view,
  );
  for (const own of views.values()) {
    if (!own[0].is_twin) for (const twin of TWINS) if (twin.model === own[0].model) own.push(twin);
  }
  return views;
})();

/**
 * Without the results that a later day's has replaced. With `perRun`, each run keeps its own.
 * @param {Point[]} points
 */
export function latest(points, perRun = false) {
  if (!HAS_DATES) return points;
  const days = new Map();
  const keyOf = (point, scope) => (perRun ? `${scope} ${point.run}` : scope);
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

/**
 * Of the latest results among them.
 * @param {Point[]} points @param {Target[]} targets
 */
export function bestOf(points, targets) {
  return best(
    latest(points).filter((point) => point.can_win),
    inForce(targets),
  );
}

/**
 * The point that would be best, had its server passed an accuracy twin.
 * @param {Point[]} points @param {Target[]} targets
 */
export function unverifiedLeader(points, targets) {
  const rivals = latest(points).filter((point) => point.is_sound && !point.unconfirmed);
  const leader = best(rivals, inForce(targets));
  return leader?.can_win ? undefined : leader;
}

/** @param {Point[]} points @param {string} across @param {string} up */
export function frontierOf(points, across, up) {
  return frontier(
    points.filter((point) => point.is_sound),
    METRICS[across],
    METRICS[up],
  );
}

/**
 * Without those that are still being typed.
 * @param {Target[]} targets
 */
export const inForce = (targets) =>
  /** @type {Limit[]} */ (targets.filter((target) => target.value != null));
