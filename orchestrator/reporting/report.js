"use strict";
// Users' text reaches the page only through textContent, and Plotly only through plain().
const byId = (id) => document.getElementById(id);
const plain = (text) => String(text).replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const unique = (values) => [...new Set(values)];
const figure = (value) => Number(value.toPrecision(4)).toLocaleString("en");
const ALL = "all";
const MAX_LEGEND = 12;

const samples = DATA.samples;
const ok = samples.filter((s) => s.status === "ok");
const loads = ok.filter((s) => !s.twin);
const sources = unique(samples.map((s) => s.source));
const viewOf = (s) => s.view;
const curveOf = (s) => s.curve;
const nameOf = (s) => `${curveOf(s)}, ${s.workload} at ${s.pace}${s.overloaded ? " (overloaded)" : ""}`;
const about = (metric) => DATA.metrics[metric] || { label: metric };
const isLatency = (metric) => about(metric).unit === "s" && about(metric).better < 0;
const sign = (metric) => about(metric).better || 1;
const label = (metric) => plain(about(metric).label);
const commandsOf = (s) => s.commands.map((index) => DATA.commands[index]).join("\n\n") || "No command is on record.";

function add(parent, tag, text) {
  return parent.appendChild(Object.assign(document.createElement(tag), { textContent: text ?? "" }));
}

function disclose(parent, title, text) {
  const details = add(parent, "details");
  add(details, "summary", title);
  add(details, "pre", text);
  return details;
}

function offer(id, choices, preferred) {
  choices.forEach((choice) => byId(id).add(new Option(choice, choice, false, choice === preferred)));
  byId(id).onchange = draw;
}

function plot(id, traces, layout) {
  const legend = { orientation: "h", y: 1.02, yanchor: "bottom" };
  const margin = { l: 60, r: 10, t: 30, b: 50 };
  return Plotly.react(id, traces, { margin, legend, ...layout }, { responsive: true, displaylogo: false });
}

function trace(name, points, x, y, more) {
  const text = points.map((s) => plain(nameOf(s)));
  const hovertemplate = "%{text}<br>%{x:.4~g}, %{y:.4~g}<extra></extra>";
  return { name: plain(name), x: points.map(x), y: points.map(y), text, customdata: points, hovertemplate, ...more };
}

function curves(points, x, y) {
  const names = unique(points.map(curveOf));
  const more = { mode: "lines+markers", showlegend: names.length <= MAX_LEGEND };
  const of = (name) => points.filter((s) => curveOf(s) === name).sort((a, b) => a.level - b.level);
  return names.map((name) => trace(name, of(name), x, y, more));
}

function frontier(points, across, up) {
  const at = (s, metric) => sign(metric) * s.metrics[metric];
  let best = -Infinity;
  return points
    .filter((s) => !s.overloaded)
    .sort((a, b) => at(b, across) - at(a, across) || at(b, up) - at(a, up))
    .filter((s) => at(s, up) > best && ((best = at(s, up)), true));
}

function shown() {
  const system = byId("system").value;
  return loads.filter((s) => viewOf(s) === byId("view").value && [ALL, s.system].includes(system));
}

function drawPareto() {
  const [across, up] = [byId("x").value, byId("y").value];
  const points = shown().filter((s) => across in s.metrics && up in s.metrics);
  const [x, y] = [(s) => s.metrics[across], (s) => s.metrics[up]];
  const ring = { size: 14, symbol: "circle-open", color: "black" };
  const style = { mode: "lines+markers", marker: ring, line: { dash: "dot", color: "black" } };
  const axis = (metric) => ({ title: { text: label(metric) }, rangemode: "tozero" });
  const traces = [...curves(points, x, y), trace("Pareto frontier", frontier(points, across, up), x, y, style)];
  return plot("pareto", traces, { xaxis: axis(across), yaxis: axis(up), showlegend: true });
}

