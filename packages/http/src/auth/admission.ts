/** Checks a request against its route's audience: when its headers arrive, and again before it acts. */
import type { IncomingMessage } from "node:http";
import { missingDatabase } from "@shardfeed/coordinator";
import {
  ApiError,
  accessError,
  type DatabaseRecord,
  type DatabaseSettings,
  isDatabaseAdmin,
  isServerAdmin,
  USER_ID_PREFIX,
  USERS_DATABASE,
  type User,
} from "@shardfeed/core";
import { type Call, databaseOf, type Moment, pathPart, type Site } from "../server/route.js";
import { refusalFor, securityOf } from "./rights.js";

/** The routes whose bodies name the documents. The write gate checks each of those. */
const POSTED_WRITES = /^\/[^/]+(\/_bulk_docs)?\/?$/;
/** How long a check of rights holds for a request that had wholly arrived before it. */
const CHECK_HOLDS_MS = 250;

export function momentOf({ env }: Site, { socket }: IncomingMessage): Moment {
  return { atMs: env.now(), bytesRead: socket.bytesRead };
}

export async function admit(call: Call): Promise<void> {
  const hasDatabase = call.audience !== "admin" && call.req.params.db !== undefined;
  authorize(call, hasDatabase ? await databaseOf(call).catch(hidingFrom(call.user)) : undefined);
}

/**
 * Admits the request again, and brings its `user` and `db` up to date. Undefined, at no cost, if the last check is
 * recent and nothing has arrived since it began: the request then came before any revocation that the check missed.
 */
export function readmit(call: Call): Promise<void> | undefined {
  const { checked, audience } = call;
  const now = momentOf(call.site, call.req);
  const holds = now.bytesRead === checked.bytesRead && now.atMs - checked.atMs < CHECK_HOLDS_MS;
  return holds || audience === "anyone" ? undefined : checkAgain(call, now);
}

async function checkAgain(call: Call, now: Moment): Promise<void> {
  const { access, service } = call.site;
  call.user = await access.refresh(call.user);
  if (call.db) {
    const hide = hidingFrom(call.user);
    const db = await service.databases.get(call.db.name).catch(hide);
    call.db = db.uuid === call.db.uuid ? db : hide(missingDatabase());
  }
  authorize(call, call.db);
  call.checked = now;
}

/** Changes settings only if the very record that the change replaces gives the caller the right. */
export function configureAs(call: Call, db: DatabaseRecord, settings: Partial<DatabaseSettings>): Promise<void> {
  return call.site.service.databases.configure(db, settings, (current) => authorize(call, current));
}

/** Strangers do not learn which databases exist. */
function hidingFrom(user: User): (error: unknown) => never {
  return (error) => {
    const isStranger = user.name === null && !isServerAdmin(user);
    const hidden = isStranger && error instanceof ApiError && error.code === "not_found";
    throw hidden ? accessError(user, "You are not allowed to access this db.") : error;
  };
}

function authorize(call: Call, db: DatabaseRecord | undefined): void {
  const { user, audience, req } = call;
  if (isServerAdmin(user)) return;
  const refusal = refusalFor(user, audience, db);
  if (refusal) throw refusal;
  if (db?.name !== USERS_DATABASE || isDatabaseAdmin(user, securityOf(db))) return;
  if (pathPart(call, "id") === USER_ID_PREFIX + user.name) return;
  if (req.method === "POST" && POSTED_WRITES.test(req.path)) return;
  if (req.method === "GET" || req.method === "HEAD") throw new ApiError("not_found", "missing");
  throw accessError(user, "You may change only your own user document.");
}
