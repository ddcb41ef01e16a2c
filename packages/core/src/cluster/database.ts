/** A database's record in the catalog, and the rules for the names of databases, copies and special documents. */
import type { RestoreOrigin } from "../backup/origin.js";
import type { Consumer } from "../consumer/definition.js";
import { ApiError } from "../errors.js";
import { LIMITS } from "../limits.js";

/** One copy on its way from one node to another. A reshard adds a copy without `from`, and removes one without `to`. */
export interface Move {
  readonly range: number;
  readonly from?: string | undefined;
  readonly to?: string | undefined;
  /** Whether `to` has taken the place of `from` in the placement. */
  readonly swapped: boolean;
}

/** The shape that a database is being given. */
export interface Reshard {
  readonly q: number;
  readonly n: number;
  /** The `n` to go back to if the reshard is called off. */
  readonly fromN: number;
  /** Set from the flip until every node has put the children in their parents' place. */
  readonly flipped?: boolean | undefined;
}

export interface DatabaseSettings {
  readonly revsLimit: number;
  /** How long tombstones and removals are kept. For ever, if unset or 0. */
  readonly retentionSeconds?: number | undefined;
  /** Set before the first design document with a validator is written. Until then, writes skip the search for one. */
  readonly validated?: boolean | undefined;
  /** The `_security` object, as JSON text so that it reads back as written. */
  readonly security?: string | undefined;
  readonly consumers?: readonly Consumer[] | undefined;
  /** Set if the database was restored from a backup. */
  readonly origin?: RestoreOrigin | undefined;
  /** Set until that restore has finished. */
  readonly restoring?: true | undefined;
  /** The `q` before each split, oldest first. It is kept here so that a backup has it. */
  readonly earlierQs?: readonly number[] | undefined;
}

/** All that is agreed about a database. The catalog holds it, and so does every copy. */
export interface DatabaseRecord {
  readonly name: string;
  readonly uuid: string;
  /** Rises with each change, so that a copy can tell which of two records is newer. */
  readonly version: number;
  /** Milliseconds since 1970. */
  readonly createdAt: number;
  readonly q: number;
  /** While copies are being added or removed, this is the fewest that any range has. */
  readonly n: number;
  /** Every node that has ever held a copy. Only grows, because tokens name nodes by their index here. */
  readonly nodes: readonly string[];
  /** For each range, the nodes whose copies count towards a majority. The first is the preferred owner. */
  readonly placement: readonly (readonly string[])[];
  /** The oldest move under way. */
  readonly move?: Move | undefined;
  /** Moves of other ranges, begun while `move` was stalled. Needs protocol level 2, as level 1 discards this member. */
  readonly laterMoves?: readonly Move[] | undefined;
  readonly reshard?: Reshard | undefined;
  readonly settings: DatabaseSettings;
}

/** Orders two records of one database. A flip outranks any version, since nodes may have deleted the parents. */
export function isLaterRecord(one: DatabaseRecord, other: DatabaseRecord): boolean {
  return one.q === other.q ? one.version > other.version : one.q > other.q;
}

/** Every `q` that the database has had, from the first to the present one. */
export function everyQ({ q, settings }: Pick<DatabaseRecord, "q" | "settings">): readonly number[] {
  return [...(settings.earlierQs ?? []), q];
}

export const DEFAULT_Q = 4;
export const DEFAULT_N = 3;
export const DEFAULT_SETTINGS: DatabaseSettings = { revsLimit: 1000 };

export const USERS_DATABASE = "_users";
/** The hidden database that holds the mirrors' reports. */
export const MIRRORS_DATABASE = "_mirrors";
/** The hidden database that holds the consumers' progress. */
export const CONSUMERS_DATABASE = "_consumers";

/** The cluster keeps some state of its own in databases, which no client can create, list or name. */
export function isHiddenDatabase(name: string): boolean {
  return name.startsWith("_") && name !== USERS_DATABASE;
}

/** Whether clients can see and use the database. */
export function isServed({ name, settings }: DatabaseRecord): boolean {
  return !isHiddenDatabase(name) && !settings.restoring;
}

export function checkDatabaseName(name: string): void {
  if (name.length > LIMITS.databaseNameLengthMax) {
    throw new ApiError("illegal_database_name", `A name may have at most ${LIMITS.databaseNameLengthMax} characters.`);
  }
  if (/^[a-z][a-z0-9_$()+/-]*$/.test(name) || name === USERS_DATABASE) return;
  const rule = "A name begins with a lowercase letter, and holds only a-z, 0-9 and any of _ $ ( ) + - /.";
  throw new ApiError("illegal_database_name", `Name: '${name}'. ${rule}`);
}

/** The name of a copy, the same on every node. `local` selects the range's second log, of `_local` documents. */
export function copyName({ uuid, q, settings }: DatabaseRecord, range: number, local: boolean): string {
  // After a split the name holds `q`, so that a request for an old range can never reach the new one of its number.
  return `${uuid}/${range}${settings.earlierQs?.length ? `of${q}` : ""}${local ? "/local" : ""}`;
}

export const LOCAL_PREFIX = "_local/";

export function isLocalId(id: string): boolean {
  return id.startsWith(LOCAL_PREFIX);
}

/** Every design document's id lies strictly between these. */
export const DESIGN_PREFIX = "_design/";
export const AFTER_DESIGN = "_design0";

export function isDesignId(id: string): boolean {
  return id.startsWith(DESIGN_PREFIX);
}
