// The menus, the filters, and the fields in which targets are set.

import { action, byId, disclosure, element, fill, metricChoices, offer, once } from "./elements.js";
import { DIMENSIONS, directionOf, INTERACTIVITY, METRICS, VIEWS, valuesOf } from "./points.js";
import { inOrder, unique } from "./text.js";
import { among, choose } from "./view.js";

// A filter with more letters than this is folded away.
const ROOM_FOR_CHIPS = 110;

/** @param {View} view */
export function drawControls(view) {
  const names = [...VIEWS.keys()].sort(inOrder).map((name) => [name, name]);
  offer("view", names, view.name, (name) => choose({ view: name }), true);
  offer(
    "colour",
    view.colours.map(({ id, title }) => [id, title]),
    view.colour.id,
    (colour) => choose({ colour }),
  );
  byId("colour").parentNode.hidden ||= !view.loads.length;
  const [newest, ...older] = view.dates;
  const earlier = unique([...older, ...(view.until ? [view.until] : [])])
    .sort(inOrder)
    .reverse();
  const dates = [["", `the latest (${newest})`], ...earlier.map((date) => [date, date])];
  offer("until", dates, view.until ?? "", (until) => choose({ until: until || null }));
  const cleared = Object.fromEntries(DIMENSIONS.map(({ id }) => [`only.${id}`, null]));
  fill(
    "filters",
    DIMENSIONS.map((dimension) => filterFor(view, dimension)),
    view.filters.size > 0 && action("Show all", () => choose(cleared)),
  );
}

/**
 * With none of its values ticked, all are shown.
 * @param {View} view @param {Dimension} dimension
 */
function filterFor(view, dimension) {
  const chosen = view.filters.get(dimension) ?? new Set();
  const values = unique([
    ...valuesOf(dimension, view.passing(view.main, dimension)),
    ...chosen,
  ]).sort(inOrder);
  if (values.length < 2 && !chosen.size) return null;
  const toggle = (value) =>
    choose({
      [`only.${dimension.id}`]: values.filter((each) => chosen.has(each) !== (each === value)),
    });
  const box = (value) =>
    element("input", {
      type: "checkbox",
      id: `only.${dimension.id}=${value}`,
      checked: chosen.has(value),
      onchange: () => toggle(value),
    });
  const chips = element(
    "div.chips",
    values.map((value) => element("label", box(value), value)),
  );
  if (dimension.id !== "configuration" && values.join().length <= ROOM_FOR_CHIPS)
    return element("fieldset", element("legend", dimension.title), chips);
  return disclosure(
    dimension.id,
    false,
    `${dimension.title}: ${chosen.size || "all"} of ${values.length}`,
    chips,
  );
}

// A target is applied once the typing has paused for this long.
const TYPING_MS = 250;
const EXAMPLES = { s: "2 or 500ms", "0 to 1": "0.99 or 99%" };
/** @param {string} metric */
const signFor = (metric) => (directionOf(metric) > 0 ? ">" : "<");

// Of the fields as they stand, so that nothing typed is lost to a click on another.
function saveTargets(change = (texts) => texts) {
  const texts = [...byId("targets").querySelectorAll(".target")].map((row) =>
    [...row.querySelectorAll("select, input")].map((field) => field.value).join(""),
  );
  const changed = change(texts);
  choose({ target: changed.length ? changed : "" });
}

/**
 * The fields are kept while only their text changes, since someone may be typing in one.
 * @param {View} view @param {Target[]} targets
 */
export function drawTargets(view, targets) {
  once("targets", [view.metrics, targets.map(({ metric, sign }) => metric + sign)], () => {
    const unused = view.metrics.filter(
      (metric) => !targets.some((target) => target.metric === metric),
    );
    const next = among(unused, INTERACTIVITY, "p99_ttft", "median_ttft");
    const add = () => {
      saveTargets((texts) => [...texts, next + signFor(next)]);
      byId(`target-${targets.length}`).focus();
    };
    fill(
      "targets",
      targets.map((target, number) => targetRow(target, number, view.metrics)),
      next && element("button", { id: "add-target", onclick: add }, "Add a target"),
    );
  });
  targets.forEach(({ metric, typed, value }, number) => {
    const { unit } = METRICS[metric];
    const field = byId(`target-${number}`);
    if (field.value !== typed) field.value = typed;
    const hint = element(
      typed ? "span.bad" : "span.quiet",
      ` Not applied: write a number such as ${EXAMPLES[unit] ?? 50}.`,
    );
    fill(
      `target-${number}-unit`,
      (value == null || !/(s|%)\s*$/i.test(typed)) && unit,
      value == null && hint,
    );
  });
}

/** @param {Target} target @param {number} number @param {string[]} metrics */
function targetRow({ metric, sign }, number, metrics) {
  const id = `target-${number}`;
  const menu = (name, choices, chosen, onchange) =>
    element(
      "select",
      { id: `${id}-${name}`, ariaLabel: name, onchange },
      choices.map(([value, text]) => new Option(text, value, false, value === chosen)),
    );
  // Another metric has another unit, so the number does not carry over to it.
  const changeMetric = ({ target }) =>
    saveTargets((texts) => texts.with(number, target.value + signFor(target.value)));
  let pause;
  const oninput = () => {
    clearTimeout(pause);
    pause = setTimeout(saveTargets, TYPING_MS);
  };
  return element(
    "div.target",
    menu("metric", metricChoices(unique([...metrics, metric])), metric, changeMetric),
    menu(
      "bound",
      [
        ["<", "at most"],
        [">", "at least"],
      ],
      sign,
      () => saveTargets(),
    ),
    element("input", { id, type: "text", ariaLabel: "limit", autocomplete: "off", oninput }),
    element("span", { id: `${id}-unit` }),
    action("Remove", () => saveTargets((texts) => texts.toSpliced(number, 1))),
  );
}
