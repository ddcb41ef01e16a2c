/** Creating, describing and deleting a database. */

import type { Service } from "@shardfeed/coordinator";
import { ApiError, type DatabaseRecord, majorityOf } from "@shardfeed/core";
import { postDocument } from "../documents/writes.js";
import { sendJson } from "../server/reply.js";
import { type Call, databaseOf, pathPart, type Route } from "../server/route.js";

export const DATABASE_ROUTES: readonly Route[] = [
  {
    path: "/:db",
    audience: "member",
    audiences: { PUT: "admin", DELETE: "admin", POST: "document" },
    methods: { GET: info, PUT: create, DELETE: drop, POST: postDocument },
  },
];

export async function describeDatabase(service: Service, db: DatabaseRecord): Promise<object> {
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

export function startTimeOf(db: DatabaseRecord): string {
  return String(Math.floor(db.createdAt / 1000));
}

async function info(call: Call): Promise<void> {
  const db = await databaseOf(call);
  // Whether a database exists can be told without asking any node.
  if (call.req.method === "HEAD") call.res.writeHead(200, { "Content-Type": "application/json" }).end();
  else sendJson(call.res, 200, await describeDatabase(call.site.service, db));
}

async function create(call: Call): Promise<void> {
  const { site, res, options } = call;
  if (options.flag("partitioned")) throw new ApiError("not_implemented", "Partitioned databases are not supported.");
  const name = pathPart(call, "db");
  await site.service.databases.create(name, { q: options.integer("q", 1), n: options.integer("n", 1) });
  sendJson(res, 201, { ok: true }, { Location: `/${encodeURIComponent(name)}` });
}

async function drop(call: Call): Promise<void> {
  if (call.options.text("rev") !== undefined) {
    throw new ApiError(
      "bad_request",
      "A database is deleted without `rev`. To delete a document, add its id to the URL.",
    );
  }
  await call.site.service.databases.drop(pathPart(call, "db"));
  sendJson(call.res, 200, { ok: true });
}
