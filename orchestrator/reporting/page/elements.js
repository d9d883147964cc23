// Elements of the page. Users' text reaches them only as text nodes.

import { labelOf, nameOf } from "./points.js";
import { joined, whole } from "./text.js";
import { pick } from "./view.js";

const ROWS_AT_ONCE = 200;
/** @param {string} id @returns {any} */
export const byId = (id) => document.getElementById(id);
/** @param {Child} child */
const isContent = (child) => child || child === 0;

/**
 * `element("p.quiet", {title}, ...children)`. The properties may be left out, and so may a child.
 * @param {string} selector @param {...any} rest @returns {any}
 */
export function element(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  if (rest[0]?.constructor === Object) Object.assign(made, rest.shift());
  made.append(...rest.flat(4).filter(isContent));
  return made;
}

/** @param {string} id @param {...Child} children */
export const fill = (id, ...children) =>
  byId(id).replaceChildren(...children.flat(4).filter(isContent));
/** @param {Child} text @param {() => void} onclick */
export const action = (text, onclick) => element("button.link", { onclick }, text);
/** @param {Point} point */
export const pointLink = (point, text = nameOf(point)) => action(text, () => pick(point));
/** @param {any[]} items */
export const bullets = (items) =>
  items.length > 0 &&
  element(
    "ul",
    items.map((item) => element("li", item)),
  );

/**
 * Shows or hides a section, and says which.
 * @param {string} name @param {boolean} isShown
 */
export function reveal(name, isShown) {
  byId(`${name}-section`).hidden = !isShown;
  return isShown;
}

/**
 * `choices` are pairs of a value and its text. A menu with nothing to choose is hidden, unless
 * `always`.
 * @param {string} id @param {string[][]} choices @param {string | undefined} chosen
 * @param {(value: string) => void} onchoice
 */
export function offer(id, choices, chosen, onchoice, always = false) {
  const menu = byId(id);
  menu.replaceChildren(
    ...choices.map(([value, text]) => new Option(text, value, false, value === chosen)),
  );
  menu.onchange = () => onchoice(menu.value);
  menu.parentNode.hidden = choices.length < (always ? 1 : 2);
}

/** @param {string[]} metrics */
export const metricChoices = (metrics) => metrics.map((metric) => [metric, labelOf(metric)]);

/**
 * A column has a `heading`, a `cell` for a row, and perhaps a `kind` for its style. Long tables
 * grow on request.
 * @param {Column[]} columns @param {any[]} rows @param {(row: any) => string | false} rowKind
 */
export function table(columns, rows, rowKind = () => "") {
  const cellOf = (tag, column, content) => element(joined([tag, column.kind], "."), content);
  const rowOf = (row) =>
    element(
      joined(["tr", rowKind(row)], "."),
      columns.map((column) => cellOf("td", column, column.cell(row))),
    );
  const headings = columns.map((column) =>
    Object.assign(cellOf("th", column, column.heading), { ariaSort: column.sorted ?? null }),
  );
  const body = element("tbody");
  const more = action("", () => grow());
  function grow() {
    body.append(...rows.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE).map(rowOf));
    more.hidden = body.rows.length >= rows.length;
    more.textContent = `Show more (${whole(rows.length - body.rows.length)} left)`;
  }
  grow();
  return element(
    "div.scrolls",
    element("table", element("thead", element("tr", headings)), body),
    more,
  );
}

// Whether a <details> is open outlasts the drawing of the page.
const opened = new Map();

/**
 * @param {string} name @param {boolean} isOpen @param {Child} summary
 * @param {...Child} content
 */
export function disclosure(name, isOpen, summary, ...content) {
  const details = element(
    "details",
    { open: opened.get(name) ?? isOpen },
    element("summary", summary),
    content,
  );
  details.firstChild.onclick = () => opened.set(name, !details.open);
  return details;
}

// What each part of the page was last drawn for.
const drawnFor = new Map();

/**
 * Draws a part only if its inputs have changed.
 * @param {string} name @param {unknown} inputs @param {() => void} draw
 */
export function once(name, inputs, draw) {
  const key = JSON.stringify(inputs);
  if (drawnFor.get(name) === key) return;
  drawnFor.set(name, key);
  draw();
}

/**
 * What to do about a point that has failed, and where its logs are.
 * @param {Point} point
 */
export const remedyFor = ({ remedy: [advice, command, folder] }) =>
  advice && [
    element("p", `What to do: ${advice}.`),
    element("p.quiet", "The logs are in ", element("code", folder), ". To print them:"),
    element("pre", command),
  ];