function drawLatency() {
  const metric = byId("latency").value;
  const points = shown().filter((s) => metric in s.metrics);
  const axis = (text) => ({ title: { text }, type: "log" });
  const paces = unique(points.map((s) => (s.concurrency ? "concurrency" : s.speed ? "speed" : "requests a second"))).join(", or ");
  const layout = { xaxis: { ...axis(paces), dtick: Math.log10(4), tickformat: "~g" }, yaxis: axis(label(metric)) };
  plot("scaling", curves(points, (s) => s.level, (s) => s.metrics[metric]), layout);

  const target = byId("target").valueAsNumber;
  const [best] = points.filter((s) => !s.overloaded && s.metrics[metric] <= target).sort((a, b) => b.metrics.tput_per_gpu - a.metrics.tput_per_gpu);
  const answer = best ? `Best: ${figure(best.metrics.tput_per_gpu)} tokens/s per GPU, by ${nameOf(best)}.` : "No point meets it.";
  byId("answer").textContent = Number.isNaN(target) ? "Give a target to see the best throughput that meets it." : answer;
}

function draw() {
  drawLatency();
  return drawPareto();
}

function drawTwins() {
  const twins = samples.filter((s) => s.twin && "score" in s.metrics);
  const error_y = { array: twins.map((s) => s.metrics.stderr ?? 0) };
  const marker = { size: 9, color: twins.map((s) => (s.status === "ok" ? "#1f77b4" : "#a3231b")) };
  const ticktext = twins.map((s) => `${plain(s.workload)}<br>${plain(s.topology)}`);
  const xaxis = { tickvals: twins.map((_, i) => i), ticktext, automargin: true, zeroline: false, visible: twins.length <= MAX_LEGEND };
  const points = trace("score", twins, (_, i) => i, (s) => s.metrics.score, { mode: "markers", marker, error_y });
  if (twins.length) plot("twins", [points], { xaxis, yaxis: { title: { text: "score ± standard error" }, maxallowed: 1.02 } });
}

function drawTime() {
  const runs = Object.entries(DATA.times);
  const bar = (name) => ({ name, type: "bar", orientation: "h", y: runs.map(([run]) => plain(run)), x: runs.map(([, t]) => t[name] / 60) });
  const layout = { barmode: "stack", height: 170 + 40 * runs.length, xaxis: { title: { text: "GPU-minutes" } }, yaxis: { automargin: true, type: "category" } };
  if (runs.length) plot("time", ["loading", "measuring", "overhead"].map(bar), layout);
}

function list() {
  const counts = unique(samples.map((s) => s.status)).map((status) => `${samples.filter((s) => s.status === status).length} ${status}`);
  byId("tally").textContent = `${sources.join(", ")}: ${counts.join(", ")}`;
  for (const [run, lines] of Object.entries(DATA.verdicts)) {
    disclose(byId("verdicts"), `${run}: ${lines.at(-1)}`, lines.slice(0, -1).join("\n") || "Nothing differs.").open = true;
  }
  for (const s of samples) {
    const value = s.twin ? s.metrics.score : s.metrics.tput_per_gpu;
    const result = value === undefined ? "" : `, ${s.twin ? "score" : "tokens/s per GPU"} ${figure(value)}`;
    const remark = s.message ? ` (${s.message})` : "";
    if (s.status === "failed") disclose(byId("failures"), nameOf(s) + remark, s.evidence.join("\n") || s.message).open = true;
    if (s.commands.length) disclose(byId("points"), `${s.model} ${nameOf(s)}: ${s.status}${result}${remark}`, commandsOf(s));
  }
}

list();
drawTwins();
drawTime();
for (const id of ["verdicts", "failures", "twins", "time", "points"]) byId(id).parentNode.hidden = !byId(id).childNodes.length;
byId("load").hidden = !loads.length;
if (loads.length) {
  const metrics = unique(loads.flatMap((s) => Object.keys(s.metrics))).sort();
  offer("view", unique(loads.map(viewOf)));
  offer("system", [ALL, ...unique(loads.map((s) => s.system)).sort()]);
  offer("x", metrics, "median_intvty");
  offer("y", metrics, "tput_per_gpu");
  offer("latency", metrics.filter(isLatency), "median_ttft");
  byId("target").oninput = drawLatency;
  for (const form of document.forms) form.onsubmit = () => false;
  draw().then((chart) => chart.on("plotly_click", ({ points: [{ customdata: s }] }) => {
    byId("picked").textContent = `${nameOf(s)}\n\n${commandsOf(s)}`;
  }));
}
