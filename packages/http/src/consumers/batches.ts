/** The routes that a worker uses: `_take`, `_ack`, `_extend` and `_release`. */
import { badRequest, type DatabaseRecord, isObject, LIMITS, type ParkedRow, stringOf } from "@shardfeed/core";
import { reauthorize, reauthorizeAlways } from "../server/authorize.js";
import { readPostedOptions } from "../server/body.js";
import { type Call, databaseOf, pathParam } from "../server/call.js";
import { reservationOf, responseAccount } from "../server/intake.js";
import { parseList } from "../server/json.js";
import { NO_STORE, sendJson, sendJsonText } from "../server/reply.js";
import { Body } from "./body.js";

const LIMIT_DEFAULT = 100;
const ACK_MEMBERS = ["batch", "failed"];
const NO_REASON = "The worker gave no reason.";

export async function take(call: Call): Promise<void> {
  const { server, req, res } = call;
  const { consumers } = server.service;
  const db = await databaseOf(call);
  const name = pathParam(call, "name");
  const body = new Body(await readPostedOptions(call), ["limit", "wait", "ack", "failed"]);
  const limit = body.integer("limit", 1, LIMITS.batchRowsMax) ?? LIMIT_DEFAULT;
  const waitMs = body.durationMs("wait", 0, LIMITS.takeWaitMsMax) ?? 0;
  const ack = await ackWithTake(call, db, body);
  // A take may wait for minutes, and its body must not count against the writers' memory all that time.
  reservationOf(req).release();

  const stop = new AbortController();
  const abort = (): void => stop.abort(null);
  const stopListening = server.shutdown.listen(abort);
  res.once("close", abort);
  if (server.shutdown.begun || res.destroyed) abort();
  try {
    const authorize = async (): Promise<void> => (waitMs > 0 ? reauthorizeAlways(call) : reauthorize(call));
    const account = responseAccount(call, db);
    const taken = await consumers.take(db, name, { limit, waitMs, ack, account, signal: stop.signal, authorize });
    if (!taken) return sendJson(res, 200, { batch: null, results: [] }, NO_STORE);
    const { rows, leaseMs, ...members } = taken;
    // The worker has gone, so the range need not wait for this lease to run out.
    if (res.destroyed) return await consumers.release(db, name, taken.batch, undefined);
    const head = JSON.stringify({ ...members, lease: leaseMs / 1000 }).slice(0, -1);
    sendJsonText(res, 200, `${head},"results":[\n${rows.join(",\n")}\n]}`, NO_STORE);
  } finally {
    stopListening();
    res.off("close", abort);
  }
}

/**
 * `ack` is a batch, with `failed` beside it, or else the whole body of an `_ack`. One with failed rows is done here, so
 * that they are not kept through the wait. Any other is returned for the take, which may store it with its lease.
 */
async function ackWithTake(call: Call, db: DatabaseRecord, body: Body): Promise<string | undefined> {
  const json = body.json("ack");
  const text = json === undefined ? undefined : stringOf(json);
  if (text === undefined && body.json("failed") !== undefined) throw badRequest("`failed` needs a batch as `ack`.");
  if (json === undefined) return undefined;
  if (text === undefined && !json.startsWith("{")) {
    throw badRequest('`ack` must be a batch, or {"batch":…,"failed":[…]}.');
  }
  const ack = text === undefined ? new Body(json, ACK_MEMBERS) : body;
  const [batch, failed] = [text ?? ack.requiredText("batch"), failedIn(ack)];
  if (failed.length === 0) return batch;
  await call.server.service.consumers.ack(db, pathParam(call, "name"), batch, failed);
  return undefined;
}

export async function ack(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const body = new Body(await readPostedOptions(call), ACK_MEMBERS);
  await call.server.service.consumers.ack(db, pathParam(call, "name"), body.requiredText("batch"), failedIn(body));
  sendJson(call.res, 200, { ok: true });
}

function failedIn(body: Body): ParkedRow[] {
  const items = parseList(body.json("failed") ?? "[]", { subject: "`failed`", lengthMax: LIMITS.batchRowsMax });
  return items.map(parseFailure);
}

function parseFailure(json: string): ParkedRow {
  const item: unknown = JSON.parse(json);
  const { id, reason } = isObject(item) ? item : { id: undefined, reason: undefined };
  if (typeof id === "string" && typeof (reason ?? "") === "string")
    return { id, reason: (reason as string) || NO_REASON };
  throw badRequest('Each of `failed` must be an object with the strings "id" and "reason".');
}

export async function extend(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const batch = new Body(await readPostedOptions(call), ["batch"]).requiredText("batch");
  const leaseMs = await call.server.service.consumers.extend(db, pathParam(call, "name"), batch);
  sendJson(call.res, 200, { ok: true, lease: leaseMs / 1000 });
}

export async function release(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const body = new Body(await readPostedOptions(call), ["batch", "reason", "failed"]);
  const reason = body.text("reason") || "A worker released it.";
  const failure = body.flag("failed") === false ? undefined : reason;
  await call.server.service.consumers.release(db, pathParam(call, "name"), body.requiredText("batch"), failure);
  sendJson(call.res, 200, { ok: true });
}
