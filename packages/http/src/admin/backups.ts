/** `/{db}/_backup` and `/{db}/_restore`, through which `shardfeed backup` and `shardfeed restore` do their work. */
import { databaseNotFound } from "@shardfeed/coordinator";
import { ApiError, BINARY_TYPE, badRequest, type DatabaseRecord, everyQ, LIMITS, parseObject } from "@shardfeed/core";
import { BLOB_CHUNK_BYTES, parseBackupHead, parseBackupRead, parseRestoreEnd } from "@shardfeed/wire";
import { mediaTypeOf, readBytes, readPosted, readText } from "../server/body.js";
import { type Call, databaseOf, pathParam } from "../server/call.js";
import { NO_STORE, ReplyStream, sendJson } from "../server/reply.js";

const BINARY_HEADERS = { ...NO_STORE, "Content-Type": BINARY_TYPE };

export async function head(call: Call): Promise<void> {
  sendJson(call.res, 200, await call.server.service.backups.head(await databaseOf(call)), NO_STORE);
}

export async function read(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const { uuid, q, local, cursor } = parseBackupRead(parseObject(await readPosted(call), "The body"));
  await checkHead(call, db, uuid, q);
  const log = { range: rangeOf(call, db), local };
  const { batch, ...step } = await call.server.service.backups.read(db, log, cursor ?? undefined);
  const first = Buffer.from(`${JSON.stringify(step)}\n`);
  call.res.writeHead(200, { ...BINARY_HEADERS, "Content-Length": first.length + batch.length }).write(first);
  call.res.end(batch);
}

export async function readBlob(call: Call): Promise<void> {
  const { server, res, options } = call;
  const db = await databaseOf(call);
  const length = options.integer("length", 0);
  if (length === undefined) throw badRequest("`length` must be given, as the batch has it.");
  await checkHead(call, db, options.text("uuid"), options.integer("q", 1));
  const chunks = server.service.backups.readBlob(db, rangeOf(call, db), blobOf(call), length);
  const reply = new ReplyStream(res, server.env, BINARY_HEADERS);
  for await (const chunk of chunks) {
    if (reply.abandoned) return;
    await reply.write(chunk);
  }
  reply.end("");
}

export async function begin(call: Call): Promise<void> {
  const backup = parseBackupHead(parseObject(await readText(call), "The body"));
  const { uuid } = await call.server.service.restores.begin(pathParam(call, "db"), backup);
  sendJson(call.res, 201, { ok: true, uuid });
}

export async function load(call: Call): Promise<void> {
  // Any web page can POST the types of a form without a CORS preflight.
  if (mediaTypeOf(call.req) !== BINARY_TYPE) throw badRequest(`Content-Type must be ${BINARY_TYPE}.`);
  const batch = await readBytes(call, LIMITS.backupBatchBytesMax);
  const db = await restoreOf(call);
  await call.server.service.restores.load(db, { range: rangeOf(call, db), local: call.options.flag("local") }, batch);
  sendJson(call.res, 200, { ok: true });
}

export async function loadBlob(call: Call): Promise<void> {
  const bytes = await readBytes(call, BLOB_CHUNK_BYTES);
  const db = await restoreOf(call);
  const index = call.options.integer("index", 0) ?? 0;
  await call.server.service.restores.loadBlob(db, rangeOf(call, db), blobOf(call), index, bytes);
  sendJson(call.res, 200, { ok: true });
}

export async function finish(call: Call): Promise<void> {
  const end = parseRestoreEnd(parseObject(await readPosted(call), "The body"));
  await call.server.service.restores.finish(await restoreOf(call), end);
  sendJson(call.res, 200, { ok: true });
}

export async function cancel(call: Call): Promise<void> {
  await call.server.service.restores.cancel(await restoreOf(call));
  sendJson(call.res, 200, { ok: true });
}

/**
 * A range's number means other documents after a split, so a request says which `q` its head had. One that does not say
 * is taken to mean the first.
 */
async function checkHead(call: Call, db: DatabaseRecord, uuid?: string, q = everyQ(db)[0] as number): Promise<void> {
  if (uuid !== db.uuid) throw databaseNotFound();
  if (q === db.q) return;
  // Another coordinator may have given the head, before this one had heard of the split.
  if (q > db.q && (await call.server.service.reshards.status(db)).q === q)
    throw new ApiError("service_unavailable", "The database's ranges have just been split. Ask again.");
  throw new ApiError("conflict", `The database has q=${db.q}, and this backup is of q=${q}. Begin a full backup.`);
}

function restoreOf(call: Call): Promise<DatabaseRecord> {
  return call.server.service.restores.find(pathParam(call, "db"), pathParam(call, "uuid"));
}

function rangeOf(call: Call, { q }: DatabaseRecord): number {
  const text = pathParam(call, "range");
  if (/^\d{1,3}$/.test(text) && Number(text) < q) return Number(text);
  throw badRequest(`The range must be a number from 0 to ${q - 1}.`);
}

function blobOf(call: Call): string {
  const blob = pathParam(call, "blob");
  if (/^[0-9a-f]{64}$/.test(blob)) return blob;
  throw badRequest("An attachment is named by its SHA-256, in lowercase hex.");
}
