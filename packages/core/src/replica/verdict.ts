/** Decides which copies of a range are wrong when they disagree, and whether one of them may be rebuilt. */
import { majorityOf } from "../log/clock.js";

export const FINDING_KINDS = ["differs", "entry", "heads", "record", "channel", "attachment", "counts"] as const;

/** One thing that is wrong with a copy. `kind` says which part of it. */
export interface Finding {
  readonly kind: (typeof FINDING_KINDS)[number];
  readonly detail: string;
}

/** A "disputed" copy differs from another, and nothing tells which of them is right. */
export type CopyVerdict = "ok" | "damaged" | "disputed" | "unchecked";

/** A copy's report lists this many findings, and only counts the rest. */
export const FINDINGS_LISTED_MAX = 20;

/**
 * The copies that are wrong about one entry, or undefined if that cannot be told. `hashes` has what each copy holds,
 * and `unsound` names those that failed their own check. These cannot outvote a sound copy by themselves, because two
 * copies that have lost the same entry agree with each other.
 */
export function findWrongCopies(
  hashes: ReadonlyMap<string, string>,
  unsound: ReadonlySet<string>,
): string[] | undefined {
  const all = [...hashes.keys()];
  const sound = all.filter((node) => !unsound.has(node));
  for (const voters of [all, sound]) {
    const votesFor = (node: string): number => voters.filter((other) => hashes.get(other) === hashes.get(node)).length;
    const right = sound.find((node) => votesFor(node) >= majorityOf(voters.length));
    if (right !== undefined) return all.filter((node) => hashes.get(node) !== hashes.get(right));
  }
  return undefined;
}

/** Why the copy on `node` must not be rebuilt, if it must not. It may pull from any other, so all must be right. */
export function obstacleToRepair(node: string, verdicts: ReadonlyMap<string, CopyVerdict>): string | undefined {
  if (verdicts.size === 1) return "it is the only copy";
  const [other, verdict] = [...verdicts].find(([each, its]) => each !== node && its !== "ok") ?? [];
  return other === undefined ? undefined : `the copy on ${other} is ${verdict}`;
}
