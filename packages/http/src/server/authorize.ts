/** Checks a request against its route's audience: when its headers arrive, and again before it acts. */
import type { IncomingMessage } from "node:http";
import { databaseNotFound, type RecordCheck } from "@shardfeed/coordinator";
import type { DatabaseRecord, DatabaseSettings, User } from "@shardfeed/core";
import { ApiError, accessError, isDatabaseAdmin, isServerAdmin, USER_ID_PREFIX, USERS_DATABASE } from "@shardfeed/core";
import { permissionError, securityOf } from "../auth/permissions.js";
import { type Call, databaseOf, type Moment, pathParam, type ServerContext } from "./call.js";

/** The routes whose bodies name the documents to write. The write gate checks each of those documents. */
const POSTED_WRITES = /^\/[^/]+(\/_bulk_docs)?\/?$/;
/** How long an authorization stays valid for a request that had fully arrived when it was authorized. */
const AUTHORIZATION_VALID_MS = 250;

export function currentMoment({ env }: ServerContext, { socket }: IncomingMessage): Moment {
  return { atMs: env.now(), bytesRead: socket.bytesRead };
}

export async function authorize(call: Call): Promise<void> {
  const hasDatabase = call.audience !== "admin" && call.req.params.db !== undefined;
  checkAllowed(call, hasDatabase ? await databaseOf(call).catch(hideNotFound(call.user)) : undefined);
}

/**
 * Authorizes the request again, and updates its `user` and `db`. Returns undefined without any work if the last check
 * is recent and no byte has arrived since it began: the whole request then came before any revocation that it missed.
 */
export function reauthorize(call: Call): Promise<void> | undefined {
  const { authorizedAt: last, audience } = call;
  const now = currentMoment(call.server, call.req);
  const isValid = now.bytesRead === last.bytesRead && now.atMs - last.atMs < AUTHORIZATION_VALID_MS;
  return isValid || audience === "anyone" ? undefined : refreshAndCheck(call, now);
}

/** As `reauthorize`, however recent the last check is. It is for a request that waits for writes yet to be made. */
export function reauthorizeAlways(call: Call): Promise<void> {
  return refreshAndCheck(call, currentMoment(call.server, call.req));
}

async function refreshAndCheck(call: Call, now: Moment): Promise<void> {
  const { auth, service } = call.server;
  call.user = await auth.refresh(call.user);
  if (call.db) {
    const hide = hideNotFound(call.user);
    const db = await service.databases.get(call.db.name).catch(hide);
    call.db = db.uuid === call.db.uuid ? db : hide(databaseNotFound());
  }
  checkAllowed(call, call.db);
  call.authorizedAt = now;
}

/** Changes a database's settings. The user is checked against the very record that the compare-and-swap replaces. */
export function configureAuthorized(
  call: Call,
  db: DatabaseRecord,
  settings: Partial<DatabaseSettings>,
): Promise<void> {
  return call.server.service.databases.configure(db, settings, recordCheck(call));
}

/** Checks the request's user against a database's record. */
export function recordCheck(call: Call): RecordCheck {
  return (current) => checkAllowed(call, current);
}

/** Makes an error handler that hides `not_found` from anonymous users, who must not learn which databases exist. */
function hideNotFound(user: User): (error: unknown) => never {
  return (error) => {
    const isAnonymous = user.name === null && !isServerAdmin(user);
    const hidden = isAnonymous && error instanceof ApiError && error.code === "not_found";
    throw hidden ? accessError(user, "You are not allowed to access this db.") : error;
  };
}

function checkAllowed(call: Call, db: DatabaseRecord | undefined): void {
  const { user, audience, req } = call;
  if (isServerAdmin(user)) return;
  const refusal = permissionError(user, audience, db);
  if (refusal) throw refusal;
  if (db?.name !== USERS_DATABASE || isDatabaseAdmin(user, securityOf(db))) return;
  // In `_users`, an ordinary user may reach only their own document.
  if (pathParam(call, "id") === USER_ID_PREFIX + user.name) return;
  if (req.method === "POST" && POSTED_WRITES.test(req.path)) return;
  if (req.method === "GET" || req.method === "HEAD") throw new ApiError("not_found", "missing");
  throw accessError(user, "You may change only your own user document.");
}
