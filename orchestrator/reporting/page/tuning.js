// The way that each tuning took from the recipe to its answer, and the changes that it kept.

import { axis, plain, plot, themed, wrapped } from "./charts.js";
import { bullets, disclosure, element, fill, reveal, table } from "./elements.js";
import { DATA } from "./points.js";
import { capital, tenths } from "./text.js";

const HOVER_WIDTH = 480;

export function drawTunings() {
  const runs = Object.entries(DATA.runs);
  const tunings = runs.flatMap(([run, facts]) =>
    facts.tunings.map((tuning) => ({ run, tuning, chart: element("div.chart") })),
  );
  if (!reveal("tuning", tunings.length > 0)) return;
  fill(
    "tuning",
    tunings.map(({ run, tuning, chart }, number) => [
      element("p", `${runs.length > 1 ? `${run}: ` : ""}${capital(tuning.headline)}.`),
      tuning.kept.length > 0 && keptTable(tuning),
      bullets(tuning.remarks.map(capital)),
      chart,
      disclosure(`path ${number}`, false, "Each server, and why it was tried", pathTable(tuning)),
    ]),
  );
  for (const { tuning, chart } of tunings) drawPath(chart, tuning.path);
}

/** @param {Tuning} tuning */
const keptTable = ({ kept }) =>
  table(
    ["Change", "Effect", "Evidence"].map((heading, n) => ({ heading, cell: (row) => row[n] })),
    kept,
  );

/** @param {Tuning} tuning */
const pathTable = ({ path }) =>
  table(
    [
      { heading: "Server", kind: "number", cell: (step) => path.indexOf(step) + 1 },
      { heading: "Label", cell: (step) => step.label },
      {
        heading: "tok/s/GPU",
        kind: "number",
        cell: (step) => step.throughput && tenths(step.throughput),
      },
      { heading: "Why", cell: (step) => [step.why, step.trouble && ` But ${step.trouble}.`] },
    ],
    path,
  );

/** @param {HTMLElement} chart @param {Waypoint[]} path */
function drawPath(chart, path) {
  const lines = (text) => wrapped(text, HOVER_WIDTH).join("<br>");
  const trace = (name, steps, marker) => ({
    name,
    x: steps.map((step) => path.indexOf(step) + 1),
    y: steps.map((step) => step.throughput ?? 0),
    text: steps.map((step) => `<b>${plain(step.label)}</b><br>${lines(step.trouble || step.why)}`),
    hovertemplate: "%{text}<extra></extra>",
    mode: "markers",
    cliponaxis: false,
    marker,
  });
  const measured = path.filter((step) => step.throughput);
  const failed = path.filter((step) => !step.throughput);
  const answer = path.filter((step) => step.is_the_answer);
  const soFar = (count) => Math.max(0, ...path.slice(0, count).map((x) => x.throughput ?? 0));
  const traces = [
    {
      name: "Best so far",
      x: path.map((_, n) => n + 1),
      y: path.map((_, n) => soFar(n + 1)),
      mode: "lines",
      line: { shape: "hv", color: themed("quiet") },
      hoverinfo: "skip",
    },
    trace("Measured", measured, { size: 10, color: themed("accent") }),
    trace("No answer", failed, { symbol: "x", size: 10, color: themed("bad") }),
    trace("Kept", answer, { symbol: "star-open", size: 22, color: themed("ink") }),
  ];
  plot(
    chart,
    "Each server at its best pace within the targets, as fitted to its points",
    traces.filter(({ x }) => x.length),
    {
      height: 360,
      xaxis: axis("Server, in the order of trying", { dtick: 1 }),
      yaxis: axis("Throughput (tok/s/GPU)", { rangemode: "tozero" }),
    },
  );
}
