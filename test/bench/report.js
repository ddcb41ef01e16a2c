// Prints the benchmark's figures as Markdown tables.
import { median } from "./measure.js";

export function show(value, unit = "") {
  if (!Number.isFinite(value)) return "not measured";
  const digits = Math.abs(value) >= 100 ? { maximumFractionDigits: 0 } : { maximumSignificantDigits: 3 };
  return Number(value.toFixed(6)).toLocaleString("en-US", digits) + (unit === "" || unit === "×" ? unit : ` ${unit}`);
}

export function table(head, rows) {
  const widths = head.map((_, column) => Math.max(3, ...[head, ...rows].map((row) => row[column].length)));
  const pad = (cell, column) => (column === 0 ? cell.padEnd(widths[column]) : cell.padStart(widths[column]));
  const rule = widths.map((width, column) => "-".repeat(width - 1) + (column === 0 ? "-" : ":"));
  return [head, rule, ...rows].map((row) => `| ${row.map(pad).join(" | ")} |`).join("\n");
}

/** Each side has a figure for every run. The ratio is how many times better Shardfeed is in the median run. */
export function verdictOf({ unit, atLeast }, ours, theirs) {
  const isRate = unit.endsWith("/s");
  const ratios = ours.map((figure, run) => (isRate ? figure / theirs[run] : theirs[run] / figure));
  const overRuns = (numbers) => (numbers.every(Number.isFinite) ? median(numbers) : Number.NaN);
  const ratio = overRuns(ratios);
  const holds = Number.isNaN(ratio) || atLeast === undefined ? undefined : ratio >= atLeast;
  return { shardfeed: overRuns(ours), couchdb: overRuns(theirs), ratio, holds };
}

export function comparisonTable(lines, hasCouchdb) {
  const head = ["workload", "Shardfeed", "CouchDB", "ratio", "at least", "holds"];
  const rows = lines.map(({ name, title, unit, atLeast, shardfeed, couchdb, ratio, holds }) => [
    `${name}: ${title}`,
    show(shardfeed, unit),
    show(couchdb, unit),
    show(ratio, "×"),
    show(atLeast, "×"),
    { true: "yes", false: "NO", undefined: "unknown" }[holds],
  ]);
  const hasTargets = lines.some(({ atLeast }) => atLeast !== undefined);
  const columns = hasCouchdb ? head.indexOf(hasTargets ? "holds" : "ratio") + 1 : 2;
  const cut = (row) => row.slice(0, columns);
  return table(cut(head), rows.map(cut));
}

/** `results` has, under each workload's name, what `measure` gave in each run. */
export function cpuTable(results) {
  const roles = ["coordinator", "nodes", "client"];
  const rows = Object.entries(results).map(([name, runs]) => {
    const total = (pick) => runs.reduce((sum, run) => sum + pick(run), 0);
    const count = total((run) => run.count);
    const cpu = roles.map((role) => total((run) => run.cpu[role]));
    return [
      name,
      show(total((run) => run.passes)),
      show(total((run) => run.seconds)),
      ...cpu.map((seconds) => `${show(seconds)} (${show((seconds / count) * 1e6)})`),
      show(Math.max(...runs.map((run) => run.peak.rss))),
    ];
  });
  return table(["workload", "passes", "timed s", ...roles, "peak MiB"], rows);
}

/** `columns` is `{ heading: { label: figure } }`, with the baseline first. */
export function growthTable(title, columns) {
  const figures = Object.values(columns);
  const rows = [...new Set(figures.flatMap(Object.keys))].map((label) => {
    const ratio = figures.at(-1)[label] / figures[0][label];
    const cells = figures.map((column) => (label in column ? show(column[label]) : ""));
    return [label, ...cells, Number.isFinite(ratio) ? show(ratio, "×") : ""];
  });
  return table([title, ...Object.keys(columns), "last ÷ first"], rows);
}
