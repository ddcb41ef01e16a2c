// What a consumer's workers write to: a store that keeps each document's last row, and refuses a lower fence.
import { covers } from "@shardfeed/core";

/** @import { Entry, Oracle } from "./oracle.js" */

/**
 * A row as a worker reads it. `rev` is empty for a deletion that has been trimmed since it was parked.
 * @typedef {{ id: string, rev: string, isPresent: boolean }} SinkRow
 */

/** @param {string} text */
export function parseRow(text) {
  /** @type {{ id: string, changes: { rev: string }[], deleted?: true, removed?: string[] }} */
  const { id, changes, deleted, removed } = JSON.parse(text);
  return { id, rev: changes[0]?.rev ?? "", isPresent: !deleted && !removed?.length };
}

export class Sink {
  /** By id. @type {Map<string, SinkRow & { fence: number }>} */
  rows = new Map();
  /** By id, the rows of the batches whose ack has succeeded. @type {Map<string, { rev: string, at: number }[]>} */
  #acked = new Map();
  #oracle;

  /** @param {Oracle} oracle */
  constructor(oracle) {
    this.#oracle = oracle;
  }

  /**
   * Returns false if the row is refused.
   * @param {SinkRow} row
   * @param {number} fence
   */
  write(row, fence) {
    if (fence < (this.rows.get(row.id)?.fence ?? 0)) return false;
    this.rows.set(row.id, { ...row, fence });
    return true;
  }

  /**
   * @param {readonly SinkRow[]} rows
   * @param {number} at
   */
  acked(rows, at) {
    for (const { id, rev } of rows) this.#acked.set(id, [...(this.#acked.get(id) ?? []), { rev, at }]);
  }

  /** @param {SinkRow} row */
  isAcked({ id, rev }) {
    return !!this.#acked.get(id)?.some((each) => each.rev === rev);
  }

  /**
   * Whether a later change of the row's document was acked before `time`.
   * @param {SinkRow} row
   * @param {number} time
   */
  hasAckedLater({ id, rev }, time) {
    const sources = this.#sources(id, rev);
    /** @param {Entry} later */
    const followsAll = ({ position: [branch, seq] }) => {
      const implied = this.#oracle.log.unfold({ [branch]: seq });
      return sources.every(({ position }) => covers(implied, ...position));
    };
    const earlier = this.#acked.get(id)?.filter((each) => each.at < time && each.rev && each.rev !== rev) ?? [];
    return sources.length > 0 && earlier.some((each) => this.#sources(id, each.rev).every(followsAll));
  }

  /**
   * The entries that a row with this winning revision could have come from.
   * @param {string} id
   * @param {string} rev
   */
  #sources(id, rev) {
    return this.#oracle.entries.get(id)?.filter(({ leaves }) => leaves[0].rev === rev) ?? [];
  }
}
