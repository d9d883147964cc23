// The table of the points that are shown with its CSV, and those of classes and of twins' scores.

import { having, paceLabel } from "./curves.js";
import { action, byId, element, fill, pointLink, reveal, table } from "./elements.js";
import {
  COST,
  frontierOf,
  HAS_DATES,
  INTERACTIVITY,
  inForce,
  isOk,
  labelOf,
  metricsOf,
  originOf,
  RUNS,
  statusOf,
  THROUGHPUT,
} from "./points.js";
import { meets } from "./ranking.js";
import { counted, figure, inOrder, short, unique } from "./text.js";
import { among, choose } from "./view.js";

const CSV_FIELDS = [
  "run",
  "date",
  "model",
  "hardware",
  "framework",
  "variant",
  "recipe",
  "topology",
  "workload",
  "concurrency",
  "request_rate",
  "speed",
  "image",
  "overloaded",
  "accuracy",
  "engine_version",
];
const OF_A_CLASS = [
  "requests",
  THROUGHPUT,
  INTERACTIVITY,
  "median_ttft",
  "p99_ttft",
  "slo_attainment",
];

/** @param {View} view @param {Target[]} targets @param {Point[]} points @returns {Sortable[]} */
function columnsFor(view, targets, points) {
  const differs = (of) => points.some((point) => of(point) !== of(points[0]));
  const frontier = new Set(
    view.x ? frontierOf(having(view.measured, view.x, view.y), view.x, view.y) : [],
  );
  const named = [
    view.y,
    view.x,
    THROUGHPUT,
    INTERACTIVITY,
    "median_ttft",
    ...targets.map(({ metric }) => metric),
    COST,
  ];
  const yes = (id, heading, holds) => ({
    id,
    heading,
    value: (point) => (holds(point) ? "yes" : null),
  });
  return [
    {
      id: "configuration",
      heading: "Configuration",
      kind: "wide",
      value: (point) => point.curve,
      cell: (point) => pointLink(point, point.curve),
    },
    differs((point) => point.run) && {
      id: "run",
      heading: "Run",
      kind: "whole",
      value: (point) => point.run,
    },
    differs((point) => point.date) && {
      id: "date",
      heading: "Date",
      kind: "whole",
      value: (point) => point.date,
    },
    {
      id: "pace",
      heading: paceLabel(points),
      kind: "number",
      value: (point) => point.level,
      cell: (point) => point.pace,
    },
    ...unique(named)
      .filter((metric) => view.metrics.includes(metric))
      .map((metric) => ({
        id: metric,
        heading: labelOf(metric),
        kind: "number",
        value: (point) => point.value(metric),
        cell: (point) => figure(point.value(metric)),
      })),
    frontier.size > 0 && yes("frontier", "On the frontier", (point) => frontier.has(point)),
    inForce(targets).length > 0 &&
      yes(
        "meets",
        "Meets the targets",
        (point) => isOk(point) && !point.overloaded && meets(point, inForce(targets)),
      ),
    { id: "status", heading: "Status", value: statusOf },
  ].filter((column) => column !== false);
}

/**
 * Points with no value come last, either way.
 * @param {Point[]} points @param {{value: (point: Point) => any}} column
 * @param {boolean} isDescending
 */
function sortedBy(points, { value }, isDescending) {
  const given = points.map((point) => [value(point), point]).filter(([own]) => own != null);
  const compare = typeof given[0]?.[0] === "string" ? inOrder : (a, b) => a - b;
  given.sort(([a], [b]) => (isDescending ? compare(b, a) : compare(a, b)));
  return [...given.map(([, point]) => point), ...points.filter((point) => value(point) == null)];
}

/** @param {View} view @param {Target[]} targets */
export function drawTable(view, targets) {
  const points = view.loads.filter((point) => !point.is_spared);
  const scores = view.shown.filter((point) => point.is_twin);
  if (!reveal("points", points.length + scores.length > 0)) return;
  const columns = columnsFor(view, targets, points);
  const orders = columns.flatMap(({ id }) => [id, `-${id}`]);
  const order = among(orders, view.params.get("sort"), `-${view.y}`);
  const rows = sortedBy(
    points,
    columns[Math.floor(orders.indexOf(order) / 2)],
    order.startsWith("-"),
  );
  const sortable = columns.map(({ id, heading, kind, value, cell = value }) => ({
    kind,
    cell,
    heading: Object.assign(
      action(heading, () => choose({ sort: order === id ? `-${id}` : id })),
      { id: `sort-${id}` },
    ),
    sorted: order === id ? "ascending" : order === `-${id}` ? "descending" : null,
  }));
  fill(
    "points",
    rows.length > 0 && table(sortable, rows, (point) => point.status === "failed" && "bad"),
  );
  const saved = rows.length ? rows : scores;
  fill(
    "count",
    `${counted(saved.length, rows.length ? "point" : "score")}. The file has every metric.`,
  );
  byId("csv").onclick = () => download(view.name, saved);
}

