/** Whom each route is for. */
import {
  ApiError,
  accessError,
  type DatabaseRecord,
  DEFAULT_SECURITY,
  isDatabaseAdmin,
  isMember,
  isServerAdmin,
  parseSecurity,
  type Security,
  USERS_DATABASE,
  type User,
} from "@shardfeed/core";

/**
 * `admin` is the server's admin. The three between it and `anyone` are for routes with a `:db`. In `_users`, `member`
 * admits only admins, and `document` admits any user, who is then held to their own document.
 */
export type Audience = "anyone" | "document" | "member" | "databaseAdmin" | "admin";

const PARSED = new WeakMap<DatabaseRecord, Security>();

export function securityTextOf(db: DatabaseRecord): string {
  return db.settings.security ?? DEFAULT_SECURITY;
}

export function securityOf(db: DatabaseRecord): Security {
  let security = PARSED.get(db);
  if (!security) {
    security = parseSecurity(securityTextOf(db));
    PARSED.set(db, security);
  }
  return security;
}

/** Why `user` may not use a route, if that is so. `db` is the route's database, if it has one. */
export function refusalFor(user: User, audience: Audience, db: DatabaseRecord | undefined): ApiError | undefined {
  if (audience === "anyone" || isServerAdmin(user)) return undefined;
  if (audience === "admin" || !db) return new ApiError("unauthorized", "You are not a server admin.");
  const security = securityOf(db);
  const accounts = db.name === USERS_DATABASE;
  if (accounts && audience === "document" && user.name !== null) return undefined;
  if (accounts || audience === "databaseAdmin") {
    return isDatabaseAdmin(user, security) ? undefined : accessError(user, "You are not a db or server admin.");
  }
  return isMember(user, security) ? undefined : accessError(user, "You are not allowed to access this db.");
}
