// What a run has spent its GPUs on: the points of its search, and its GPU time.

import { axis, lookOf, plot, subjectOf, themed, traceOf, wrapped } from "./charts.js";
import { PACE_AXIS, paceLabel } from "./curves.js";
import { bullets, byId, element, fill, reveal, table } from "./elements.js";
import { DATA, isOk, latest } from "./points.js";
import { capital, counted, grouped, tenths, unique, whole } from "./text.js";

const OUTCOMES = {
  measured: { symbol: "circle", theme: "accent" },
  failed: { symbol: "x", theme: "bad" },
  "stopped early": { symbol: "circle-cross-open", theme: "accent" },
  "never started": { symbol: "circle-open", theme: "quiet" },
  "not decided": { symbol: "square-open", theme: "quiet" },
};

/** @param {View} view @param {Point | undefined} best */
export function drawSearch(view, best) {
  const searched = latest(view.loads.filter((point) => point.is_searched));
  // A point that was measured in one repeat, and failed in another, has failed.
  const repeats = grouped(searched, (point) => `${point.run} ${point.question}`).values();
  const points = [...repeats].map((own) => own.find((point) => !isOk(point)) ?? own[0]);
  if (!reveal("search", points.length > 0)) return;
  const outcomes = Object.entries(OUTCOMES)
    .map(([name, how]) => ({
      name,
      ...how,
      own: points.filter((point) => point.outcome_in_search === name),
    }))
    .filter(({ own }) => own.length);
  const tally = outcomes.map(({ name, own }) => `${whole(own.length)} ${name}`).join(", ");
  const said = unique(points.map((point) => point.run)).flatMap(
    (run) => DATA.runs[run]?.searched ?? [],
  );
  fill(
    "searched",
    element(
      "p",
      `${counted(points.length, "point")} in this chart: ${tally}. Click one that was not measured to see why.`,
    ),
    bullets(said.map(capital)),
  );
  const rows = unique(points.map((point) => point.curve));
  const [x, y] = [(point) => point.level, (point) => rows.indexOf(point.curve)];
  const trace = (name, own, marker) =>
    traceOf(name, [own], x, y, {
      mode: "markers",
      marker,
      hovertemplate: `%{text}<br>${name}<extra></extra>`,
    });
  const traces = outcomes.map(({ name, own, symbol, theme }) =>
    trace(capital(name), own, { symbol, size: 10, color: themed(theme) }),
  );
  if (best && points.includes(best))
    traces.push(trace("Best", [best], { symbol: "star-open", size: 22, color: themed("ink") }));
  // Long labels are wrapped, or they would leave no room for the chart.
  const room = byId("search").clientWidth / 3;
  const names = rows.map((curve) => wrapped(curve, room));
  const lines = Math.max(...names.map((name) => name.length));
  plot(byId("search"), `${subjectOf(view)}: the points of the search`, traces, {
    height: 110 + (10 + 16 * lines) * rows.length,
    xaxis: axis(paceLabel(points), PACE_AXIS),
    yaxis: axis("", {
      tickvals: rows.map((_, row) => row),
      ticktext: names.map((name) => name.join("<br>")),
      range: [rows.length - 0.5, -0.5],
      zeroline: false,
    }),
  });
}

const USES = { loading: "Loading", measuring: "Measuring", overhead: "Overhead" };

export function drawTime() {
  const uses = Object.keys(USES);
  const sum = (values) => values.reduce((total, value) => total + value, 0);
  const totalOf = (time) => sum(uses.map((use) => time[use]));
  const runs = Object.entries(DATA.runs)
    .map(([run, { time }]) => ({ run, time }))
    .filter(({ time }) => totalOf(time) > 0);
  if (!reveal("time", runs.length > 0)) return;
  const all = {
    run: "All runs",
    time: Object.fromEntries(uses.map((use) => [use, sum(runs.map(({ time }) => time[use]))])),
  };
  const [unit, seconds] = totalOf(all.time) >= 3600 ? ["GPU-hours", 3600] : ["GPU-minutes", 60];
  const swatch = (use) =>
    element("span", { style: `color: ${lookOf(uses.indexOf(use)).color}` }, "■ ");
  const share = (time, use) =>
    element("span", {
      style: `flex: ${time[use] / totalOf(time)}; background: ${lookOf(uses.indexOf(use)).color}`,
    });
  const columns = [
    { heading: "Run", cell: ({ run }) => run },
    {
      heading: `Total (${unit})`,
      kind: "number",
      cell: ({ time }) => tenths(totalOf(time) / seconds),
    },
    ...uses.map((use) => ({
      heading: [swatch(use), USES[use]],
      kind: "number",
      cell: ({ time }) =>
        `${tenths(time[use] / seconds)} (${whole((100 * time[use]) / totalOf(time))}%)`,
    })),
    {
      heading: "",
      cell: ({ time }) =>
        element(
          "div.shares",
          uses.map((use) => share(time, use)),
        ),
    },
  ];
  const caption = element(
    "p.quiet",
    "Overhead is probes, warm-up, the clients' set-up, and points that failed.",
  );
  fill(
    "time",
    table(columns, runs.length > 1 ? [all, ...runs] : runs, (row) => row === all && "total"),
    caption,
  );
}
