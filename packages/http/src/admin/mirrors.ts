/** `/_mirrors`, where running mirrors report their lag, and `/_active_tasks`, which shows them to CouchDB's tools. */
import { badRequest, LIMITS, parseMirrorReport } from "@shardfeed/core";
import { readText } from "../server/body.js";
import { type Call, pathParam } from "../server/call.js";
import { NO_STORE, sendJson } from "../server/reply.js";

function mirrorId(call: Call): string {
  const id = pathParam(call, "id");
  if (/^[a-z\d][\w-]{0,63}$/i.test(id)) return id;
  throw badRequest("A mirror's id is a letter or digit, followed by up to 63 letters, digits, dashes or underscores.");
}

export async function list({ server, res }: Call): Promise<void> {
  sendJson(res, 200, { mirrors: await server.service.mirrors.list() }, NO_STORE);
}

export async function report(call: Call): Promise<void> {
  const id = mirrorId(call);
  await call.server.service.mirrors.report(id, parseMirrorReport(await readText(call, LIMITS.mirrorReportBytesMax)));
  sendJson(call.res, 200, { ok: true });
}

export async function forget(call: Call): Promise<void> {
  await call.server.service.mirrors.forget(mirrorId(call));
  sendJson(call.res, 200, { ok: true });
}

/** The server runs none of CouchDB's indexers. Its moves are listed by `GET /_cluster`. */
export async function activeTasks({ server, res }: Call): Promise<void> {
  const running = (await server.service.mirrors.list()).filter((mirror) => mirror.running);
  const tasks = running.map(({ id, source, database, pending, refused, reported_at }) => ({
    type: "replication",
    replication_id: id,
    source,
    target: database ?? "*",
    changes_pending: pending,
    doc_write_failures: refused,
    updated_on: Math.floor(reported_at / 1000),
  }));
  sendJson(res, 200, tasks, NO_STORE);
}
