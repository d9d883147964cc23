// What reporting/page_data.py gives the page, and the types that the page's modules share.

interface PageData {
  count: number;
  fields: Record<string, { values: any[]; index: number[] }>;
  repeats: Record<number, Figures[]>;
  commands: [process: string, line: string][];
  metrics: Record<string, Metric>;
  targets: string[];
  runs: Record<string, RunFacts>;
  courses: Record<number, { bound: string; timeline: Timeline | null }>;
  trends: TrendLine[];
  pairs: [key: string, from: number, to: number][];
  ratios: [key: string, point: number, summary: string][];
  answers: Answers[];
}

/** The twin that is `point`, set `against` another over the same questions. */
interface Answers {
  point: number;
  against: string;
  lost: number;
  gained: number;
  same: number;
  p: number;
  questions: { lost: boolean; question: string; expected: string; before: string; after: string }[];
}

type Figures = Record<string, number>;
type Series = (number | null)[];

interface Axis {
  name: string;
  /** 1 if more is better, -1 if less is, and else 0. */
  better: number;
}

interface Metric extends Axis {
  title: string;
  unit: string;
  label: string;
  /** The class of a mix that it is of, or else empty. */
  of: string;
  /** For each point. It is empty if no point has the metric. */
  values: Series;
}

/** What ranking needs of a point. `value` gives the median of its repeats. */
interface Candidate {
  value(metric: string): number | null;
  repeats: Figures[];
  concurrency: number | null;
  pace_kind: string;
  level: number;
  gpus: number;
  is_searched: boolean;
}

/** A row, or the median of a point's rows. Most fields are as in `results --format json`. */
interface Point extends Candidate {
  number: number;
  id: string;
  run: string;
  date: string;
  model: string;
  hardware: string;
  framework: string;
  variant: string;
  image: string;
  recipe: string;
  topology: string;
  server: string;
  workload: string;
  class_names: string[];
  engine_version: string | null;
  view: string;
  curve: string;
  matrix: Map<string, string>;
  pace: string;
  request_rate: number | null;
  speed: number | null;
  status: "ok" | "failed" | "skipped" | "cancelled" | "pending" | "profiled";
  reason: string;
  evidence: string[];
  /** Empty unless it has failed. */
  remedy: [advice?: string, command?: string, folder?: string];
  notes: string[];
  overloaded: boolean;
  accuracy: "passed" | "failed" | "no_score" | "unchecked" | null;
  unconfirmed: boolean;
  floor: number | null;
  is_twin: boolean;
  is_spared: boolean;
  outcome_in_search: "measured" | "failed" | "stopped early" | "never started" | "not decided";
  is_sound: boolean;
  can_win: boolean;
  predicted: [metric: string, value: number][];
  targets: string[];
  /** Indexes of `PageData.commands`. */
  commands: number[];
  /** A later result replaces the earlier ones whose `question` or `series` is its `replaces`. */
  question: number;
  series: number;
  replaces: number | null;
}

/** One server of a tuning. Its `throughput` is fitted to its points. */
interface Waypoint {
  label: string;
  why: string;
  throughput: number | null;
  trouble: string;
  is_the_answer: boolean;
}

interface Tuning {
  headline: string;
  /** Each change, what it gives, and the evidence that led to it. */
  kept: [string, string, string][];
  remarks: string[];
  path: Waypoint[];
}

interface RunFacts {
  created: string;
  time: Figures;
  searched: string[];
  tunings: Tuning[];
  verdict: "passed" | "worse" | "unsure" | "not_judged" | null;
  headline: string | null;
  /** Empty unless it has failed its gate. */
  opening: string[];
  lines: string[];
}

interface Timeline {
  step: number;
  latencies: Record<string, Series>;
  workers: Record<string, Record<string, Series>>;
  processes: Record<string, Record<string, Series>>;
}

interface TrendLine {
  point: number;
  metric: string;
  dates: string[];
  runs: string[];
  values: number[];
  turns: TrendChange[];
}

interface TrendChange {
  kind: "step" | "drift";
  date: string;
  until: string;
  run: string;
  change: number;
  base: number;
  new: number;
  before: string;
  points: { pace: string | null }[];
  worse: boolean;
  changed: string[];
  pace: string | null;
  accepted: string | null;
}

/** A target as the reader has typed it. It has no `value` until that is a number. */
interface Target {
  metric: string;
  sign: string;
  typed: string;
  value: number | null;
}

interface Dimension {
  id: string;
  title: string;
  /** Its key, if it is one of a matrix. */
  key?: string;
  of(point: Point): string;
}

interface Column {
  heading: Child;
  cell(row: any): Child;
  kind?: string;
  sorted?: string | null;
}

interface Sortable extends Partial<Column> {
  id: string;
  value(point: Point): any;
}

type Limit = { metric: string; sign: string; value: number };
type LineChange = TrendChange & { line: TrendLine };
type Pair = { key: string; from: Point; to: Point };
type Look = { color: string; symbol: string };
type Placer = (point: Point) => number | null;
type Child = Node | string | number | boolean | null | undefined | Child[];
type View = import("./view.js").View;
/** An element that Plotly has drawn into. */
type Chart = HTMLElement & Record<string, any>;

declare const Plotly: Record<string, any>;
