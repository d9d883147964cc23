// Draws the page from the link, whenever that or the window changes.

// Picking a point or sorting leaves the charts, and their zoom, alone.
function draw() {
  const params = link();
  const focused = document.activeElement?.id;
  const point = /^\d+$/.test(params.get("point")) ? POINTS[Number(params.get("point"))] : undefined;
  document.body.classList.toggle("picking", Boolean(point));
  const view = new View(params);
  const targets = targetsFor(params, view.main);
  const choices = [...params].filter(([name]) => !["point", "sort"].includes(name));
  const look = [themed("paper"), document.querySelector("main").clientWidth];
  const best = bestOf(view.loads, targets);
  once("words", choices, () => {
    drawControls(view);
    drawBest(view, targets, best);
    drawMatrix(view, targets);
    drawAccuracy(view);
  });
  once("table", [choices, params.get("sort")], () => drawTable(view, targets));
  once("time", look, drawTime);
  once("charts", [choices, look], () => {
    drawFrontier(view, targets, best);
    drawScaling(view, targets);
    drawTrend(view);
    drawSearch(view, best);
  });
  once("panel", [point?.number, look], () => drawPanel(point));
  drawContents();
  if (focused) byId(focused)?.focus({ preventScroll: true });
}

function drawContents() {
  const sections = [...document.querySelectorAll("section:not([hidden])")];
  fill(
    "contents",
    sections.map((section) =>
      action(section.querySelector("h2").textContent, () => section.scrollIntoView()),
    ),
  );
}

drawTally();
drawVerdicts();
drawFailures();
draw();
addEventListener("popstate", draw);
addEventListener("resize", draw);
addEventListener("keydown", (event) => event.key === "Escape" && choose({}));
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
