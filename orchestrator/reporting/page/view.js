// What the reader has chosen. The link alone holds it, so the menus and the charts cannot disagree.

import {
  DATA,
  DIMENSIONS,
  dimensionCalled,
  INTERACTIVITY,
  isOk,
  latest,
  METRICS,
  metricsOf,
  POINTS,
  THROUGHPUT,
  VIEWS,
  valuesOf,
} from "./points.js";
import { figure, joined, unique } from "./text.js";

export const MOST_COLOURS = 48;
const FEW = 8;
/** The newest first. @param {Point[]} points */
const datesOf = (points) =>
  unique(points.map((point) => point.date))
    .filter(Boolean)
    .sort()
    .reverse();
const DATES = datesOf(POINTS);
export const link = () => new URLSearchParams(location.hash.slice(1));

/**
 * A null takes a choice back, and a list gives several. Any other choice closes the point's panel.
 * @param {Record<string, any>} choices
 */
export function choose(choices) {
  const params = link();
  if (!("sort" in choices)) params.delete("point");
  for (const [name, value] of Object.entries(choices)) {
    params.delete(name);
    for (const each of [value ?? []].flat()) params.append(name, each);
  }
  if (`${params}` === `${link()}`) return;
  history.pushState(null, "", `#${params}`);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** @param {Point} point */
export const pick = (point) => choose({ point: point.number });

/**
 * The link's choice if it has data, or else the first of the usual ones that has.
 * @param {string[]} offered @param {...any} wanted @returns {string}
 */
export const among = (offered, ...wanted) =>
  wanted.find((each) => offered.includes(each)) ?? offered[0];

const PER = { ms: 1000, s: 1, "%": 100 };
const UNIT_OF = { ms: "s", s: "s", "%": "0 to 1" };

/**
 * `typed` is a number in the metric's unit, or one with a suffix that fits that unit.
 * @param {string} text @returns {Target | null}
 */
function targetFrom(text) {
  const [, metric, sign, typed] = text.match(/^([^<>]+)([<>])=?(.*)$/) ?? [];
  if (!Object.hasOwn(METRICS, metric)) return null;
  const { unit } = METRICS[metric];
  const digits = typed.trim().replace(/,(?=\d{3}\b)(?<!^0,)/g, "");
  const [, number, suffix] =
    digits.toLowerCase().match(/^\$?((?:\d+\.?\d*|\.\d+)(?:e-?\d+)?) *(ms|s|%)?$/) ?? [];
  const fits = !suffix || suffix === unit || UNIT_OF[suffix] === unit;
  const value =
    number && fits ? Number(number) / (suffix && suffix !== unit ? PER[suffix] : 1) : null;
  const isUsable = value != null && !(unit === "0 to 1" && value > 1);
  return { metric, sign, typed, value: isUsable ? value : null };
}

/**
 * The link's, or else those of the command, or else those of the last of the points that has any.
 * @param {URLSearchParams} params @param {Point[]} points
 */
export function targetsFor(params, points) {
  const usual = DATA.targets.length
    ? DATA.targets
    : (points.findLast((point) => point.targets.length)?.targets ?? []);
  return (params.has("target") ? params.getAll("target") : usual).flatMap((text) =>
    bearingOn(points[0], targetFrom(text)),
  );
}

/**
 * A target may be on one class of a mix, or on one workload. It then leaves other loads alone.
 * @param {Point | undefined} point @param {Target | null} target
 */
function bearingOn(point, target) {
  const name = target && METRICS[target.metric].of;
  if (!(target && name && point) || point.class_names.includes(name)) return target ?? [];
  return point.workload === name ? { ...target, metric: target.metric.slice(name.length + 1) } : [];
}

/** @param {Limit} target */
export function targetText({ metric, sign, value }) {
  const { title, unit } = METRICS[metric];
  return joined(
    [title, sign === "<" ? "at most" : "at least", figure(value), unit !== "0 to 1" && unit],
    " ",
  );
}

export class View {
  /** @param {URLSearchParams} params */
  constructor(params) {
    this.params = params;
    const names = [...VIEWS.keys()];
    this.name = among(
      names,
      params.get("view"),
      names.find((name) => VIEWS.get(name)?.some((p) => !p.is_twin && isOk(p))),
    );
    this.all = VIEWS.get(this.name) ?? [];
    // A twin may run where no load does, and that is no choice for the charts.
    const loads = this.all.filter((point) => !point.is_twin);
    this.main = loads.length ? loads : this.all;
    this.filters = this.#filters();
    this.dates = datesOf(this.main);
    this.until = DATES.find((date) => date === params.get("until"));
    this.colours = this.#colours();
    this.colour = dimensionCalled(
      among(
        this.colours.map(({ id }) => id),
        params.get("colour"),
        ...this.usualColours(),
      ),
    );

    this.shown = latest(this.passing(this.all), this.colour.id === "run");
    this.loads = this.shown.filter((point) => !point.is_twin);
    this.measured = this.loads.filter(isOk);
    this.metrics = metricsOf(this.measured);
    this.x = among(this.metrics, params.get("x"), INTERACTIVITY, "median_e2el");
    this.y = among(this.metrics, params.get("y"), THROUGHPUT);
    this.isLog = (axis) => params.getAll("log").includes(axis);
  }

  /**
   * Those that pass every filter, or every one `but` that of one dimension.
   * @param {Point[]} points @param {Dimension} [but]
   */
  passing(points, but) {
    const filters = [...this.filters].filter(([dimension]) => dimension !== but);
    // One twin serves every kind of pace, and all the values of a matrix over the workload.
    const serverOf = (point) => `${point.recipe}\n${point.server}`;
    const curves = this.filters.get(dimensionCalled("configuration"));
    const servers = new Set(
      curves ? this.main.filter((p) => curves.has(p.curve)).map(serverOf) : [],
    );
    /** @param {Point} twin @param {Dimension} dimension */
    const serves = (twin, { key, id }) =>
      key ? !twin.matrix.has(key) : id === "configuration" && servers.has(serverOf(twin));
    const fits = (point) =>
      filters.every(
        ([dimension, values]) =>
          values.has(dimension.of(point)) || (point.is_twin && serves(point, dimension)),
      );
    return points.filter((point) => (!this.until || point.date <= this.until) && fits(point));
  }

  usualColours() {
    const count = (id) => valuesOf(dimensionCalled(id), this.main).length;
    const isFew = (id) => count(id) > 1 && count(id) <= FEW;
    const oneSystem = count("hardware") === 1 && isFew("configuration");
    return [
      isFew("run") && "run",
      oneSystem && "configuration",
      ...DIMENSIONS.map(({ id }) => id !== "run" && id),
    ];
  }

  // They hold in every view, even one that has none of their values.
  #filters() {
    /** @type {Map<Dimension, Set<string>>} */
    const filters = new Map();
    for (const dimension of DIMENSIONS) {
      const typed = this.params.getAll(`only.${dimension.id}`);
      const offered = typed.length ? valuesOf(dimension, POINTS) : [];
      const values = offered.filter((value) => typed.includes(value));
      if (values.length) filters.set(dimension, new Set(values));
    }
    return filters;
  }

  // Those that differ here. Hundreds of configurations are no choice, unless there is no other.
  #colours() {
    const configuration = dimensionCalled("configuration");
    const others = DIMENSIONS.filter(
      (each) => each !== configuration && valuesOf(each, this.main).length > 1,
    );
    const isFew =
      valuesOf(configuration, this.passing(this.main, configuration)).length <= MOST_COLOURS;
    return isFew || !others.length ? [...others, configuration] : others;
  }
}
