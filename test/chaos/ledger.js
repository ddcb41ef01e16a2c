// Compares the writes that a chaos run had acknowledged with what the feed showed and what is stored. It does no I/O.

const keyOf = ({ id, rev }) => `${id} ${rev}`;
const generationOf = ({ rev }) => Number.parseInt(rev, 10);

function groupById(items) {
  const groups = new Map();
  for (const item of items) groups.set(item.id, [...(groups.get(item.id) ?? []), item]);
  return groups;
}

/** A document's writes must be made one after another, so that its last acknowledged revision is its final state. */
export class Ledger {
  /** `{ id, rev, deleted, status, sentAt, answeredAt }`, in the order of their answers. */
  writes = [];
  /** `{ id, rev, deleted, at }`, in the order read. */
  rows = [];
  /** `{ from, to }`: when a kill was signalled, and when it had surely taken effect. */
  kills = [];

  /** Forgets all but the first `count` writes, because a restore of every node loses the later ones. */
  keepOnly(count) {
    const gone = new Set(this.writes.splice(count).map(keyOf));
    this.rows = this.rows.filter((row) => !gone.has(keyOf(row)));
  }

  /** Each document's last acknowledged write. */
  finalWrites() {
    return [...new Map(this.writes.map((write) => [write.id, write])).values()];
  }

  /** The documents whose last row is not their final state. */
  missed() {
    return this.#differingFrom(this.rows);
  }

  /** The documents whose final state is not among `stored`, a list of `{ id, rev, deleted }`. */
  lost(stored) {
    return this.#differingFrom(stored);
  }

  /** The rows read and documents stored that no acknowledged write accounts for. */
  strays(stored) {
    const known = new Set(this.writes.map(keyOf));
    return [...this.rows, ...stored].map(keyOf).filter((key) => !known.has(key));
  }

  /**
   * The revisions read more than once, and those that no write in flight at a kill explains. Such a write explains one
   * repeat of its own revision (its first attempt turning up) and one of a later revision (the merge with that attempt).
   */
  repeats() {
    const seen = new Set();
    const repeated = [];
    for (const row of this.rows) {
      if (seen.has(keyOf(row))) repeated.push(row);
      seen.add(keyOf(row));
    }
    const excuses = this.inFlight().flatMap((write) => [
      (row) => keyOf(row) === keyOf(write),
      (row) => row.id === write.id && generationOf(row) > generationOf(write),
    ]);
    const unexplained = [];
    for (const row of repeated) {
      const index = excuses.findIndex((explains) => explains(row));
      if (index === -1) unexplained.push(row);
      else excuses.splice(index, 1);
    }
    return { repeated: repeated.map(keyOf), unexplained: unexplained.map(keyOf) };
  }

  inFlight() {
    return this.writes.filter((write) =>
      this.kills.some(({ from, to }) => write.sentAt <= to && write.answeredAt >= from),
    );
  }

  /** The longest that a write sent after `since` took to show on the feed, itself or through a later revision. */
  longestLag(since) {
    const rows = groupById(this.rows);
    let longest = 0;
    for (const write of this.writes.filter(({ sentAt }) => sentAt >= since)) {
      const shown = rows.get(write.id)?.find((row) => generationOf(row) >= generationOf(write));
      if (shown) longest = Math.max(longest, shown.at - write.sentAt);
    }
    return longest;
  }

  #differingFrom(states) {
    const last = new Map(states.map((state) => [state.id, state]));
    const matches = ({ id, rev, deleted }) => last.get(id)?.rev === rev && last.get(id).deleted === deleted;
    return this.finalWrites()
      .filter((write) => !matches(write))
      .map(keyOf);
  }
}
