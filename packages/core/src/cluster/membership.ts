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
  /** Empty if the node is in no zone. */
  readonly zone: string;
  readonly state: MemberState;
  /** The protocol level that the node spoke when a coordinator last reached it. */
  readonly protocol?: number | undefined;
  /** Set while the address is known only from a copied directory. Nobody calls it, as it may be another cluster's. */
  readonly unverified?: boolean | undefined;
}

export interface Membership {
  /** Rises with each change. */
  readonly version: number;
  readonly members: readonly MemberRecord[];
  /** Whether copies are being spread evenly over the active nodes and their zones. */
  readonly rebalancing: boolean;
  /** The lowest protocol level that a process may speak. Unset until a feature needs more than the first. */
  readonly floor?: number | undefined;
}

export const NO_MEMBERS: Membership = { version: 0, members: [], rebalancing: false };

/** Whether the node is not expected to answer again. */
export function isLost({ state }: Pick<MemberRecord, "state">): boolean {
  return state === "gone" || state === "removed";
}

/** Whether other processes should connect to the node. */
export function isCallable(member: MemberRecord): boolean {
  return !isLost(member) && !member.unverified;
}

export function memberNamed<T extends Member>(members: readonly T[], name: string): T | undefined {
  return members.find((member) => member.name === name);
}

export function withVerified({ unverified: _, ...member }: MemberRecord, verified: boolean): MemberRecord {
  return verified ? member : { ...member, unverified: true };
}

/** Marks as verified each member whose address `trusted` has, verified, under the same name. */
export function verifiedBy(members: readonly MemberRecord[], trusted: readonly MemberRecord[]): MemberRecord[] {
  return members.map((member) => {
    const known = member.unverified ? memberNamed(trusted, member.name) : undefined;
    return known?.address === member.address && !known.unverified ? withVerified(member, true) : member;
  });
}
