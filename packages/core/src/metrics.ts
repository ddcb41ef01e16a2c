/** Measurements as plain numbers. Keeping them costs next to nothing, and the library that prints them loads late. */

export type Labels = Readonly<Record<string, string>>;

export interface Sample {
  /** Set for the parts of a histogram. */
  readonly metricName?: string;
  readonly labels: Labels;
  readonly value: number;
}

/** One Prometheus metric. */
export interface Family {
  readonly name: string;
  readonly help: string;
  readonly type: "counter" | "gauge" | "histogram";
  readonly values: readonly Sample[];
}

/** How many writes one copy of a range lacks. */
export interface Lag {
  readonly node: string;
  readonly database: string;
  readonly uuid: string;
  readonly range: string;
  readonly writes: number;
}

/** Of more copies than this, a scrape lists those that lag most. */
const LAGS_LISTED_MAX = 2000;
const PREFIX = "shardfeed_";
const BOUNDS_MS = [0.5, 1, 2.5, 5, 10, 25, 50, 100, 250, 500, 1000, 2500, 10_000, Number.POSITIVE_INFINITY];

/** Durations, counted in fixed buckets. */
export class Timings {
  readonly #counts = BOUNDS_MS.map(() => 0);
  #sumMs = 0;

  add(durationMs: number): void {
    let bucket = 0;
    while (durationMs > (BOUNDS_MS[bucket] as number)) bucket++;
    (this.#counts[bucket] as number)++;
    this.#sumMs += durationMs;
  }

  samples(name: string, labels: Labels): Sample[] {
    let count = 0;
    const buckets = BOUNDS_MS.map((boundMs, bucket) => {
      count += this.#counts[bucket] as number;
      const le = Number.isFinite(boundMs) ? String(boundMs / 1000) : "+Inf";
      return { metricName: `${name}_bucket`, labels: { ...labels, le }, value: count };
    });
    const sum = { metricName: `${name}_sum`, labels, value: this.#sumMs / 1000 };
    return [...buckets, sum, { metricName: `${name}_count`, labels, value: count }];
  }
}

/** How long one kind of request took, and how often each outcome came. */
export class Tally {
  readonly timings = new Timings();
  readonly outcomes = new Map<string | number, number>();

  constructor(readonly labels: Labels) {}

  add(outcome: string | number, durationMs: number): void {
    this.timings.add(durationMs);
    this.outcomes.set(outcome, (this.outcomes.get(outcome) ?? 0) + 1);
  }
}

type Values = number | readonly Sample[];

function family(type: Family["type"], name: string, help: string, values: Values): Family {
  return {
    name: PREFIX + name,
    help,
    type,
    values: typeof values === "number" ? [{ labels: {}, value: values }] : values,
  };
}

export function gauge(name: string, help: string, values: Values): Family {
  return family("gauge", name, help, values);
}

export function counter(name: string, help: string, values: Values): Family {
  return family("counter", name, help, values);
}

export function histogram(name: string, help: string, series: readonly { labels: Labels; timings: Timings }[]): Family {
  const samples = series.flatMap(({ labels, timings }) => timings.samples(PREFIX + name, labels));
  return family("histogram", name, help, samples);
}

export function outcomesOf(tallies: readonly Tally[], label: string): Sample[] {
  return tallies.flatMap(({ labels, outcomes }) =>
    [...outcomes].map(([outcome, value]) => ({ labels: { ...labels, [label]: String(outcome) }, value })),
  );
}

/** The worst first. A copy that several nodes speak of is listed once. */
export function worstLags(lags: readonly Lag[]): Lag[] {
  const worst = new Map<string, Lag>();
  for (const lag of lags.toSorted((a, b) => b.writes - a.writes)) {
    const copy = `${lag.uuid}/${lag.range}/${lag.node}`;
    if (worst.size < LAGS_LISTED_MAX && !worst.has(copy)) worst.set(copy, lag);
  }
  return [...worst.values()];
}

/** A database's name may itself be a secret, so it is shown only if `named`. */
export function lagGauge(lags: readonly Lag[], named: boolean): Family {
  const samples = worstLags(lags).map(({ node, database, uuid, range, writes }) => ({
    labels: { node, ...(named && { database }), database_id: uuid, range },
    value: writes,
  }));
  return gauge("copy_lag_writes", "Writes that another copy of the range has and this one lacks.", samples);
}

export function skewGauge(aheadMs: number): Family {
  return gauge("clock_skew_seconds", "How far this process's clock is ahead of the cluster's.", aheadMs / 1000);
}
