/** The routes that list, create, describe and drop databases. */
import { ApiError, type DatabaseRecord, LIMITS, majorityOf, stringOf } from "@shardfeed/core";
import { readPosted } from "../server/body.js";
import { type Call, databaseOf, pathParam } from "../server/call.js";
import { parseKeyRange, precedes } from "../server/options.js";
import { ReplyStream, sendJson } from "../server/reply.js";

/** `GET /_dbs_info` asks the nodes about this many databases at once. */
const DESCRIBED_AT_ONCE_MAX = 16;

export async function list(call: Call): Promise<void> {
  sendJson(call.res, 200, await listedNames(call));
}

/** Describes the databases that `_all_dbs` would list, except any that is deleted meanwhile. */
export async function infoOfListed(call: Call): Promise<void> {
  const { env } = call.server;
  const names = await listedNames(call);
  const reply = new ReplyStream(call.res, env).compressible();
  let separator = "";
  await reply.add("[");
  for (let at = 0; at < names.length && !reply.abandoned; at += DESCRIBED_AT_ONCE_MAX) {
    const batch = names.slice(at, at + DESCRIBED_AT_ONCE_MAX);
    for (const row of await Promise.all(batch.map((name) => infoRow(call, name)))) {
      if (!row.info) continue;
      await reply.add(separator + JSON.stringify(row));
      separator = ",";
    }
  }
  reply.end("]\n");
}

async function listedNames({ server, options }: Call): Promise<string[]> {
  const { startKey, endKey, inclusiveEnd, descending, skip, limit } = parseKeyRange(options.forListing());
  const names = (await server.service.databases.names())
    .filter((name) => startKey === undefined || !precedes(name, startKey, descending))
    .filter((name) => endKey === undefined || precedes(name, endKey, descending) || (inclusiveEnd && name === endKey));
  return (descending ? names.reverse() : names).slice(skip, skip + limit);
}

export async function infoOfMany(call: Call): Promise<void> {
  const options = call.options.forListing(await readPosted(call));
  const names = options.list("keys", LIMITS.databasesAskedMax)?.map(stringOf);
  if (!names?.every((name) => name !== undefined)) {
    throw new ApiError("bad_request", "The body must have a member `keys`, an array of database names.");
  }
  sendJson(call.res, 200, await Promise.all(names.map((name) => infoRow(call, name))));
}

async function infoRow(call: Call, key: string): Promise<{ key: string; info?: object; error?: string }> {
  try {
    return { key, info: await describeDatabase(call, await call.server.service.databases.get(key)) };
  } catch (error) {
    if (error instanceof ApiError && error.code === "not_found") return { key, error: error.code };
    throw error;
  }
}

async function describeDatabase({ server, user }: Call, db: DatabaseRecord): Promise<object> {
  const { service, gate } = server;
  const { documents, deleted, updateSeq, sizes } = await service.inspector.info(db);
  return {
    db_name: db.name,
    doc_count: documents,
    doc_del_count: deleted,
    update_seq: await gate.tokenFor(user, db, updateSeq),
    sizes,
    props: {},
    compact_running: service.maintenance.isCompacting(db),
    cluster: { q: db.q, n: db.n, w: majorityOf(db.n), r: 1 },
    instance_start_time: startTimeOf(db),
  };
}

function startTimeOf(db: DatabaseRecord): string {
  return String(Math.floor(db.createdAt / 1000));
}

/** Replicators call this. Every write is synced before it is answered, so nothing is left to commit. */
export async function ensureFullCommit(call: Call): Promise<void> {
  sendJson(call.res, 201, { ok: true, instance_start_time: startTimeOf(await databaseOf(call)) });
}

export async function info(call: Call): Promise<void> {
  const db = await databaseOf(call);
  // HEAD only asks whether the database exists, which the catalog can tell without asking any node.
  if (call.req.method === "HEAD") call.res.writeHead(200, { "Content-Type": "application/json" }).end();
  else sendJson(call.res, 200, await describeDatabase(call, db));
}

export async function create(call: Call): Promise<void> {
  const { server, res, options } = call;
  if (options.flag("partitioned")) throw new ApiError("not_implemented", "Partitioned databases are not supported.");
  const name = pathParam(call, "db");
  await server.service.databases.create(name, { q: options.integer("q", 1), n: options.integer("n", 1) });
  sendJson(res, 201, { ok: true }, { Location: `/${encodeURIComponent(name)}` });
}

export async function drop(call: Call): Promise<void> {
  if (call.options.text("rev") !== undefined) {
    const advice = "To delete a document, add its id to the URL.";
    throw new ApiError("bad_request", `A database is deleted without \`rev\`. ${advice}`);
  }
  await call.server.service.databases.drop(pathParam(call, "db"));
  sendJson(call.res, 200, { ok: true });
}
