/** `_revs_diff` and `_missing_revs`, by which a replicator learns which revisions this database lacks. */
import {
  checkUnicode,
  excerpt,
  generationOf,
  idProblem,
  isDeviceRevision,
  JsonReader,
  type Leaf,
  LIMITS,
  unknownRevs,
} from "@shardfeed/core";
import { readPosted } from "../server/body.js";
import { type Call, databaseOf, documentsOf } from "../server/call.js";
import { responseAccount, waitForTurn } from "../server/intake.js";
import { membersInTurns } from "../server/json.js";
import { ReplyStream } from "../server/reply.js";
import { checkDocumentCount, readRevs } from "./revision-lists.js";

export const revsDiff = (call: Call): Promise<void> => sendMissing(call, "{", "}", withPossibleAncestors);
export const missingRevs = (call: Call): Promise<void> => sendMissing(call, '{"missing_revs":{', "}}", (revs) => revs);

async function sendMissing(
  call: Call,
  opening: string,
  closing: string,
  describe: (missing: string[], leaves: readonly Leaf[]) => object,
): Promise<void> {
  const { server, req, res } = call;
  const db = await databaseOf(call);
  const asked = new Map<string, string[]>();
  const ids = new Set<string>();
  const reader = new JsonReader(await readPosted(call), "The body");
  await waitForTurn(req);
  await membersInTurns(server.env, reader, "The body", (id) => {
    checkDocumentCount(asked.size);
    checkUnicode(id);
    asked.set(id, readRevs(reader, `The member '${excerpt(id)}'`, LIMITS.requestItemsMax));
    // An invalid id is reported as missing, so that the replicator tries to write it and is told why that fails.
    if (!idProblem(id)) ids.add(id);
  });
  reader.end();
  const trees = documentsOf(call, db)
    .readEach(db, [...ids], responseAccount(call, db))
    [Symbol.asyncIterator]();
  const stream = new ReplyStream(res, server.env).compressible();
  await stream.add(opening);
  let separator = "";
  for (const [id, revs] of asked) {
    if (stream.abandoned) break;
    const leaves: readonly Leaf[] = ids.has(id) ? (await trees.next()).value : [];
    const missing = unknownRevs(leaves, revs).filter((rev) => !isDeviceRevision(rev));
    if (missing.length === 0) continue;
    await stream.add(`${separator}${JSON.stringify(id)}:${JSON.stringify(describe(missing, leaves))}`);
    separator = ",";
  }
  stream.end(`${closing}\n`);
}

function withPossibleAncestors(missing: string[], leaves: readonly Leaf[]): object {
  const newest = missing.reduce((highest, rev) => Math.max(highest, generationOf(rev)), 0);
  const earlier = leaves.map(({ rev }) => rev).filter((rev) => generationOf(rev) < newest);
  return { missing, possible_ancestors: earlier.length > 0 ? earlier : undefined };
}
