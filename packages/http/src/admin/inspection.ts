/** Where a database's ranges are, how far they have got, and what a token means. */
import { ApiError, isChannelName, parseSince, rangeName, rangeOf } from "@shardfeed/core";
import { sendJson } from "../server/reply.js";
import { type Call, databaseOf, pathPart, type Route } from "../server/route.js";

export const INSPECTION_ROUTES: readonly Route[] = [
  { path: "/:db/_shards", audience: "member", methods: { GET: shards } },
  { path: "/:db/_shards/*id", audience: "member", methods: { GET: shardOfDocument } },
  { path: "/:db/_ranges", audience: "member", methods: { GET: ranges } },
  { path: "/:db/_channels/*name", audience: "member", methods: { GET: channel } },
  { path: "/:db/_seq/:token", audience: "member", methods: { GET: describeToken } },
];

async function shards(call: Call): Promise<void> {
  const { placement, q } = await databaseOf(call);
  sendJson(call.res, 200, {
    shards: Object.fromEntries(placement.map((nodes, range) => [rangeName(range, q), nodes])),
  });
}

async function shardOfDocument(call: Call): Promise<void> {
  const { placement, q } = await databaseOf(call);
  const range = rangeOf(pathPart(call, "id"), q);
  sendJson(call.res, 200, { range: rangeName(range, q), nodes: placement[range] });
}

async function ranges(call: Call): Promise<void> {
  sendJson(call.res, 200, await call.site.service.inspector.ranges(await databaseOf(call)));
}

async function describeToken(call: Call): Promise<void> {
  const db = await databaseOf(call);
  sendJson(call.res, 200, await call.site.service.inspector.describe(db, parseSince(pathPart(call, "token"))));
}

async function channel(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const name = pathPart(call, "name");
  if (!isChannelName(name)) throw new ApiError("bad_request", "A channel's name is not empty, and has no comma.");
  sendJson(call.res, 200, await call.site.service.inspector.channel(db, name));
}
