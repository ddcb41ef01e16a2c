/** The router's pure decisions for one round of a request: which copies to try, in what order, and in which role. */
import type { RouteRole } from "@shardfeed/wire";

/** What a request needs from the copy that answers it. */
export type Intent =
  /** Both go to the owner. A write, which includes a trim, may change what the range's feed shows. */
  | { readonly kind: "read" | "write"; readonly node?: never }
  /** Any copy will do, and answering does not make it the owner. */
  | { readonly kind: "anyCopy"; readonly node?: never }
  /** A reader goes to `node` first, if it has one. With "continue", that node served this response's last batch. */
  | { readonly kind: "resume" | "continue"; readonly node: string | undefined };

export interface Round {
  readonly intent: Intent;
  readonly isFirst: boolean;
  /** The range's connected nodes, in placement order. */
  readonly live: readonly string[];
  /** The live copy that was chosen as the owner when the round began. */
  readonly owner: string;
  /** The remembered owner, which other requests may change during the round. */
  readonly ownership: { readonly owner: string | undefined; readonly confirmed: boolean };
  /** The copies that have refused so far, and how many writes each holds. */
  readonly refusals: { readonly node: string; readonly held: number }[];
  /** An owner that refused only this reader. It keeps the range while another copy serves the reader. */
  decliningOwner?: string;
}

export interface Candidate {
  readonly node: string;
  readonly isForced: boolean;
}

/** The reader's copy, the owner, and the other live copies. Then those that refused are forced, most advanced first. */
export function* candidates({ intent, live, owner, refusals }: Round): Iterable<Candidate> {
  const first = intent.node !== undefined && live.includes(intent.node) ? intent.node : owner;
  for (const node of new Set([first, owner, ...live])) yield { node, isForced: false };
  for (const { node } of refusals.toSorted((a, b) => b.held - a.held)) yield { node, isForced: true };
}

/** A copy that is asked because the owner failed takes the range over. One that a reader merely prefers does not. */
export function shouldOwn({ intent, owner, decliningOwner }: Round, node: string): boolean {
  if (intent.kind === "anyCopy") return false;
  if (decliningOwner) return node === decliningOwner;
  return node === owner || node !== intent.node;
}

export function chooseRole(round: Round, { node, isForced }: Candidate): RouteRole {
  const { intent, isFirst, ownership } = round;
  // After any failed round, even the reader's own copy must prove again that it is up to date.
  if (intent.kind === "continue" && node === intent.node && isFirst && !isForced) return "continuing";
  if (!shouldOwn(round, node)) return isForced ? "forcedReplica" : "replica";
  if (node === ownership.owner && ownership.confirmed) return isForced ? "forcedOwner" : "owner";
  return isForced ? "forcedNewOwner" : "newOwner";
}
