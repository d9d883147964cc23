// What a search has measured, and what it has spared.

const OUTCOMES = {
  Measured: { symbol: "circle", theme: "accent", holds: isOk },
  Failed: { symbol: "x", theme: "bad", holds: (point) => point.status === "failed" },
  Spared: { symbol: "circle-open", theme: "quiet", holds: (point) => point.spared },
  "Not decided": {
    symbol: "square-open",
    theme: "quiet",
    holds: (point) => ["pending", "cancelled"].includes(point.status),
  },
};

function drawSearch(view, best) {
  const points = latest(view.loads.filter((point) => point.searched));
  if (!reveal("search", points.length > 0)) return;
  const outcomes = Object.entries(OUTCOMES)
    .map(([name, how]) => ({ name, ...how, own: points.filter(how.holds) }))
    .filter(({ own }) => own.length);
  const tally = outcomes
    .map(({ name, own }) => `${whole(own.length)} ${name.toLowerCase()}`)
    .join(", ");
  const said = unique(points.map((point) => point.source)).flatMap(
    (run) => DATA.runs[run]?.searched ?? [],
  );
  fill(
    "searched",
    element(
      "p",
      `Points of this workload: ${tally}. Click a spared point for what was predicted, and why it was left.`,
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
    trace(name, own, { symbol, size: 10, color: themed(theme) }),
  );
  if (points.includes(best))
    traces.push(trace("Best", [best], { symbol: "star-open", size: 22, color: themed("ink") }));
  const names = rows.map((curve) => plain(points.find((point) => point.curve === curve).topology));
  plot(byId("search"), `${subjectOf(view)}: measured and spared`, traces, {
    height: 110 + 26 * rows.length,
    xaxis: axis(paceLabel(points), PACE_AXIS),
    yaxis: axis("", {
      tickvals: rows.map((_, row) => row),
      ticktext: names,
      range: [rows.length - 0.5, -0.5],
      zeroline: false,
    }),
  });
}
