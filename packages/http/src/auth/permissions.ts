/** The audiences of routes, and whether a user belongs to one according to a database's `_security` object. */
import {
  ApiError,
  accessError,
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
  if (isUsersDb || audience === "databaseAdmin") {
    return isDatabaseAdmin(user, security) ? undefined : accessError(user, "You are not a db or server admin.");
  }
  return mayRead(user, security) ? undefined : accessError(user, "You are not allowed to access this db.");
}
