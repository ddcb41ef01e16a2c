/** The routes that list, create, describe and drop databases. */
import type { Service } from "@shardfeed/coordinator";
import { ApiError, type DatabaseRecord, LIMITS, majorityOf, stringOf } from "@shardfeed/core";
import { readPosted } from "../server/body.js";
import { type Call, databaseOf, pathParam } from "../server/call.js";
import { parseKeyRange, precedes } from "../server/options.js";
import { sendJson } from "../server/reply.js";

export async function list({ server, res, options }: Call): Promise<void> {
  const { startKey, endKey, inclusiveEnd, descending, skip, limit } = parseKeyRange(options.forListing());
  const names = (await server.service.databases.names())
    .filter((name) => startKey === undefined || !precedes(name, startKey, descending))
    .filter((name) => endKey === undefined || precedes(name, endKey, descending) || (inclusiveEnd && name === endKey));
  sendJson(res, 200, (descending ? names.reverse() : names).slice(skip, skip + limit));
}

export async function infoOfMany(call: Call): Promise<void> {
  const { service } = call.server;
  const options = call.options.forListing(await readPosted(call));
  const names = options.list("keys", LIMITS.databasesAskedMax)?.map(stringOf);
  if (!names?.every((name) => name !== undefined)) {
    throw new ApiError("bad_request", "The body must have a member `keys`, an array of database names.");
  }
  const describe = async (key: string): Promise<object> => {
    try {
      return { key, info: await describeDatabase(service, await service.databases.get(key)) };
    } catch (error) {
      if (error instanceof ApiError && error.code === "not_found") return { key, error: error.code };
      throw error;
    }
  };
  sendJson(call.res, 200, await Promise.all(names.map(describe)));
}

async function describeDatabase(service: Service, db: DatabaseRecord): Promise<object> {
  const { documents, deleted, updateSeq, sizes } = await service.inspector.info(db);
  return {
    db_name: db.name,
    doc_count: documents,
    doc_del_count: deleted,
    update_seq: updateSeq,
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
  else sendJson(call.res, 200, await describeDatabase(call.server.service, db));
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
