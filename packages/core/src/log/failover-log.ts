/**
 * A range's failover log: the list of its branches, and the arithmetic on clocks that needs that list.
 *
 * A position implies the earlier seqs of its branch and the branch's base. So a clock has two forms. The *unfolded*
 * form names every branch that it has reached, and grows with every failover. The *frontier* names only the positions
 * that no other implies, which is usually one. Copies and tokens hold frontiers.
 */
import { assert } from "../errors.js";
import { type BranchId, beyond, type Clock, covers, heldByQuorum, join, meet, type Position, ZERO } from "./clock.js";

/** A run of entries numbered by one copy. This record of it never changes. */
export interface Branch {
  readonly uuid: BranchId;
  readonly node: string;
  /** The seq of its first entry, which is above every seq of its base. */
  readonly first: number;
  /** The frontier of all that the copy held when it opened the branch. */
  readonly base: Clock;
  /** How many times the database had been split when the branch was opened. Unset for none. */
  readonly splits?: number | undefined;
}

/** Keeping every base unfolded would take memory quadratic in the log. Only the newest few are asked for often. */
const BASES_CACHED_MAX = 16;

/** A clock with more positions than this is folded by one walk over the log, instead of pair by pair. */
const PAIRWISE_MAX = 8;

/** Seqs of one branch, from `first` to `last`, both included. */
export interface Stretch {
  readonly branch: BranchId;
  readonly first: number;
  readonly last: number;
}

/**
 * The methods that are named like the functions in clock.ts take a frontier to stand for all that it implies. Their
 * cost follows the size of the frontier, not the length of the log.
 *
 * A branch is added only with or after the branches of its base. Positions on branches that the log does not have pass
 * through every method unchanged.
 */
export class FailoverLog {
  readonly #branches = new Map<BranchId, Branch>();
  #bases: Map<BranchId, Clock> | undefined;
  /** By branch, how many writes its base implies. */
  #baseCounts: Map<BranchId, readonly number[]> | undefined;

  add(branch: Branch): void {
    this.#branches.set(branch.uuid, branch);
  }

