// What every simulated reader does with a page of a feed.
import { Violation } from "./errors.js";

/**
 * Checks a page that has been read, and gives the reader its first `keep` rows. Returns whether it is then at the end.
 * @param {import("@shardfeed/coordinator").Feed} feed
 * @param {{ rows: readonly string[], limit: number, keep: number }} page
 * @param {{ take(row: string): void, moveTo(seq: string): void }} reader
 */
export function takePage(feed, { rows, limit, keep }, { take, moveTo }) {
  if (rows.length > limit) throw new Violation("more rows than the limit");
  for (const row of rows.slice(0, keep)) take(row);
  if (keep < rows.length) return false;
  moveTo(feed.lastSeq());
  if (feed.ended && feed.ended !== "limit") return false;
  if (rows.length < limit && feed.pending() > 0) throw new Violation("a short page has rows pending");
  return feed.pending() === 0;
}
