// Turns a scenario's records into a row of the table, and a list of the bounds that it broke.

const DEFAULT_BOUNDS = {
  /** Which repeated revisions are allowed: "none", those of writes "in flight" at a kill, or "any". */
  repeats: "none",
  /** The reader must be told of exactly this many rollbacks. */
  rollbacks: 0,
  stallMs: Number.POSITIVE_INFINITY,
  repairMs: Number.POSITIVE_INFINITY,
};

export function measure({ ledger, failures, problems, slowestMs, repairMs }, { rollbacks, tailedFrom }, stored) {
  return {
    writes: ledger.writes.length,
    missed: ledger.missed(),
    lost: ledger.lost(stored),
    strays: ledger.strays(stored),
    ...ledger.repeats(),
    inFlight: ledger.inFlight().length,
    failures,
    problems,
    rollbacks,
    stallMs: Math.max(slowestMs, tailedFrom === undefined ? 0 : ledger.longestLag(tailedFrom)),
    repairMs,
  };
}

/** The breach, if there are any `items`. */
export const none = (what, items) => items.length > 0 && `${items.length} ${what}: ${items.slice(0, 3).join("; ")}`;

export function breachesOf(result, ownBounds) {
  const bounds = { ...DEFAULT_BOUNDS, ...ownBounds };
  const atMost = (what, ms, bound) => ms > bound && `${what} of ${Math.round(ms)} ms, over ${bound} ms`;
  const failed = result.failures.filter(({ excused }) => !excused).map(({ what }) => what);
  return [
    none("missed", result.missed),
    none("lost", result.lost),
    none("never acknowledged", result.strays),
    bounds.repeats === "none" && none("repeated", result.repeated),
    bounds.repeats === "in flight" && none("repeated, not in flight", result.unexplained),
    none("failed", failed),
    result.rollbacks !== bounds.rollbacks && `told of ${result.rollbacks} rollbacks, not ${bounds.rollbacks}`,
    atMost("a stall", result.stallMs, bounds.stallMs),
    atMost("a repair", result.repairMs, bounds.repairMs),
    ...new Set(result.problems),
  ].filter(Boolean);
}

const seconds = (ms) => (ms === undefined ? "-" : `${(ms / 1000).toFixed(2)} s`);

const COLUMNS = [
  ["Writes", (result) => result.writes],
  ["Cities", (result) => result.cities ?? "-"],
  ["In flight", (result) => result.inFlight],
  ["Missed", (result) => result.missed.length],
  ["Lost", (result) => result.lost.length],
  ["Repeated", (result) => result.repeated.length],
  ["Rollbacks", (result) => result.rollbacks],
  ["Failed requests", (result) => result.failures.length],
  ["Longest stall", (result) => seconds(result.stallMs)],
  ["Repair", (result) => seconds(result.repairMs)],
];
const TITLES = ["Scenario          ", ...COLUMNS.map(([title]) => title), "In bounds"];

const line = (cells) => `| ${cells.map((cell, index) => String(cell).padEnd(TITLES[index].length)).join(" | ")} |`;

export const TABLE_HEAD = `${line(TITLES)}\n${line(TITLES.map((title) => "-".repeat(title.length)))}`;

/** A scenario that threw has no `result`. */
export function tableRow(name, result, breaches) {
  return line([name, ...COLUMNS.map(([, cell]) => (result ? cell(result) : "?")), breaches.length ? "NO" : "yes"]);
}
