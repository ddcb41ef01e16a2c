/** Who may use a database, as its `_security` object says. */

import { ApiError } from "../errors.js";
import { LIMITS } from "../limits.js";
import { isStringList, objectOf, parseObject } from "../text/values.js";

/** CouchDB's `userCtx`. A stranger has no name. */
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
/** What a database has until it is given another. */
export const DEFAULT_SECURITY = '{"members":{"roles":["_admin"]},"admins":{"roles":["_admin"]}}';

export function parseSecurity(text: string): Security {
  if (Buffer.byteLength(text) > LIMITS.securityBytesMax) {
    throw new ApiError("too_large", `A security object may have at most ${LIMITS.securityBytesMax} bytes.`);
  }
  const { admins, members } = parseObject(text, "The security object");
  return { admins: groupOf(admins, "admins"), members: groupOf(members, "members") };
}

function groupOf(value: unknown, group: string): Group {
  const { names = [], roles = [] } = value === undefined ? {} : objectOf(value, `\`${group}\``);
  if (isStringList(names) && isStringList(roles)) return { names: new Set(names), roles: new Set(roles) };
  throw new ApiError("bad_request", `\`${group}.names\` and \`${group}.roles\` must be arrays of strings.`);
}

function includes({ names, roles }: Group, user: User): boolean {
  return (user.name !== null && names.has(user.name)) || user.roles.some((role) => roles.has(role));
}

export function isServerAdmin(user: User): boolean {
  return user.roles.includes(SERVER_ADMIN_ROLE);
}

export function isDatabaseAdmin(user: User, security: Security): boolean {
  return isServerAdmin(user) || includes(security.admins, user);
}

/** A database without members is public. */
export function isMember(user: User, security: Security): boolean {
  const { members } = security;
  return members.names.size + members.roles.size === 0 || includes(members, user) || isDatabaseAdmin(user, security);
}

/** Signing in may help a stranger, and will not help a user. */
export function accessError(user: User, reason: string): ApiError {
  return new ApiError(user.name === null ? "unauthorized" : "forbidden", reason);
}
