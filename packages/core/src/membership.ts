/** The nodes of a cluster, as the catalog records them. */

/**
 * - active: takes copies;
 * - draining: gives its copies away, and stays a member;
 * - leaving: the same, and is then removed;
 * - gone: will never answer again, so its copies are rebuilt from the others, and it is then removed;
 * - removed: remembered, so that an old `--node` flag does not bring it back.
 */
export const MEMBER_STATES = ["active", "draining", "leaving", "gone", "removed"] as const;
export type MemberState = (typeof MEMBER_STATES)[number];

/** A node, and where every other process reaches it. */
export interface Member {
  readonly name: string;
  /** `host:port`. */
  readonly address: string;
}

export interface MemberRecord extends Member {
  /** "" for none. */
  readonly zone: string;
  readonly state: MemberState;
}

export interface Membership {
  /** Rises with each change. */
  readonly version: number;
  readonly members: readonly MemberRecord[];
  /** Copies are being spread evenly over the active nodes and their zones. */
  readonly rebalancing: boolean;
  /** The lowest protocol level that a process may speak. Unset until a feature needs more than the first. */
  readonly floor?: number | undefined;
}

export const NO_MEMBERS: Membership = { version: 0, members: [], rebalancing: false };

/** Whether the node is not expected to answer again. */
export function isLost({ state }: Pick<MemberRecord, "state">): boolean {
  return state === "gone" || state === "removed";
}
