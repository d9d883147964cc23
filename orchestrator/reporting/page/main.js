// Draws the page from the link, whenever that or the window changes.

import { drawBest, drawFailures, drawTally, drawVerdicts } from "./answers.js";
import { themed } from "./charts.js";
import { drawControls } from "./controls.js";
import { drawFrontier, drawScaling } from "./curves.js";
import { action, byId, fill, once } from "./elements.js";
import { drawMatrix } from "./matrix.js";
import { drawPanel } from "./panel.js";
import { bestOf, POINTS } from "./points.js";
import { drawQuestions } from "./questions.js";
import { drawSearch, drawTime } from "./spending.js";
import { drawAccuracy, drawClasses, drawTable } from "./tables.js";
import { drawTrend } from "./trend.js";
import { drawTunings } from "./tuning.js";
import { choose, link, targetsFor, View } from "./view.js";

// Picking a point or sorting leaves the charts, and their zoom, alone.
function draw() {
  const params = link();
  const focused = document.activeElement?.id;
  const point = /^\d+$/.test(params.get("point") ?? "")
    ? POINTS[Number(params.get("point"))]
    : undefined;
  document.body.classList.toggle("picking", Boolean(point));
  const view = new View(params);
  const targets = targetsFor(params, view.passing(view.main));
  const choices = [...params].filter(([name]) => !["point", "sort"].includes(name));
  const look = [themed("paper"), document.querySelector("main")?.clientWidth];
  const best = bestOf(view.loads, targets);
  once("words", choices, () => {
    drawControls(view);
    drawBest(view, targets, best);
    drawMatrix(view, targets);
    drawClasses(view);
    drawAccuracy(view);
    drawQuestions(view);
  });
  once("table", [choices, params.get("sort")], () => drawTable(view, targets));
  once("time", look, drawTime);
  once("tunings", look, drawTunings);
  once("charts", [choices, look], () => {
    drawFrontier(view, targets, best);
    drawScaling(view, targets);
    drawTrend(view);
    drawSearch(view, best);
  });
  drawContents();
  if (focused) byId(focused)?.focus({ preventScroll: true });
  once("panel", [point?.number, look], () => drawPanel(point));
}

function drawContents() {
  const sections = [...document.querySelectorAll("section:not([hidden])")];
  fill(
    "contents",
    sections.map((section) =>
      action(section.querySelector("h2")?.textContent, () => section.scrollIntoView()),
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
