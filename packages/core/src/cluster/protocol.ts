/**
 * Protocol levels, by which releases work side by side. Each process announces the highest level that it speaks, and
 * sends a peer only what that peer's level includes.
 */

/** The level of a process that announces none, which is release 0.1.0. */
export const FIRST_PROTOCOL = 1;
/** From this level on, processes exchange their clocks and the health of their disks. */
export const STATUS_PROTOCOL = 2;
/** From this level on, coordinators know `viewers`, `readers` and `cloudant` in a `_security` object. */
export const ACCESS_PROTOCOL = 2;
/** From this level on, nodes digest, check and rebuild their copies on request. */
export const VERIFY_PROTOCOL = 2;
/** From this level on, nodes accept edits and entries whose revision has an empty hash, such as `1-`. */
export const EMPTY_HASH_PROTOCOL = 2;
/** From this level on, coordinators hide every database of the cluster's own, and not only `_db_updates`. */
export const HIDDEN_DATABASES_PROTOCOL = 2;
/** From this level on, trims stop short of consumers, and a scan can combine a selector with ids. */
export const CONSUMERS_PROTOCOL = 2;
/** From this level on, nodes export and import batches, and coordinators hide a database that is being restored. */
export const BACKUP_PROTOCOL = 2;
/** From this level on, ranges can be split, and a move can add or remove a copy. */
export const RESHARD_PROTOCOL = 2;
/** From this level on, coordinators know `channel_access`, and nodes hold a member's feeds and writes to channels. */
export const CHANNEL_ACCESS_PROTOCOL = 2;
/** The level that this program speaks. */
export const PROTOCOL = 2;

/** A floor is the lowest level that a cluster admits, and it never falls. Undefined means that there is no floor. */
export function higherFloor(one: number | undefined, other: number | undefined): number | undefined {
  const floor = Math.max(one ?? FIRST_PROTOCOL, other ?? FIRST_PROTOCOL);
  return floor > FIRST_PROTOCOL ? floor : undefined;
}

/** Explains why a process that speaks `protocol` is shut out by `floor`. Returns undefined if it is not. */
export function floorViolation(who: string, protocol: number, floor = FIRST_PROTOCOL): string | undefined {
  if (protocol >= floor) return undefined;
  return `${who} speaks protocol ${protocol}, and the cluster needs protocol ${floor}: upgrade it`;
}
