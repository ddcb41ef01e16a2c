/** Dropping tombstones: now, or after a time. */
import { ApiError, parseDuration, parseSince, readJson, stringOf } from "@shardfeed/core";
import { configureAs } from "../auth/admission.js";
import { readPosted, readText } from "../server/body.js";
import { sendJson } from "../server/reply.js";
import { type Call, databaseOf, type Route } from "../server/route.js";

export const RETENTION_ROUTES: readonly Route[] = [
  { path: "/:db/_trim", audience: "admin", methods: { POST: trim } },
  { path: "/:db/_retention", audience: "admin", methods: { GET: getRetention, PUT: putRetention } },
];

/** The JSON of the body's one member. A misspelt name must not pass for a setting. */
function soleMember(body: string, wanted: string): string {
  let json: string | undefined;
  const wrong = new ApiError("bad_request", `The body must be an object with the one member \`${wanted}\`.`);
  readJson(body, "The body", (reader) =>
    reader.members("The body", (name) => {
      if (name !== wanted) throw wrong;
      json = reader.value();
    }),
  );
  if (json === undefined) throw wrong;
  return json;
}

async function trim(call: Call): Promise<void> {
  const { maintenance } = call.site.service;
  const db = await databaseOf(call);
  const through = stringOf(soleMember(await readPosted(call.req), "through"));
  if (!through) throw new ApiError("bad_request", "`through` must be a string: a sequence token, a time, or now.");
  await maintenance.trim(db, parseSince(through));
  maintenance.compact(db, false);
  sendJson(call.res, 200, { ok: true });
}

async function getRetention(call: Call): Promise<void> {
  const { settings } = await databaseOf(call);
  sendJson(call.res, 200, { tombstones: settings.retentionSeconds || null });
}

async function putRetention(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const keep: unknown = JSON.parse(soleMember(await readText(call.req), "tombstones"));
  await configureAs(call, db, { retentionSeconds: keep === null ? 0 : parseDuration(keep) });
  sendJson(call.res, 200, { ok: true });
}