  /** In scan order. */
  get all(): Branch[] {
    return [...this.#branches.values()].sort(compareBranches);
  }

  get isEmpty(): boolean {
    return this.#branches.size === 0;
  }

  has(uuid: BranchId): boolean {
    return this.#branches.has(uuid);
  }

  branch(uuid: BranchId): Branch {
    const branch = this.#branches.get(uuid);
    assert(branch, "a branch is recorded before its entries");
    return branch;
  }

  /** The known branches that an unfolded clock names, in scan order. */
  ordered(clock: Clock): Branch[] {
    return Object.keys(clock)
      .flatMap((uuid) => this.#branches.get(uuid) ?? [])
      .sort(compareBranches);
  }

  /** Compares positions as a scan meets them. */
  compare(a: Position, b: Position): number {
    return a[0] === b[0] ? a[1] - b[1] : compareBranches(this.branch(a[0]), this.branch(b[0]));
  }

  /** The part of an unfolded clock that a scan has passed when it gets to `position`. */
  upTo(clock: Clock, [branch, seq]: Position): Clock {
    const earlier = Object.entries(clock).filter(
      ([uuid]) => this.has(uuid) && this.compare([uuid, 0], [branch, 0]) < 0,
    );
    return { ...Object.fromEntries(earlier), [branch]: seq };
  }

  /** Steps a frontier back to before a position, for a backward scan. Its branch must be the last in scan order. */
  before(frontier: Clock, [branch, seq]: Position): Clock {
    const { [branch]: _cut, ...others } = frontier;
    const { first, base } = this.branch(branch);
    return seq > first ? { ...others, [branch]: seq - 1 } : this.join(others, base);
  }

  /** `clock` with everything that its positions imply. */
  unfold(clock: Clock): Clock {
    return join(clock, this.#impliedBy(Object.keys(clock)));
  }

  /** The positions of `clock` that no other implies. */
  frontier(clock: Clock): Clock {
    const uuids = Object.keys(clock);
    return uuids.length > 1 ? this.withoutImplied(clock, uuids) : clock;
  }

  /** The positions of `clock` that the bases of the given branches do not imply. */
  withoutImplied(clock: Clock, uuids: readonly BranchId[]): Clock {
    if (uuids.length > PAIRWISE_MAX) return beyond(clock, this.#impliedBy(uuids));
    const rest: Record<BranchId, number> = {};
    for (const branch in clock) {
      const seq = clock[branch] as number;
      if (!uuids.some((uuid) => this.#baseCovers(uuid, branch, seq))) rest[branch] = seq;
    }
    return rest;
  }

  /** The highest seq of a branch that `frontier` stands for, or 0. */
  seqOn(frontier: Clock, branch: BranchId): number {
    const first = this.#branches.get(branch)?.first ?? Number.POSITIVE_INFINITY;
    let seq = frontier[branch] ?? 0;
    for (const uuid in frontier) {
      if ((this.#branches.get(uuid)?.first ?? 0) > first) seq = Math.max(seq, this.#unfoldedBase(uuid)[branch] ?? 0);
    }
    return seq;
  }

  covers(frontier: Clock, branch: BranchId, seq: number): boolean {
    if (covers(frontier, branch, seq)) return true;
    for (const uuid in frontier) if (this.#baseCovers(uuid, branch, seq)) return true;
    return false;
  }

  /** Whether `frontier` stands for any entry of the branch. */
  reaches(frontier: Clock, branch: BranchId): boolean {
    return this.covers(frontier, branch, 1);
  }

  includes(frontier: Clock, other: Clock): boolean {
    for (const branch in other) if (!this.covers(frontier, branch, other[branch] as number)) return false;
    return true;
  }

  /** Returns `frontier` itself when `other` adds nothing, so that callers can test for change by identity. */
  join(frontier: Clock, other: Clock): Clock {
    return this.includes(frontier, other) ? frontier : this.frontier(join(frontier, other));
  }

  meet(a: Clock, b: Clock): Clock {
    if (this.includes(b, a)) return a;
    return this.includes(a, b) ? b : this.frontier(meet(this.unfold(a), this.unfold(b)));
  }

  /** The positions of `clock` that `frontier` does not stand for. */
  beyond(clock: Clock, frontier: Clock): Clock {
    return this.withoutImplied(beyond(clock, frontier), Object.keys(frontier));
  }

  /** The part of `own` that at least `quorum` of the frontiers stand for. */
  heldByQuorum(own: Clock, frontiers: readonly Clock[], quorum: number): Clock {
    // While one copy writes and the others follow, each frontier includes the next, and the answer is one of them.
    const ranked = frontiers.toSorted((a, b) => Number(this.includes(b, a)) - Number(this.includes(a, b)));
    if (ranked.every((frontier, rank) => this.includes(frontier, ranked[rank + 1] ?? ZERO))) {
      return this.meet(own, ranked[quorum - 1] ?? ZERO);
    }
    return this.frontier(
      heldByQuorum(
        this.unfold(own),
        frontiers.map((each) => this.unfold(each)),
        quorum,
      ),
    );
  }

  /** The seqs that `horizon` stands for and `from` does not, in scan order. Every scan reads these (rule 3). */
  stretches(from: Clock, horizon: Clock): Stretch[] {
    const lasts = new Map(Object.entries(horizon));
    const passed = new Map<Branch, number>();
    for (const uuid of lasts.keys()) {
      const branch = this.#branches.get(uuid);
      if (!branch) continue;
      const seq = this.seqOn(from, uuid);
      passed.set(branch, seq);
      // A reader that has any of a branch has its base, so the walk goes back only as far as the reader is behind.
      if (seq > 0) continue;
      for (const [parent, last] of Object.entries(branch.base))
        lasts.set(parent, Math.max(last, lasts.get(parent) ?? 0));
    }
    return [...passed]
      .sort(([a], [b]) => compareBranches(a, b))
      .map(([{ uuid, first }, seq]) => ({
        branch: uuid,
        first: Math.max(first, seq + 1),
        last: lasts.get(uuid) as number,
      }))
      .filter(({ first, last }) => first <= last);
  }

  /** Whether `later` was written by a copy that held `earlier`. A position does not imply itself. */
  implies(later: Position, earlier: Position): boolean {
    return later[0] === earlier[0] ? later[1] > earlier[1] : this.#baseCovers(later[0], ...earlier);
  }

  /** How many writes `clock` stands for on known branches. */
  count(clock: Clock): number {
    return this.countBySplits(clock).reduce((all, writes) => all + writes, 0);
  }

  /** The same, apart for the branches that were opened after no split, after one, and so on. */
  countBySplits(clock: Clock): number[] {
    const [only, ...others] = Object.entries(this.frontier(clock));
    if (!only || others.length > 0 || !this.has(only[0])) return this.#countUnfolded(this.unfold(clock));
    const [uuid, seq] = only;
    this.#baseCounts ??= new Map();
    const inBase = this.#baseCounts.get(uuid) ?? this.#countUnfolded(this.#walkBases([uuid]));
    this.#baseCounts.set(uuid, inBase);
    return this.#countUnfolded({ [uuid]: seq }, [...inBase]);
  }

  #countUnfolded(clock: Clock, counts: number[] = []): number[] {
    for (const uuid in clock) {
      const branch = this.#branches.get(uuid);
      if (!branch) continue;
      const { first, splits = 0 } = branch;
      while (counts.length <= splits) counts.push(0);
      counts[splits] = (counts[splits] as number) + (clock[uuid] as number) - first + 1;
    }
    return counts;
  }

  #baseCovers(uuid: BranchId, branch: BranchId, seq: number): boolean {
    const later = this.#branches.get(uuid);
    // Every seq of a base is below the branch's first, which settles most cases without unfolding.
    if (!later || later.first <= Math.max(seq, this.#branches.get(branch)?.first ?? 0)) return false;
    return covers(later.base, branch, seq) || covers(this.#unfoldedBase(uuid), branch, seq);
  }

  /** The unfolded bases of the given branches. */
  #impliedBy(uuids: readonly BranchId[]): Clock {
    const [only] = uuids;
    if (only === undefined) return ZERO;
    return uuids.length === 1 && this.has(only) ? this.#unfoldedBase(only) : this.#walkBases(uuids);
  }

  #walkBases(uuids: readonly BranchId[]): Clock {
    const implied: Record<BranchId, number> = {};
    const visit = new Set(uuids);
    for (const uuid of visit) {
      const base = this.#branches.get(uuid)?.base ?? ZERO;
      for (const parent in base) {
        implied[parent] = Math.max(implied[parent] ?? 0, base[parent] as number);
        visit.add(parent);
      }
    }
    return implied;
  }

  #unfoldedBase(uuid: BranchId): Clock {
    this.#bases ??= new Map();
    let base = this.#bases.get(uuid);
    if (!base) {
      base = this.#walkBases([this.branch(uuid).uuid]);
      if (this.#bases.size >= BASES_CACHED_MAX) this.#bases.clear();
      this.#bases.set(uuid, base);
    }
    return base;
  }
}

/** A base's branches all begin lower, so this order puts every entry after all that it implies. */
function compareBranches(a: Branch, b: Branch): number {
  return a.first - b.first || (a.uuid < b.uuid ? -1 : Number(a.uuid > b.uuid));
}

/**
 * A write that is retried on another copy can be in the log twice, as two entries with the same leaves. This tells
 * whether a reader that has `twin` can do without `entry`. It cannot if `entry` replaces an older state that `twin`
 * does not: that state could have reached the reader after `twin`, and must not be its last row. `previous` is the
 * highest seq among the heads that `entry` replaced.
 */
export function repeatsTwin(log: FailoverLog, entry: Position, previous: number, twin: Position): boolean {
  const twinPast = log.unfold({ [twin[0]]: twin[1] });
  return Object.entries(log.unfold({ [entry[0]]: entry[1] })).every(
    ([branch, seq]) => previous < log.branch(branch).first || covers(twinPast, branch, Math.min(seq, previous)),
  );
}
