// Puts the answer of `_consumers` into words. What cannot be told is "unknown", never 0. Nothing here touches the DOM.
import { count, hasMajority, number } from "./describe.js";

const UNITS = [
  ["d", 86_400],
  ["h", 3600],
  ["min", 60],
];

function duration(seconds) {
  const [unit, size] = UNITS.find(([, size]) => seconds >= 2 * size) ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

const orUnknown = (value, format) => (typeof value === "number" ? format(value) : "unknown");

/** Withdraws the lag in each range that has no majority, since its live copies may not know of the newest writes. */
export function withoutGuesses(consumer, ranges) {
  const unknown = { pending: null, lag_seconds: null };
  const isInDoubt = ({ range }) => !ranges[range] || !hasMajority(ranges[range]);
  if (!consumer.ranges.some(isInDoubt)) return consumer;
  const checked = consumer.ranges.map((range) => (isInDoubt(range) ? { ...range, ...unknown } : range));
  return { ...consumer, ...unknown, ranges: checked };
}

/** The most urgent thing to say of a consumer. Without `consumer`, its state is unknown. */
export function consumerState(consumer) {
  if (!consumer) return { tone: "unknown", text: "? Unknown." };
  const { halted, ranges, pending, parked, leased, lease, idle_seconds: idle } = consumer;
  const trouble = (tone, text) => ({ tone, text, needsAttention: true });
  if (halted) return trouble("bad", `✕ Halted until it is reset (${halted.error}). ${halted.reason}`);
  const unread = ranges.filter((range) => range.pending === null).length;
  const failing = ranges.filter(({ attempts }) => attempts > 0).length;
  const faults = [
    unread > 0 && `Its lag is unknown in ${count(unread, "range")}, where too few copies answer.`,
    pending > 0 && leased === 0 && idle > lease && `Rows are waiting, and no worker has come for ${duration(idle)}.`,
    failing > 0 && `A batch has failed in ${count(failing, "range")}.`,
    parked > 0 && `It has parked ${count(parked, "row")}.`,
  ].filter(Boolean);
  if (faults.length > 0) return trouble("warn", `▲ ${faults.join(" ")}`);
  if (pending === 0) return { tone: "good", text: "✓ It is caught up." };
  return { tone: "", text: leased > 0 ? "↻ Workers hold batches." : "Rows are waiting for a worker." };
}

export function consumerFigures(consumer) {
  const bound = consumer?.selector && consumer.pending > 0 ? "at most " : "";
  return {
    Pending: orUnknown(consumer?.pending, (rows) => bound + number(rows)),
    Lag: orUnknown(consumer?.lag_seconds, duration),
    Leases: orUnknown(consumer?.leased, number),
    Parked: orUnknown(consumer?.parked, number),
    Idle: orUnknown(consumer?.idle_seconds, duration),
  };
}

function describeLease({ lease, attempts }) {
  if (lease) return `${count(lease.rows, "row")}, attempt ${lease.attempt}, ${duration(lease.expires_in_seconds)} left`;
  return attempts > 0 ? `none, after ${count(attempts, "failed attempt")}` : "none";
}

/** A range's name, pending rows, lag, parked rows and lease. */
export function rangeFigures(range) {
  const lag = [orUnknown(range.pending, number), orUnknown(range.lag_seconds, duration)];
  return [range.range, ...lag, number(range.parked), describeLease(range)];
}
