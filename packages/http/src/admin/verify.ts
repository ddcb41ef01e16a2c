/** `POST /{db}/_verify`, which compares a database's copies, and on request rebuilds a damaged one. */
import type { LogReport } from "@shardfeed/coordinator";
import { badRequest, booleanOf, type DatabaseRecord } from "@shardfeed/core";
import { readPosted } from "../server/body.js";
import { type Call, databaseOf } from "../server/call.js";
import { parseMembers } from "../server/json.js";
import { ReplyStream, UNBUFFERED_HEADERS } from "../server/reply.js";

/** A large range takes minutes, so the answer begins with newlines, which keep proxies and clients from giving up. */
const HEARTBEAT_MS = 10_000;

export async function verify(call: Call): Promise<void> {
  const { service, env } = call.server;
  const db = await databaseOf(call);
  const { repair, ranges } = parseRequest(await readPosted(call), db);
  service.verifier.checkSupported(db);
  const reply = new ReplyStream(call.res, env, UNBUFFERED_HEADERS);
  const beat = (): void => {
    void reply.write("\n");
    cancel = env.after(HEARTBEAT_MS, beat);
  };
  let cancel = env.after(HEARTBEAT_MS, beat);
  const options = { repair, isAbandoned: () => reply.abandoned };
  const logs: LogReport[] = [];
  try {
    for (const range of ranges) logs.push(...(await service.verifier.verifyRange(db, range, options)));
  } finally {
    cancel();
  }
  const ok = logs.every(({ copies }) => copies.every(({ status }) => status === "ok"));
  reply.end(`${JSON.stringify({ ok, logs })}\n`);
}

function parseRequest(body: string, db: DatabaseRecord): { repair: boolean; ranges: number[] } {
  const refuse = (): never => {
    throw badRequest("The body must be an object, with no members but `repair` and `range`.");
  };
  const members = parseMembers(body, (name) => name === "repair" || name === "range" || refuse());
  const repair = booleanOf(members.get("repair") ?? "false");
  if (repair === undefined) throw badRequest("`repair` must be true or false.");
  const range = members.get("range");
  if (range === undefined) return { repair, ranges: [...db.placement.keys()] };
  if (!/^\d+$/.test(range) || Number(range) >= db.q)
    throw badRequest(`\`range\` must be a whole number from 0 to ${db.q - 1}.`);
  return { repair, ranges: [Number(range)] };
}
