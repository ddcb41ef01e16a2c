/** What a replicator asks about many documents at once. */

import { checkUnicode, excerpt, generationOf, idProblem, isOnPath, JsonReader, type Leaf } from "@shardfeed/core";
import { readPosted } from "../server/body.js";
import { ownTurn } from "../server/intake.js";
import { membersInTurns } from "../server/long-json.js";
import { accountOf } from "../server/read-account.js";
import { ReplyStream } from "../server/reply.js";
import { type Call, databaseOf, type Route } from "../server/route.js";
import { checkDocumentCount, readRevs } from "./asked-revisions.js";
import { bulkGet } from "./bulk-get.js";

export const REPLICATION_ROUTES: readonly Route[] = [
  {
    path: "/:db/_revs_diff",
    audience: "member",
    methods: { POST: (call) => sendMissing(call, "{", "}", describeGap) },
  },
  {
    path: "/:db/_missing_revs",
    audience: "member",
    methods: { POST: (call) => sendMissing(call, '{"missing_revs":{', "}}", (missing) => missing) },
  },
  { path: "/:db/_bulk_get", audience: "member", methods: { POST: bulkGet } },
];

async function sendMissing(
  call: Call,
  opening: string,
  closing: string,
  describe: (missing: string[], leaves: readonly Leaf[]) => object,
): Promise<void> {
  const { site, req, res } = call;
  const db = await databaseOf(call);
  const asked = new Map<string, string[]>();
  const ids = new Set<string>();
  const reader = new JsonReader(await readPosted(req), "The body");
  await ownTurn(req);
  await membersInTurns(site.env, reader, "The body", (id) => {
    checkDocumentCount(asked.size);
    checkUnicode(id);
    asked.set(id, readRevs(reader, `The member '${excerpt(id)}'`));
    // An id that cannot be stored is missing, so that its write is tried and says why it fails.
    if (!idProblem(id)) ids.add(id);
  });
  reader.end();
  const trees = site.service.documents.readEach(db, [...ids], accountOf(call, db))[Symbol.asyncIterator]();
  const stream = new ReplyStream(res, site.env).compressible();
  await stream.add(opening);
  let separator = "";
  for (const [id, revs] of asked) {
    if (stream.abandoned) break;
    const leaves: readonly Leaf[] = ids.has(id) ? (await trees.next()).value : [];
    const missing = revs.filter((rev) => !leaves.some((leaf) => isOnPath(leaf, rev)));
    if (missing.length === 0) continue;
    await stream.add(`${separator}${JSON.stringify(id)}:${JSON.stringify(describe(missing, leaves))}`);
    separator = ",";
  }
  stream.end(`${closing}\n`);
}

function describeGap(missing: string[], leaves: readonly Leaf[]): object {
  const newest = Math.max(...missing.map(generationOf));
  const earlier = leaves.map(({ rev }) => rev).filter((rev) => generationOf(rev) < newest);
  return { missing, possible_ancestors: earlier.length > 0 ? earlier : undefined };
}
