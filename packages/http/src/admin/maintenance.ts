/** The routes that bound a database's history: compaction, trimming tombstones, and the settings for both. */
import { ApiError, booleanOf, excerpt, LIMITS, parseDuration, parseSince, stringOf } from "@shardfeed/core";
import { configureAuthorized } from "../server/authorize.js";
import { checkJsonType, readPosted, readText } from "../server/body.js";
import { type Call, databaseOf } from "../server/call.js";
import { parseMembers } from "../server/json.js";
import { sendJson } from "../server/reply.js";

export async function compact(call: Call): Promise<void> {
  const db = await databaseOf(call);
  checkJsonType(call.req);
  call.server.service.maintenance.compact(db);
  sendJson(call.res, 202, { ok: true });
}

export async function getRevsLimit(call: Call): Promise<void> {
  sendJson(call.res, 200, (await databaseOf(call)).settings.revsLimit);
}

export async function putRevsLimit(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const text = (await readText(call)).trim();
  const revsLimit = /^\d+$/.test(text) ? Number(text) : 0;
  if (revsLimit < 1 || revsLimit > LIMITS.revsLimitMax) {
    const wanted = `a whole number from 1 to ${LIMITS.revsLimitMax}`;
    throw new ApiError("bad_request", `The body must be ${wanted}, not '${excerpt(text)}'.`);
  }
  await configureAuthorized(call, db, { revsLimit });
  sendJson(call.res, 200, { ok: true });
}

export async function trim(call: Call): Promise<void> {
  const { maintenance } = call.server.service;
  const db = await databaseOf(call);
  const refuse = (): never => {
    throw new ApiError("bad_request", "The body must be an object with the member `through`, and perhaps `force`.");
  };
  const members = parseMembers(await readPosted(call), (name) => name === "through" || name === "force" || refuse());
  const through = stringOf(members.get("through") ?? refuse());
  const force = booleanOf(members.get("force") ?? "false");
  if (force === undefined) throw new ApiError("bad_request", "`force` must be true or false.");
  if (!through) throw new ApiError("bad_request", "`through` must be a string: a sequence token, a time, or now.");
  await maintenance.trim(db, parseSince(through), force);
  maintenance.compact(db, false);
  sendJson(call.res, 200, { ok: true });
}

export async function getRetention(call: Call): Promise<void> {
  sendJson(call.res, 200, { tombstones: (await databaseOf(call)).settings.retentionSeconds || null });
}

export async function putRetention(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const keep: unknown = JSON.parse(soleMember(await readText(call), "tombstones"));
  await configureAuthorized(call, db, { retentionSeconds: keep === null ? 0 : parseDuration(keep) });
  sendJson(call.res, 200, { ok: true });
}

/** The JSON of the body's one member. Any other member is refused, so that a misspelt setting is not ignored. */
function soleMember(body: string, wanted: string): string {
  const refuse = (): never => {
    throw new ApiError("bad_request", `The body must be an object with the one member \`${wanted}\`.`);
  };
  return parseMembers(body, (name) => name === wanted || refuse()).get(wanted) ?? refuse();
}
