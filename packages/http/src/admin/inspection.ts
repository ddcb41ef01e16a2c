/** The routes that show where a database's ranges are, how far they have got, and what a token means. */
import { ApiError, accessError, isChannelName, parseSince, rangeName, rangeOf } from "@shardfeed/core";
import { restrictionOf } from "../auth/permissions.js";
import { type Call, databaseOf, pathParam } from "../server/call.js";
import { sendJson } from "../server/reply.js";

export async function shards(call: Call): Promise<void> {
  const { placement, q } = await databaseOf(call);
  const entries = placement.map((nodes, range) => [rangeName(range, q), nodes]);
  sendJson(call.res, 200, { shards: Object.fromEntries(entries) });
}

export async function shardOfDocument(call: Call): Promise<void> {
  const { placement, q } = await databaseOf(call);
  const range = rangeOf(pathParam(call, "id"), q);
  sendJson(call.res, 200, { range: rangeName(range, q), nodes: placement[range] });
}

export async function ranges(call: Call): Promise<void> {
  sendJson(call.res, 200, await call.server.service.inspector.ranges(await databaseOf(call)));
}

export async function describeToken(call: Call): Promise<void> {
  const db = await databaseOf(call);
  sendJson(call.res, 200, await call.server.service.inspector.describe(db, parseSince(pathParam(call, "token"))));
}

export async function channel(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const name = pathParam(call, "name");
  if (!isChannelName(name)) throw new ApiError("bad_request", "A channel's name is not empty, and has no comma.");
  if (restrictionOf(call.user, db)?.includes(name) === false)
    throw accessError(call.user, "That channel is not yours.");
  sendJson(call.res, 200, await call.server.service.inspector.channel(db, name));
}
