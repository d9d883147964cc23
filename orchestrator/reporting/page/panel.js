// One point in full: what bound it, its timeline, its metrics, its notes and its commands.

import { axis, lookOf, plain, plot, themed } from "./charts.js";
import { bullets, byId, element, fill, pointLink, remedyFor, table } from "./elements.js";
import {
  DATA,
  INTERACTIVITY,
  isOk,
  labelOf,
  METRICS,
  metricsOf,
  nameOf,
  originOf,
  POINTS,
  statusOf,
  THROUGHPUT,
} from "./points.js";
import { capital, figure, inOrder, joined, unique } from "./text.js";
import { choose } from "./view.js";

const STATISTICS = ["mean", "median", "p90", "p95", "p99", "p99.9", "std"];
const LATENCY = /^(mean|median|p[\d.]+|std)_(ttft|tpot|itl|e2el|intvty)$/;
const OF_REQUESTS = {
  ttft: "Median time to first token (s)",
  tpot: "Median time per output token (s)",
  e2el: "Median request latency (s)",
};
const OF_WORKERS = {
  waiting: "Requests waiting",
  running: "Requests running",
  kv_usage: "KV cache used (0 to 1)",
  cache_hit_rate: "Cache hit rate (0 to 1)",
  preemptions: "Preemptions",
};
const OF_PROCESSES = {
  gpu_busy: "GPUs busy (0 to 1)",
  cpu: "CPU (cores)",
  frontend: "Frontend's CPU spent (0 to 1)",
};
const STRIP_HEIGHT = 92;
/** What had the keyboard before the panel opened, and gets it back. @type {any} */
let opener;

/** @param {Point | undefined} point */
export function drawPanel(point) {
  const panel = byId("picked");
  for (const chart of panel.querySelectorAll(".js-plotly-plot")) Plotly.purge(chart);
  const wasOpen = !panel.hidden;
  if (!wasOpen) opener = document.activeElement;
  panel.hidden = !point;
  if (!point) {
    panel.replaceChildren();
    if (wasOpen) opener?.focus({ preventScroll: true });
    return;
  }
  const { bound, timeline } = DATA.courses[point.number] ?? {};
  const system = joined(
    [point.hardware, point.framework, point.engine_version, point.variant],
    " ",
  );
  const chart = element("div", { id: "timeline" });
  const predicted = point.predicted.map(
    ([metric, value]) => `${labelOf(metric)}: ${figure(value)}`,
  );
  fill(
    "picked",
    element("button.close", { onclick: () => choose({}) }, "Close"),
    element("h2", nameOf(point)),
    element(
      "p.quiet",
      joined(
        [point.view, system, point.run, point.date, point.image, point.id && `id ${point.id}`],
        " · ",
      ),
    ),
    element(
      point.status === "failed" ? "p.bad" : "p",
      joined([capital(statusOf(point)), point.reason], ": "),
    ),
    point.evidence.length > 0 && element("pre", point.evidence.join("\n")),
    remedyFor(point),
    bound && element("p.bound", bound),
    part("Notes", bullets(point.notes)),
    part("Predicted, and not measured", bullets(predicted)),
    chart,
    part("Metrics", metricTables(point, "")),
    point.class_names.flatMap((name) => part(`The class ${name}`, metricTables(point, name))),
    part("Other results of this point", otherResults(point)),
    part(
      "Commands",
      point.commands.length
        ? point.commands.map((number) => copyable(...DATA.commands[number]))
        : element("p.quiet", "None is on record."),
    ),
  );
  panel.scrollTop = 0;
  panel.focus({ preventScroll: true });
  if (timeline) drawTimeline(chart, point, timeline);
}

/** @param {string} title @param {Child} content */
const part = (title, content) => content && [element("h3", title), content];

/**
 * Those of one class, or with no name of the whole load.
 * @param {Point} point @param {string} name
 */
