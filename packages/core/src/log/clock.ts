/** Vector clocks over branches, compared branch by branch. Only `FailoverLog` knows which positions imply others. */

/** Eight random bytes, in hex. */
export type BranchId = string;

export type Position = readonly [branch: BranchId, seq: number];

/** The highest seq covered on each branch. A branch that is not reached at all is absent. */
export type Clock = Readonly<Record<BranchId, number>>;

export const ZERO: Clock = Object.freeze({});

export function covers(clock: Clock, branch: BranchId, seq: number): boolean {
  return (clock[branch] ?? 0) >= seq;
}

export function includes(big: Clock, small: Clock): boolean {
  for (const branch in small) if (!covers(big, branch, small[branch] as number)) return false;
  return true;
}

export function sameClock(a: Clock, b: Clock): boolean {
  return a === b || (includes(a, b) && includes(b, a));
}

export function isZero(clock: Clock): boolean {
  return includes(ZERO, clock);
}

/** The union of two clocks. Returns `a` itself when `b` adds nothing, so callers can test for change by identity. */
export function join(a: Clock, b: Clock): Clock {
  let joined: Record<BranchId, number> | undefined;
  for (const branch in b) {
    const seq = b[branch] as number;
    if (covers(a, branch, seq)) continue;
    joined ??= { ...a };
    joined[branch] = seq;
  }
  return joined ?? a;
}

/** The intersection of two clocks. */
export function meet(a: Clock, b: Clock): Clock {
  const met: Record<BranchId, number> = {};
  for (const branch in a) {
    const other = b[branch];
    if (other !== undefined) met[branch] = Math.min(a[branch] as number, other);
  }
  return met;
}

/** The positions of `clock` that `other` does not cover. */
export function beyond(clock: Clock, other: Clock): Clock {
  const rest: Record<BranchId, number> = {};
  for (const branch in clock) {
    const seq = clock[branch] as number;
    if (!covers(other, branch, seq)) rest[branch] = seq;
  }
  return rest;
}

/** The clock as JSON. A branch's id needs no escapes. */
export function encodeClock(clock: Clock): string {
  let members = "";
  for (const branch in clock) members += `${members && ","}"${branch}":${clock[branch]}`;
  return `{${members}}`;
}

export function highestSeq(clock: Clock): number {
  let highest = 0;
  for (const branch in clock) highest = Math.max(highest, clock[branch] as number);
  return highest;
}

export function majorityOf(copies: number): number {
  return Math.floor(copies / 2) + 1;
}

/** The part of `own` that at least `quorum` of `clocks` cover. `own` counts only if it is listed in `clocks`. */
export function heldByQuorum(own: Clock, clocks: readonly Clock[], quorum: number): Clock {
  const held: Record<BranchId, number> = {};
  for (const branch in own) {
    const seq = clocks.map((clock) => clock[branch] ?? 0).sort((a, b) => b - a)[quorum - 1];
    if (seq) held[branch] = Math.min(seq, own[branch] as number);
  }
  return held;
}
