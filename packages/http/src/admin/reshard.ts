/** `/{db}/_reshard`, which splits a database's ranges and changes its number of copies. */
import type { ReshardStatus } from "@shardfeed/coordinator";
import { badRequest, excerpt } from "@shardfeed/core";
import { type Call, databaseOf } from "../server/call.js";
import { NO_STORE, sendJson } from "../server/reply.js";
import { readFields } from "./fields.js";

export async function begin(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const fields = await readFields(call, ["q", "n"]);
  const given = Object.entries(fields).map(([name, value]) => [name, parseCount(name, value)] as const);
  if (given.length === 0) throw badRequest("The body must have `q` (ranges), `n` (copies of each) or both.");
  await call.server.service.reshards.begin(db, Object.fromEntries(given));
  sendJson(call.res, 202, { ok: true });
}

export async function status(call: Call): Promise<void> {
  sendJson(call.res, 200, describeReshard(await call.server.service.reshards.status(await databaseOf(call))), NO_STORE);
}

export async function cancel(call: Call): Promise<void> {
  await call.server.service.reshards.cancel(await databaseOf(call));
  sendJson(call.res, 200, { ok: true });
}

export function describeReshard({ q, n, work }: ReshardStatus): object {
  if (!work) return { busy: false, q, n };
  const { target, phase, progress, waitingFor } = work;
  // A sum of shares can pass 1 by a rounding error, and a count of entries can pass a total that is a moment older.
  const rounded = Math.min(1, Math.round(progress * 1000) / 1000);
  return { busy: true, q, n, target, phase, progress: rounded, waiting_for: waitingFor ?? null };
}

function parseCount(name: string, value: unknown): number {
  if (typeof value === "number" && Number.isSafeInteger(value) && value >= 1) return value;
  throw badRequest(`\`${name}\` must be a whole number, 1 or more, not ${excerpt(JSON.stringify(value))}.`);
}
