/**
 * Who may use a database, as its `_security` object says. Besides CouchDB's `admins` and `members`, the object may have
 * CouchDB's older `readers`, Cloudant's `cloudant`, and our `viewers`. What cannot be understood grants nothing, and
 * keeps the database from being public.
 */
import { ApiError, badRequest } from "../errors.js";
import { LIMITS } from "../limits.js";
import { checkObject, isObject, isStringList, parseObject } from "../text/values.js";

/** CouchDB's `userCtx`. The name is null for an anonymous client. */
export interface User {
  readonly name: string | null;
  readonly roles: readonly string[];
}

export interface Group {
  readonly names: ReadonlySet<string>;
  readonly roles: ReadonlySet<string>;
  /** Whether the group holds everyone, anonymous clients included. */
  readonly isPublic: boolean;
}

export interface Security {
  readonly admins: Group;
  readonly members: Group;
  /** They may read, follow feeds and write `_local` documents. */
  readonly viewers: Group;
  /** Whether members and viewers are held to their channels. See channel-access.ts. */
  readonly channelAccess: boolean;
}

type Fields = Readonly<Record<string, unknown>>;

export const SERVER_ADMIN_ROLE = "_admin";
export const ANONYMOUS: User = { name: null, roles: [] };
/** The `_security` object of a database for which none has been set. */
export const DEFAULT_SECURITY = '{"members":{"roles":["_admin"]},"admins":{"roles":["_admin"]}}';
export const EMPTY_GROUP: Group = { names: new Set(), roles: new Set(), isPublic: false };
/** The name under which Cloudant lists the rights of anonymous clients. */
export const CLOUDANT_ANONYMOUS = "nobody";

/** Throws unless the text may be stored as a `_security` object. */
export function checkSecurity(text: string): void {
  if (Buffer.byteLength(text) > LIMITS.securityBytesMax) {
    throw new ApiError("too_large", `A security object may have at most ${LIMITS.securityBytesMax} bytes.`);
  }
  const fields = parseObject(text, "The security object");
  if (typeof (fields.channel_access ?? false) !== "boolean")
    throw badRequest("`channel_access` must be true or false.");
  const [key] = malformedGroups(fields);
  if (key === undefined) return;
  checkObject(fields[key], `\`${key}\``);
  if (parseGroup(fields[key])) throw badRequest("`viewers.public` must be true or false.");
  throw badRequest(`\`${key}.names\` and \`${key}.roles\` must be arrays of strings.`);
}

/** The keys of the groups that count and have the wrong shape. */
export function malformedGroups(fields: Fields): string[] {
  const keys = ["admins", membersKey(fields)].filter((key) => !parseGroup(fields[key]));
  return parseViewers(fields.viewers) ? keys : [...keys, "viewers"];
}

/** Takes any JSON object, since release 0.1.0 stored members that it did not know without checking them. */
export function parseSecurity(text: string): Security {
  const fields = parseObject(text, "The security object");
  const { admins, members } = couchSecurity(fields);
  const viewers = parseViewers(fields.viewers);
  const grants = cloudantGrants(fields);
  const holders = (...roles: string[]): string[] =>
    [...grants].flatMap(([name, held]) =>
      name !== CLOUDANT_ANONYMOUS && roles.every((role) => held.includes(role)) ? [name] : [],
    );
  // Where the object also lists members, Cloudant's rights for anonymous clients only hand the decision to that list.
  const anonymous = (members.isPublic && grants.get(CLOUDANT_ANONYMOUS)) || [];
  const anonymousReads = anonymous.includes("_reader");
  const isOpen = isFromCloudant(fields) ? anonymousReads && anonymous.includes("_writer") : members.isPublic;
  const isPublic = isOpen && viewers !== undefined && isEmptyGroup(viewers);
  const readers = holders("_reader").filter((name) => !grants.get(name)?.includes("_writer"));
  return {
    admins: withNames(admins, holders("_admin"), false),
    members: withNames(members, holders("_reader", "_writer"), isPublic),
    viewers: withNames(viewers ?? EMPTY_GROUP, readers, viewers?.isPublic || (anonymousReads && !isPublic)),
    channelAccess: (fields.channel_access ?? false) !== false,
  };
}

