/** A database's history limit, its compaction, and the commit that replicators ask for. */
import { ApiError, excerpt, LIMITS } from "@shardfeed/core";
import { configureAs } from "../auth/admission.js";
import { checkJsonType, readText } from "../server/body.js";
import { sendJson } from "../server/reply.js";
import { type Call, databaseOf, type Route } from "../server/route.js";
import { startTimeOf } from "./databases.js";

export const MAINTENANCE_ROUTES: readonly Route[] = [
  { path: "/:db/_ensure_full_commit", audience: "member", methods: { POST: ensureFullCommit } },
  { path: "/:db/_compact", audience: "databaseAdmin", methods: { POST: compact } },
  {
    path: "/:db/_revs_limit",
    audience: "member",
    audiences: { PUT: "databaseAdmin" },
    methods: { GET: getRevsLimit, PUT: putRevsLimit },
  },
];

/** Every write is synced before it is answered, so nothing is left to commit. */
async function ensureFullCommit(call: Call): Promise<void> {
  sendJson(call.res, 201, { ok: true, instance_start_time: startTimeOf(await databaseOf(call)) });
}

async function compact(call: Call): Promise<void> {
  const db = await databaseOf(call);
  checkJsonType(call.req);
  call.site.service.maintenance.compact(db);
  sendJson(call.res, 202, { ok: true });
}

async function getRevsLimit(call: Call): Promise<void> {
  sendJson(call.res, 200, (await databaseOf(call)).settings.revsLimit);
}

async function putRevsLimit(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const text = (await readText(call.req)).trim();
  const revsLimit = /^\d+$/.test(text) ? Number(text) : 0;
  if (revsLimit < 1 || revsLimit > LIMITS.revsLimitMax) {
    const wanted = `a whole number from 1 to ${LIMITS.revsLimitMax}`;
    throw new ApiError("bad_request", `The body must be ${wanted}, not '${excerpt(text)}'.`);
  }
  await configureAs(call, db, { revsLimit });
  sendJson(call.res, 200, { ok: true });
}
