/** Who may use a database, as its `_security` object says. */
import { ApiError, badRequest } from "../errors.js";
import { LIMITS } from "../limits.js";
import { checkObject, isStringList, parseObject } from "../text/values.js";

/** CouchDB's `userCtx`. The name is null for an anonymous client. */
export interface User {
  readonly name: string | null;
  readonly roles: readonly string[];
}

interface Group {
  readonly names: ReadonlySet<string>;
  readonly roles: ReadonlySet<string>;
}

export interface Security {
  readonly admins: Group;
  readonly members: Group;
}

export const SERVER_ADMIN_ROLE = "_admin";
export const ANONYMOUS: User = { name: null, roles: [] };
/** The `_security` object of a database for which none has been set. */
export const DEFAULT_SECURITY = '{"members":{"roles":["_admin"]},"admins":{"roles":["_admin"]}}';

export function parseSecurity(text: string): Security {
  if (Buffer.byteLength(text) > LIMITS.securityBytesMax) {
    throw new ApiError("too_large", `A security object may have at most ${LIMITS.securityBytesMax} bytes.`);
  }
  const { admins, members } = parseObject(text, "The security object");
  return { admins: parseGroup(admins, "admins"), members: parseGroup(members, "members") };
}

function parseGroup(value: unknown, group: string): Group {
  const { names = [], roles = [] } = value === undefined ? {} : checkObject(value, `\`${group}\``);
  if (isStringList(names) && isStringList(roles)) return { names: new Set(names), roles: new Set(roles) };
  throw badRequest(`\`${group}.names\` and \`${group}.roles\` must be arrays of strings.`);
}

function isInGroup({ names, roles }: Group, user: User): boolean {
  return (user.name !== null && names.has(user.name)) || user.roles.some((role) => roles.has(role));
}

export function isServerAdmin(user: User): boolean {
  return user.roles.includes(SERVER_ADMIN_ROLE);
}

export function isDatabaseAdmin(user: User, security: Security): boolean {
  return isServerAdmin(user) || isInGroup(security.admins, user);
}

/** A database without members is public. */
export function isMember(user: User, security: Security): boolean {
  const { members } = security;
  return members.names.size + members.roles.size === 0 || isInGroup(members, user) || isDatabaseAdmin(user, security);
}

/** An anonymous client gets 401, because signing in may help. A user who is signed in gets 403. */
export function accessError(user: User, reason: string): ApiError {
  return new ApiError(user.name === null ? "unauthorized" : "forbidden", reason);
}