/** The rights that a plain CouchDB sees in the object. */
export function couchSecurity(fields: Fields): Security {
  const members = parseGroup(fields[membersKey(fields)]);
  return {
    admins: parseGroup(fields.admins) ?? EMPTY_GROUP,
    members: members ? { ...members, isPublic: isEmptyGroup(members) } : EMPTY_GROUP,
    viewers: EMPTY_GROUP,
    channelAccess: false,
  };
}

/** Whether release 0.1.0, which knows only `admins` and `members`, would give anyone other rights than this one does. */
export function hasNewAccessRules(text: string): boolean {
  const { admins, members } = parseObject(text, "The security object");
  const [before, now] = [couchSecurity({ admins, members }), parseSecurity(text)];
  if (now.channelAccess) return true;
  return !(["admins", "members", "viewers"] as const).every((key) => isSameGroup(before[key], now[key]));
}

export function isFromCloudant(fields: Fields): boolean {
  return fields.cloudant !== undefined || fields.couchdb_auth_only !== undefined;
}

/** Cloudant's roles for each name. `couchdb_auth_only` turns them off. */
export function cloudantGrants({ cloudant, couchdb_auth_only: isOff = false }: Fields): Map<string, string[]> {
  const entries = isOff === false && isObject(cloudant) ? Object.entries(cloudant) : [];
  return new Map(entries.flatMap(([name, roles]) => (isStringList(roles) ? [[name, roles]] : [])));
}

/** As in CouchDB, `readers` counts only where there is no `members` at all. */
function membersKey(fields: Fields): "members" | "readers" {
  return fields.members === undefined ? "readers" : "members";
}

/** Returns undefined for a value of the wrong shape. */
function parseGroup(value: unknown = {}): Group | undefined {
  if (!isObject(value)) return undefined;
  const { names = [], roles = [] } = value;
  if (!isStringList(names) || !isStringList(roles)) return undefined;
  return { names: new Set(names), roles: new Set(roles), isPublic: false };
}

function parseViewers(value: unknown = {}): Group | undefined {
  const group = parseGroup(value);
  if (!group) return undefined;
  const { public: isPublic = false } = value as Fields;
  return typeof isPublic === "boolean" ? { ...group, isPublic } : undefined;
}

function withNames({ names, roles }: Group, more: readonly string[], isPublic: boolean): Group {
  return { names: new Set([...names, ...more]), roles, isPublic };
}

export function isEmptyGroup({ names, roles, isPublic }: Group): boolean {
  return !isPublic && names.size + roles.size === 0;
}

export function isSameGroup(one: Group, other: Group): boolean {
  if (one.isPublic || other.isPublic) return one.isPublic === other.isPublic;
  const isSame = (a: ReadonlySet<string>, b: ReadonlySet<string>): boolean =>
    a.size === b.size && [...a].every((each) => b.has(each));
  return isSame(one.names, other.names) && isSame(one.roles, other.roles);
}

function isInGroup({ names, roles, isPublic }: Group, user: User): boolean {
  return isPublic || (user.name !== null && names.has(user.name)) || user.roles.some((role) => roles.has(role));
}

export function isServerAdmin(user: User): boolean {
  return user.roles.includes(SERVER_ADMIN_ROLE);
}

export function isDatabaseAdmin(user: User, security: Security): boolean {
  return isServerAdmin(user) || isInGroup(security.admins, user);
}

export function isMember(user: User, security: Security): boolean {
  return isInGroup(security.members, user) || isDatabaseAdmin(user, security);
}

export function mayRead(user: User, security: Security): boolean {
  return isMember(user, security) || isInGroup(security.viewers, user);
}

/** An anonymous client gets 401, because signing in may help. A user who is signed in gets 403. */
export function accessError(user: User, reason: string): ApiError {
  return new ApiError(user.name === null ? "unauthorized" : "forbidden", reason);
}