function metricTables(point, name) {
  const prefix = name && `${name}.`;
  const metrics = metricsOf([point])
    .filter((metric) => METRICS[metric].of === name)
    .map((metric) => metric.slice(prefix.length));
  if (!metrics.length) return null;
  const kinds = unique(metrics.map((metric) => metric.match(LATENCY)?.[2])).filter(Boolean);
  const statistics = STATISTICS.filter((each) =>
    kinds.some((kind) => metrics.includes(`${each}_${kind}`)),
  );
  const cellOf = (metric) => metrics.includes(metric) && figure(point.value(prefix + metric));
  const latencies = [
    { heading: "", cell: (each) => each },
    ...kinds.map((kind) => ({
      heading: capital(METRICS[`mean_${kind}`].label.replace("mean ", "")),
      kind: "number",
      cell: (each) => cellOf(`${each}_${kind}`),
    })),
  ];
  const singles = [
    { heading: "Metric", cell: labelOf },
    { heading: "Value", kind: "number", cell: cellOf },
  ];
  return [
    kinds.length > 0 && table(latencies, statistics),
    table(
      singles,
      metrics.filter((metric) => !LATENCY.test(metric)),
    ),
  ];
}

/** @param {Point} point */
function otherResults(point) {
  const all = POINTS.filter((each) => each.question === point.question).sort((a, b) =>
    inOrder(b.date, a.date),
  );
  const columns = [
    {
      heading: "When",
      cell: (each) =>
        each === point
          ? element("strong", originOf(each))
          : pointLink(each, originOf(each) || each.run),
    },
    ...(point.is_twin ? ["score"] : [THROUGHPUT, INTERACTIVITY]).map((metric) => ({
      heading: labelOf(metric),
      kind: "number",
      cell: (each) => (isOk(each) ? figure(each.value(metric)) : statusOf(each)),
    })),
  ];
  return all.length > 1 && table(columns, all);
}

/** @param {string} process @param {string} command */
function copyable(process, command) {
  const text = element("pre", command);
  const button = element("button", { onclick: () => copy() }, "Copy");
  // Selecting works on a page that plain HTTP has served too, which gets no clipboard.
  function copy() {
    getSelection()?.selectAllChildren(text);
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  }
  const label = process === "client" ? "The client" : `The server's process ${process}`;
  return [element("p.quiet", label), element("div.command", text, button)];
}

/**
 * A strip for each series, on one axis of time.
 * @param {Chart} chart @param {Point} point @param {Timeline} timeline
 */
function drawTimeline(chart, point, { step, latencies, workers, processes }) {
  const names = unique([...Object.keys(workers), ...Object.keys(processes)]);
  const stripsOf = (titles, tracks) =>
    Object.entries(titles).map(([field, title]) => [
      title,
      Object.entries(tracks).map(([name, track]) => ({
        name,
        values: track[field],
        ...lookOf(names.indexOf(name)),
      })),
    ]);
  const isSeen = ({ values }) => values?.some((value) => value != null);
  const strips = [
    ...Object.entries(OF_REQUESTS).map(([name, title]) => [
      title,
      [{ name: "requests", values: latencies[name], color: themed("ink") }],
    ]),
    ...stripsOf(OF_WORKERS, workers),
    ...stripsOf(OF_PROCESSES, processes),
  ]
    .map(([title, lines]) => [title, lines.filter(isSeen)])
    .filter(([, lines]) => lines.length);
  if (!strips.length) return;
  const named = new Set();
  const traces = strips.flatMap(([title, lines], strip) =>
    lines.map(({ name, values, color }) => ({
      name: plain(name),
      meta: title,
      legendgroup: name,
      showlegend: !named.has(name) && Boolean(named.add(name)),
      x: values.map((_, slice) => (slice + 0.5) * step),
      y: values,
      yaxis: `y${strip ? strip + 1 : ""}`,
      mode: "lines+markers",
      connectgaps: true,
      marker: { size: 3 },
      line: { color, width: 1.5 },
      hovertemplate: `%{fullData.name}, at %{x:.3~r} s<br>${title}: %{y:.4~r}<extra></extra>`,
    })),
  );
  const domainOf = (strip) => [1 - (strip + 1) / strips.length, 1 - (strip + 0.33) / strips.length];
  plot(chart, `${nameOf(point)}, over time`, traces, {
    height: 60 + STRIP_HEIGHT * strips.length,
    xaxis: axis("Time into the point (s)", {
      anchor: traces.at(-1).yaxis,
      range: [0, step * traces[0].x.length],
    }),
    ...Object.fromEntries(
      strips.map((_, strip) => [
        `yaxis${strip ? strip + 1 : ""}`,
        axis("", { domain: domainOf(strip), rangemode: "tozero", nticks: 4 }),
      ]),
    ),
    annotations: strips.map(([text], strip) => ({
      text,
      xref: "paper",
      x: 0,
      yref: "paper",
      y: domainOf(strip)[1],
      yanchor: "bottom",
      showarrow: false,
    })),
  });
}
