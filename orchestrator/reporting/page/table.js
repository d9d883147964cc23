// The table of the points that are shown, and its CSV.

const CSV_FIELDS = [
  "source",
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
];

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
    differs((point) => point.source) && {
      id: "run",
      heading: "Run",
      kind: "whole",
      value: (point) => point.source,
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
        value: (point) => valueOf(point, metric),
        cell: (point) => figure(valueOf(point, metric)),
      })),
    frontier.size > 0 && yes("frontier", "On the frontier", (point) => frontier.has(point)),
    inForce(targets).length > 0 &&
      yes(
        "meets",
        "Meets the targets",
        (point) => isOk(point) && !point.overloaded && meets(point, targets),
      ),
    { id: "status", heading: "Status", value: statusOf },
  ].filter(Boolean);
}

// Points with no value come last, either way.
function sortedBy(points, { value }, isDescending) {
  const given = points.map((point) => [value(point), point]).filter(([own]) => own != null);
  const compare = typeof given[0]?.[0] === "string" ? inOrder : (a, b) => a - b;
  given.sort(([a], [b]) => (isDescending ? compare(b, a) : compare(a, b)));
  return [...given.map(([, point]) => point), ...points.filter((point) => value(point) == null)];
}

function drawTable(view, targets) {
  const points = view.loads.filter((point) => !point.spared);
  const scores = view.shown.filter((point) => point.twin);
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
  byId("csv").onclick = () => download(`${view.name.replace(/[^\w.]+/g, "-")}.csv`, asCsv(saved));
}

function asCsv(points) {
  const keys = unique(points.flatMap((point) => [...point.matrix.keys()]));
  const metrics = metricsOf(points);
  const headings = [
    ...CSV_FIELDS.with(0, "run"),
    "status",
    ...keys.map((key) => `matrix.${key}`),
    ...metrics,
    "message",
    "notes",
  ];
  const cellsOf = (point) => [
    ...CSV_FIELDS.map((field) => point[field]),
    point.status,
    ...keys.map((key) => point.matrix.get(key)),
    ...metrics.map((metric) => valueOf(point, metric)),
    point.reason,
    point.notes.join(" | "),
  ];
  return [headings, ...points.map(cellsOf)]
    .map((cells) => `${cells.map(csvCell).join()}\n`)
    .join("");
}

// A spreadsheet would run a cell that starts like a formula.
function csvCell(value) {
  if (typeof value !== "string") return value ?? "";
  const inert = /^\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return /[",\r\n]/.test(inert) ? `"${inert.replaceAll('"', '""')}"` : inert;
}

function download(name, text) {
  element("a", {
    download: name,
    href: URL.createObjectURL(new Blob([text], { type: "text/csv" })),
  }).click();
}
