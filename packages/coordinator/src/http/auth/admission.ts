/** Checks a request against its route's audience. */
import { ApiError, isDatabaseAdmin, refusalOf, USER_ID_PREFIX, USERS_DATABASE } from "@shardfeed/core";
import { type Call, databaseOf, pathPart } from "../route.js";
import { refusalFor, securityOf } from "./rights.js";

/** The routes whose bodies name the documents. The write gate checks each of those. */
const POSTED_WRITES = /^\/[^/]+(\/_bulk_docs)?\/?$/;

export async function admit(call: Call): Promise<void> {
  const { user, audience, req } = call;
  const db =
    audience === "admin" || req.params.db === undefined
      ? undefined
      : await databaseOf(call).catch((error: unknown) => {
          // Strangers do not learn which databases exist.
          const hidden = user.name === null && error instanceof ApiError && error.code === "not_found";
          throw hidden ? refusalOf(user, "You are not allowed to access this db.") : error;
        });
  const refusal = refusalFor(user, audience, db);
  if (refusal) throw refusal;
  if (db?.name !== USERS_DATABASE || isDatabaseAdmin(user, securityOf(db))) return;
  if (pathPart(call, "id") === USER_ID_PREFIX + user.name) return;
  if (req.method === "POST" && POSTED_WRITES.test(req.path)) return;
  if (req.method === "GET" || req.method === "HEAD") throw new ApiError("not_found", "missing");
  throw refusalOf(user, "You may change only your own user document.");
}
