/** Reads revisions with their histories, as a stream, so that only one at a time need be held. */
import { CHARACTERS } from "@shardfeed/core";
import { hasStatus, readChunks } from "../../client/client.js";
import { parseJson } from "../../client/parse-json.js";
import { type Database, halves } from "./database.js";
import { isDocumentError, type Peer } from "./peer.js";
import { objectsAtDepth } from "./raw-json.js";
import { type Change, descendsFrom, type Failure, type Revision } from "./revision.js";

/** How many brackets enclose each `{"ok":…}` or error, in the two kinds of answer. */
const DEPTH = { bulkGet: 4, openRevs: 1 };

export interface FetchOptions {
  /** A revision that has been replaced meanwhile is answered with the leaves that descend from it. */
  readonly latest: boolean;
  /** Attachments come as base64 rather than as stubs. */
  readonly attachments: boolean;
}

/** Servers as old as CouchDB 1.x, which are asked for one document at a time. */
const WITHOUT_BULK_GET = new WeakSet<Peer>();

/** Accounts for every revision in `changes`: each is yielded, or a descendant of it is, or a failure that names it. */
export async function* fetchRevisions(
  db: Database,
  changes: readonly Change[],
  options: FetchOptions,
): AsyncGenerator<Revision | Failure> {
  const wanted = new Map(changes.map(({ id, revs }) => [id, revs]));
  const remaining = (): Change[] => [...wanted].flatMap(([id, revs]) => (revs.length > 0 ? [{ id, revs }] : []));
  const retries = db.peer.retries(db.path);
  let cause = { error: "not_found", reason: `The ${db.peer.settings.side} lists this revision, but does not give it.` };
  const causes = new Map<string, typeof cause>();
  while (remaining().length > 0) {
    try {
      for await (const items of request(db, remaining(), options)) {
        for (const item of items) {
          const revision = parseItem(db.peer, item);
          const revs = revision && wanted.get(revision.id);
          if (!revision || !revs) continue;
          if ("error" in revision) {
            causes.set(revision.id, { error: revision.error, reason: revision.reason });
            continue;
          }
          wanted.set(
            revision.id,
            revs.filter((rev) => !descendsFrom(revision, rev)),
          );
          yield revision;
        }
      }
      break;
    } catch (error) {
      const refusal = await retries(error).catch((thrown) =>
        isDocumentError(thrown) ? thrown : Promise.reject(thrown),
      );
      if (!refusal) continue;
      cause = { error: refusal.code, reason: refusal.message };
      if (remaining().length <= 1) break;
      for (const half of halves(remaining())) yield* fetchRevisions(db, half, options);
      return;
    }
  }
  for (const { id, revs } of remaining()) for (const rev of revs) yield { id, rev, ...(causes.get(id) ?? cause) };
}

async function* request(db: Database, changes: readonly Change[], options: FetchOptions): AsyncGenerator<Buffer[]> {
  const { peer } = db;
  const query = { revs: "true", latest: String(options.latest), attachments: String(options.attachments) };
  if (!WITHOUT_BULK_GET.has(peer)) {
    const docs = changes.flatMap(({ id, revs }) => revs.map((rev) => ({ id, rev })));
    try {
      const response = await peer.open("POST", `${db.path}/_bulk_get`, { query, body: { docs } });
      return yield* objectsAtDepth(readChunks(response), DEPTH.bulkGet);
    } catch (error) {
      const isUnknownRoute = hasStatus(error, 404, 405, 415, 501);
      if (!isUnknownRoute || !(await db.info())) throw error;
      WITHOUT_BULK_GET.add(peer);
    }
  }
  for (const { id, revs } of changes) {
    const parts = { query: { ...query, open_revs: JSON.stringify(revs) } };
    yield* objectsAtDepth(readChunks(await peer.open("GET", db.documentPath(id), parts)), DEPTH.openRevs);
  }
}

/** Returns undefined for a revision that is missing. One that the server failed to read must not pass for purged. */
function parseItem(peer: Peer, item: Buffer): Revision | Failure | undefined {
  const parsed = parseJson(item.toString()) as
    | { readonly ok?: Revision["fields"]; readonly error?: Failure }
    | undefined;
  if (!parsed) throw peer.brokenAnswer();
  const { ok: fields, error: failure } = parsed;
  if (!fields) return typeof failure?.error === "string" && failure.error !== "not_found" ? failure : undefined;
  const json = item.subarray(item.indexOf(CHARACTERS.COLON) + 1, -1);
  return { id: fields._id as string, rev: fields._rev as string, json, fields };
}
