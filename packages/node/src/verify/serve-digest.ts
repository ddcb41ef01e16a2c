/**
 * Hashes a window of a copy's log, for comparison with the other copies. Only heads count, and trimmed tombstones do
 * not, because each copy sweeps and purges in its own time.
 */
import { createHash, hash } from "node:crypto";
import { awaitsEntries, decodeRow, excerpt } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import { Pacer, readStored } from "./reading.js";

type Parts = Pick<Copy, "replica" | "storage" | "entries">;

const CATCH_UP_TIMEOUT_MS = 10_000;

export async function serveDigest(copy: Parts, params: Params<"digest">): Promise<Result<"digest">> {
  const { replica, entries } = copy;
  const { log } = replica;
  const { branch, first, last, after, itemized } = params;
  // A copy that awaits entries may have heads that its clock says are replaced.
  const isReady = (): boolean =>
    replica.hasApplied(after.clock) && log.includes(replica.trimmed, after.trimmed) && !awaitsEntries(replica.state);
  if (replica.state.rebuilding || !(await replica.until(isReady, CATCH_UP_TIMEOUT_MS)))
    throw replica.refusal("behind", "is catching up");

  const pacer = new Pacer(copy);
  const items: [seq: number, hash: string, id: string][] = [];
  let seq = first;
  for (; seq <= last && (itemized || !pacer.isSpent); seq++) {
    if (pacer.isTurnOver) await pacer.nextTurn();
    if (!entries.heads.has(branch, seq)) continue;
    const text = readStored(copy, [branch, seq], pacer);
    if (text === undefined) continue;
    const row = decodeRow(text);
    if (row.deleted && log.covers(replica.trimmed, branch, seq)) continue;
    items.push([seq, hash("sha256", text, "base64"), itemized ? excerpt(row.idJson) : ""]);
  }
  const digest = createHash("sha256").update(items.map(([at, sum]) => `${at}:${sum}`).join());
  return {
    through: seq - 1,
    digest: digest.digest("base64"),
    heads: items.length,
    items: itemized ? items : [],
    progress: { clock: log.unfold(log.join(replica.applied, replica.durable)), trimmed: log.unfold(replica.trimmed) },
  };
}
