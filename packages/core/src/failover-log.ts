import { type BranchId, beyond, type Clock, covers, join, type Position, ZERO } from "./clock.js";
import { assert } from "./errors.js";

/** A run of entries numbered by one copy. Never changes once opened. */
export interface Branch {
  readonly uuid: BranchId;
  readonly node: string;
  /** The seq of its first entry, which is above every seq of its base. */
  readonly first: number;
  /** The frontier of all that the copy held when it opened the branch. */
  readonly base: Clock;
}

/** Unfolding every base would take memory quadratic in the log; only the newest few are asked for often. */
const BASES_CACHED_MAX = 16;

/**
 * A range's branches, and what follows from them. A branch is added only with or after the branches of its base.
 * Positions on unknown branches pass through every method unchanged.
 */
export class FailoverLog {
  readonly #branches = new Map<BranchId, Branch>();
  #bases: Map<BranchId, Clock> | undefined;

  add(branch: Branch): void {
    this.#branches.set(branch.uuid, branch);
  }

  /** In scan order. */
  get all(): Branch[] {
    return [...this.#branches.values()].sort(compareBranches);
  }

  has(uuid: BranchId): boolean {
    return this.#branches.has(uuid);
  }

  branch(uuid: BranchId): Branch {
    const branch = this.#branches.get(uuid);
    assert(branch, "a branch is recorded before its entries");
    return branch;
  }

  /** The known branches that `clock` reaches, in scan order. */
  ordered(clock: Clock): Branch[] {
    return Object.keys(clock)
      .flatMap((uuid) => this.#branches.get(uuid) ?? [])
      .sort(compareBranches);
  }

  /** Orders positions as a scan meets them. */
  compare(a: Position, b: Position): number {
    return a[0] === b[0] ? a[1] - b[1] : compareBranches(this.branch(a[0]), this.branch(b[0]));
  }

  /** The part of `clock` that a scan has passed when it gets to `position`. */
  upTo(clock: Clock, [branch, seq]: Position): Clock {
    const earlier = Object.entries(clock).filter(
      ([uuid]) => this.has(uuid) && this.compare([uuid, 0], [branch, 0]) < 0,
    );
    return { ...Object.fromEntries(earlier), [branch]: seq };
  }

  /** `clock` with the position's branch cut back to just before it. */
  before(clock: Clock, [branch, seq]: Position): Clock {
    const { [branch]: _cut, ...others } = clock;
    return seq > this.branch(branch).first ? { ...others, [branch]: seq - 1 } : others;
  }

  /** `clock` with everything that its positions imply. */
  unfold(clock: Clock): Clock {
    return join(clock, this.impliedBy(Object.keys(clock)));
  }

  /** The positions of `clock` that no other implies. */
  frontier(clock: Clock): Clock {
    const uuids = Object.keys(clock);
    return uuids.length > 1 ? beyond(clock, this.impliedBy(uuids)) : clock;
  }

  /** The unfolded bases of the given branches. */
  impliedBy(uuids: readonly BranchId[]): Clock {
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

  /** Whether `later` was written by a copy that held `earlier`. A position does not imply itself. */
  implies(later: Position, earlier: Position): boolean {
    if (later[0] === earlier[0]) return later[1] > earlier[1];
    return covers(this.#unfoldedBase(later[0]), earlier[0], earlier[1]);
  }

  /** How many writes `clock` covers on known branches. */
  count(clock: Clock): number {
    let writes = 0;
    for (const uuid in clock) {
      const branch = this.#branches.get(uuid);
      if (branch) writes += (clock[uuid] as number) - branch.first + 1;
    }
    return writes;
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

/** Rule 4: the durable entry of the same document, if any, for whose sake a scan may pass over `entry`. */
export function replacementOf(
  log: FailoverLog,
  entry: Position,
  sameDocument: readonly Position[],
  durable: Clock,
): Position | undefined {
  return sameDocument.find((other) => covers(durable, other[0], other[1]) && log.implies(other, entry));
}

/**
 * Whether `entry` tells a reader that has `twin`, an entry with the same leaves, nothing new. That needs more than equal
 * leaves: an older state that only `entry` replaces could have reached the reader after `twin`, and must not be its last.
 * `previous` bounds the seqs of the states that `entry` replaces.
 */
export function repeats(log: FailoverLog, entry: Position, previous: number, twin: Position): boolean {
  const twinPast = log.unfold({ [twin[0]]: twin[1] });
  return Object.entries(log.unfold({ [entry[0]]: entry[1] })).every(
    ([branch, seq]) => previous < log.branch(branch).first || covers(twinPast, branch, Math.min(seq, previous)),
  );
}
