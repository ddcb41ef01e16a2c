/** The audiences of routes, and whether a user belongs to one according to a database's `_security` object. */
import {
  ApiError,
  accessError,
  channelsOfUser,
  type DatabaseRecord,
  DEFAULT_SECURITY,
  isDatabaseAdmin,
  isServerAdmin,
  mayRead,
  parseSecurity,
  type Security,
  USERS_DATABASE,
  type User,
} from "@shardfeed/core";

/**
 * Who may use a route. `admin` is the server's admin. `document`, `member` and `databaseAdmin` are for routes with a
 * `:db`. The first two differ only in `_users`: there `member` allows only admins, while `document` allows any
 * signed-in user, who is then restricted to their own document. Elsewhere both allow viewers too, whose writes the
 * write gate refuses. So a route that changes anything but documents or a consumer's position needs `databaseAdmin` or `admin`.
 * `unrestricted` is `member` without those who are held to channels. It is for rows that do not pass the read gate.
 */
export type Audience = "anyone" | "document" | "member" | "unrestricted" | "databaseAdmin" | "admin";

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

/** The channels that the user is held to, or undefined if they are not. `_users` has rules of its own. */
export function restrictionOf(user: User, db: DatabaseRecord): string[] | undefined {
  return isServerAdmin(user) || db.name === USERS_DATABASE ? undefined : channelsOfUser(user, securityOf(db));
}

/** The `userCtx` and `secObj` that filters and validators receive. */
export function scriptContext(user: User, db: DatabaseRecord): { userCtx: object; security: object } {
  return { userCtx: { db: db.name, name: user.name, roles: user.roles }, security: JSON.parse(securityTextOf(db)) };
}

/** The error to answer with if `user` is not in `audience`. `db` is the route's database, if it has one. */
export function permissionError(user: User, audience: Audience, db: DatabaseRecord | undefined): ApiError | undefined {
  if (audience === "anyone" || isServerAdmin(user)) return undefined;
  if (audience === "admin" || !db) return new ApiError("unauthorized", "You are not a server admin.");
  const security = securityOf(db);
  const isUsersDb = db.name === USERS_DATABASE;
  if (isUsersDb && audience === "document" && user.name !== null) return undefined;
  if (isUsersDb || audience === "databaseAdmin" || (audience === "unrestricted" && security.channelAccess)) {
    return isDatabaseAdmin(user, security) ? undefined : accessError(user, "You are not a db or server admin.");
  }
  return mayRead(user, security) ? undefined : accessError(user, "You are not allowed to access this db.");
}
