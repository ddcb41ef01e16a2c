// What one reader has been given since it last began from scratch, and the checks of that against all that was written.
import { covers, isOnPath, rangeOf } from "@shardfeed/core";
import { Violation } from "./errors.js";
import { parseBody, revsOf } from "./oracle.js";

/** @import { Clock } from "@shardfeed/core" */
/** @import { Subject } from "./context.js" */
/** @import { Truth } from "./final-checks.js" */
/** @import { Interest } from "./interest.js" */
/** @import { Slice } from "./lineage.js" */
/** @import { Entry } from "./oracle.js" */

/**
 * @typedef {object} FeedRow
 * @property {string} seq
 * @property {string} id
 * @property {{ rev: string }[]} changes
 * @property {boolean} [deleted]
 * @property {string[]} [removed]
 * @property {{ _rev: string, _removed?: boolean, n?: number }} [doc]
 */

export class Mirror {
  rolledBack = false;
  #run;
  #name;
  #interest;
  /** By id, the revisions of each row, oldest row first. @type {Map<string, string[]>} */
  #rows = new Map();
  /** By id, the channels that a client would believe the document to be in. @type {Map<string, string[]>} */
  #held = new Map();

  /**
   * @param {Subject} run
   * @param {string} name
   * @param {Interest} interest
   */
  constructor(run, name, interest) {
    this.#run = run;
    this.#name = name;
    this.#interest = interest;
  }

  /**
   * What the reader holds at this moment, to be checked from here on against another database.
   * @param {Subject} subject
   */
  copyFor(subject) {
    const copy = new Mirror(subject, this.#name, this.#interest);
    copy.rolledBack = this.rolledBack;
    copy.#rows = new Map(this.#rows);
    copy.#held = new Map(this.#held);
    return copy;
  }

  /**
   * Checks a row and records it.
   * @param {string} text
   */
  take(text) {
    const { id, changes, doc, deleted, removed = [] } = /** @type {FeedRow} */ (JSON.parse(text));
    const interest = this.#interest;
    const revs = revsOf(changes);
    const sources = this.#run.oracle.entriesWithRevs(id, revs);
    if (sources.length === 0) throw new Violation("a row that is on no disk", text);
    const channels = interest.channelsOf(sources[0].leaves);
    if (!interest.hasDocument(id) || (channels.length === 0 && !sources.some((entry) => interest.isRemoval(entry)))) {
      throw new Violation("a row that the reader did not ask for", text);
    }
    if (
      doc?._removed
        ? removed.length === 0
        : doc?._rev === changes[0].rev && doc.n !== parseBody(sources[0].leaves[0].body).n
    ) {
      throw new Violation("a row has the wrong body", text);
    }
    const rows = [...(this.#rows.get(id) ?? []), revs];
    this.#rows.set(id, rows);
    if (!this.rolledBack && rows.filter((each) => each === revs).length > sources.length)
      throw new Violation("an entry came twice", text);
    // A removal may come from a removal marker, which says nothing about other channels. So the row counts for those
    // only if it has the document's body, which shows that it is the document's last row.
    const joined = removed.length > 0 && doc?._rev !== changes[0].rev ? [] : channels;
    const left = interest.channels || !deleted ? removed : ["*"];
    this.#held.set(
      id,
      [...new Set([...(this.#held.get(id) ?? []), ...(doc?._removed ? [] : joined)])].filter(
        (name) => !left.includes(name),
      ),
    );
  }

  /** @param {string} id */
  #entriesSeen(id) {
    return (this.#rows.get(id) ?? []).flatMap((revs) => this.#run.oracle.entriesWithRevs(id, revs));
  }

  /**
   * At the end of a snapshot, the reader must have each entry that its clock covers, or a later one of the same
   * document.
   * @param {Slice} slice
   * @param {Clock} clock
   */
  checkConsistent({ range, q }, clock) {
    const { oracle, faults, writers } = this.#run;
    const interest = this.#interest;
    if (faults.disaster || this.rolledBack) return;
    const skipsRemovals = writers.mayHaveTrimmed || interest.activeOnly;
    for (const id of writers.ids.filter((each) => rangeOf(each, q) === range)) {
      const covered = (oracle.entries.get(id) ?? []).filter(({ position }) => covers(clock, ...position));
      if (covered.length === 0) continue;
      /** @param {Entry} entry */
      const isPresent = (entry) => interest.channelsOf(entry.leaves).length > 0;
      const optional = covered.filter((entry) => !isPresent(entry) && (skipsRemovals || !interest.isRemoval(entry)));
      const known = [...this.#entriesSeen(id), ...optional];
      for (const entry of covered.filter((each) => interest.isRecent(each))) {
        if (known.some((later) => later === entry || oracle.log.implies(later.position, entry.position))) continue;
        throw new Violation("a feed ended early", `${this.#name} lacks ${id} ${revsOf(entry.leaves)}`);
      }
    }
  }

  /**
   * A reader that has reached the end must agree with a full read of the disks.
   * @param {Truth} truth
   */
  checkFinal(truth) {
    const { oracle, faults } = this.#run;
    const interest = this.#interest;
    for (const [id, leaves] of truth) {
      if (!interest.hasDocument(id)) continue;
      if (!this.#rows.has(id) && !oracle.entriesWithRevs(id, revsOf(leaves)).every((entry) => interest.isRecent(entry)))
        continue;
      const channels = interest.channelsOf(leaves);
      const seen = this.#entriesSeen(id).flatMap((entry) => entry.leaves);
      if (channels.length > 0 && !leaves.every(({ rev }) => seen.some((leaf) => isOnPath(leaf, rev)))) {
        throw new Violation("a change was missed", `${this.#name} lacks ${id} ${revsOf(leaves)}`);
      }
      // A removal that was kept only as a removal marker can be lost together with the entries after it.
      if (this.rolledBack || (interest.channels && faults.disaster)) continue;
      const last = this.#rows.get(id)?.at(-1);
      const held = [...new Set([...(this.#held.get(id) ?? []), ...(last === revsOf(leaves) ? channels : [])])];
      if (held.toSorted().join() !== channels.toSorted().join() || (channels.length > 0 && last !== revsOf(leaves))) {
        const check = interest.channels
          ? "a channel feed disagrees with a full scan"
          : "the last row is not the final state";
        throw new Violation(
          check,
          `${this.#name} has ${id} ${last} in [${held}], not ${revsOf(leaves)} in [${channels}]`,
        );
      }
    }
  }
}