/** @param {View} view */
export function drawClasses(view) {
  const rows = view.measured.flatMap((point) => point.class_names.map((name) => ({ point, name })));
  if (!reveal("classes", rows.length > 0)) return;
  const figureOf = (metric) => (row) => row.point.value(`${row.name}.${metric}`);
  const columns = [
    { heading: "Configuration", kind: "wide", cell: ({ point }) => pointLink(point, point.curve) },
    { heading: paceLabel(view.measured), kind: "number", cell: ({ point }) => point.pace },
    { heading: "Class", cell: ({ name }) => name },
    ...OF_A_CLASS.filter((metric) => rows.some((row) => figureOf(metric)(row) != null)).map(
      (metric) => ({
        heading: labelOf(metric),
        kind: "number",
        cell: (row) => figure(figureOf(metric)(row)),
      }),
    ),
  ];
  fill("classes", table(columns, rows));
}

/** @param {Point[]} points */
function asCsv(points) {
  const keys = unique(points.flatMap((point) => [...point.matrix.keys()]));
  const metrics = metricsOf(points);
  const fields = points.some((point) => point.is_twin) ? [...CSV_FIELDS, "floor"] : CSV_FIELDS;
  const headings = [
    ...fields,
    "status",
    ...keys.map((key) => `matrix.${key}`),
    ...metrics,
    "message",
    "notes",
  ];
  const cellsOf = (point) => [
    ...fields.map((field) => point[field]),
    point.status,
    ...keys.map((key) => point.matrix.get(key)),
    ...metrics.map((metric) => point.value(metric)),
    point.reason,
    point.notes.join(" | "),
  ];
  return [headings, ...points.map(cellsOf)]
    .map((cells) => `${cells.map(csvCell).join()}\n`)
    .join("");
}

/**
 * A spreadsheet would run a cell that starts like a formula.
 * @param {unknown} value
 */
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const inert = /^\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

/** @param {string} name @param {Point[]} points */
function download(name, points) {
  element("a", {
    download: `${name.replace(/[^\w.]+/g, "-")}.csv`,
    href: URL.createObjectURL(new Blob([asCsv(points)], { type: "text/csv" })),
  }).click();
}

/** @param {View} view */
export function drawAccuracy(view) {
  const twins = view.shown.filter((point) => point.is_twin && !point.is_spared);
  if (!reveal("twins", twins.length > 0)) return;
  const [score, error] = ["score", "stderr"].map((metric) => (twin) => twin.value(metric));
  const barOf = (twin) =>
    score(twin) == null ? [] : [score(twin) - error(twin), score(twin) + error(twin)];
  const marks = twins.flatMap((twin) => [twin.floor ?? [], barOf(twin)].flat());
  const [low, high] = roundRangeOf(marks);
  const places = (value) => value?.toFixed(3);
  const columns = [
    { heading: "Configuration", kind: "wide", cell: (twin) => pointLink(twin, twin.curve) },
    { heading: "Task", cell: (twin) => twin.workload },
    { heading: "Concurrency", kind: "number", cell: (twin) => twin.pace },
    (HAS_DATES || RUNS.length > 1) && { heading: "When", kind: "whole", cell: originOf },
    { heading: "Score", kind: "number", cell: (twin) => places(score(twin)) ?? statusOf(twin) },
    {
      heading: "Standard error",
      kind: "number",
      cell: (twin) =>
        score(twin) != null && (error(twin) == null ? "not given" : `± ${places(error(twin))}`),
    },
    { heading: "Floor", kind: "number", cell: (twin) => places(twin.floor) ?? "none" },
    marks.length > 0 && {
      heading: `From ${short(low)} to ${short(high)}`,
      cell: (twin) => scaleFor(score(twin), error(twin), twin.floor, low, high),
    },
  ].filter((column) => column !== false);
  const lowestFirst = twins.toSorted(
    (a, b) => inOrder(a.workload, b.workload) || score(a) - score(b),
  );
  byId("scores-csv").onclick = () => download(`${twins[0].model} scores`, lowestFirst);
  const caption = `${counted(twins.length, "score")} of ${twins[0].model}, the lowest first. The bar is one standard error each way, and the upright line is the floor.`;
  fill(
    "twins",
    element("p.quiet", caption),
    table(columns, lowestFirst, (twin) => twin.status === "failed" && "bad"),
  );
}

/**
 * In twentieths, and never empty.
 * @param {any[]} values
 */
function roundRangeOf(values) {
  const sorted = values.toSorted((a, b) => a - b);
  return [Math.floor(20 * sorted[0] - 0.1) / 20, Math.ceil(20 * sorted.at(-1)) / 20];
}

/**
 * @param {number | null} score @param {number | null} error @param {number | null} floor
 * @param {number} low @param {number} high
 */
function scaleFor(score, error, floor, low, high) {
  const share = (length) => `${(100 * length) / (high - low)}%`;
  const mark = (kind, at, length) =>
    element(`span.${kind}`, {
      style: `left: ${share(at - low)};${length ? ` width: ${share(length)}` : ""}`,
    });
  return element(
    "div.scale",
    floor != null && mark("floor", floor),
    score != null && error ? mark("errorbar", score - error, 2 * error) : null,
    score != null && mark("score", score),
  );
}
