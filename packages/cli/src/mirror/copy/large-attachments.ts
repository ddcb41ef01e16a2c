/**
 * Copies a revision whose attachments are too large to hold in memory. They pass through a temporary file, because a
 * multipart body must state their lengths first, and CouchDB's stubs understate those that were uploaded gzipped.
 */
import { randomUUID } from "node:crypto";
import { type FileHandle, open, unlink } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { generationOf, messageOf, OperatorError } from "@shardfeed/core";
import { hasStatus, type RequestParts, readChunks } from "../../client/client.js";
import type { Database } from "../protocol/database.js";
import { isDocumentError } from "../protocol/peer.js";
import { joinJson, membersOf } from "../protocol/raw-json.js";
import { descendsFrom, type Failure, type Revision } from "../protocol/revision.js";
import type { RevisionWriter } from "../protocol/write-revisions.js";

const READ_BYTES = 256 * 1024;

/** Where an attachment lies in the temporary file. */
interface Extent {
  readonly start: number;
  readonly length: number;
}

/** `ancestors` are the target's leaves. An attachment that one of them already has is not sent again. */
export async function copyWithAttachments(
  source: Database,
  writer: RevisionWriter,
  revision: Revision,
  ancestors: readonly string[],
): Promise<Failure | undefined> {
  const known = Math.max(0, ...ancestors.filter((rev) => descendsFrom(revision, rev)).map(generationOf));
  const failure = await send(source, writer, revision, known);
  // The target may have compacted the ancestor away, or may know the attachment by another digest.
  return failure && known > 0 ? send(source, writer, revision, 0) : failure;
}

async function send(
  source: Database,
  writer: RevisionWriter,
  revision: Revision,
  knownGeneration: number,
): Promise<Failure | undefined> {
  const file = await openTemporaryFile();
  try {
    const extents = new Map<string, Extent>();
    let start = 0;
    for (const [name, { revpos }] of Object.entries(revision.fields._attachments ?? {})) {
      if (revpos && revpos <= knownGeneration) continue;
      let length = 0;
      await readAttachment(source, revision, name, async (chunks) => {
        length = 0;
        for await (const chunk of chunks) length += await writeAt(file, chunk, start + length);
      });
      extents.set(name, { start, length });
      start += length;
    }
    return await writer.writeMultipart(revision, multipartRequest(revision, extents, file));
  } catch (error) {
    if (!isDocumentError(error) && !hasStatus(error, 404)) throw error;
    return { id: revision.id, rev: revision.rev, error: error.code, reason: error.message };
  } finally {
    await file.close();
  }
}

/** `consume` gets the attachment's bytes, and is called again from the start if the connection breaks. */
export function readAttachment<T>(
  db: Database,
  { id, rev }: Pick<Revision, "id" | "rev">,
  name: string,
  consume: (chunks: AsyncIterable<Buffer>) => Promise<T>,
): Promise<T> {
  const path = `${db.documentPath(id)}/${encodeURIComponent(name)}`;
  const parts = { query: { rev }, headers: { accept: "*/*", "accept-encoding": "identity" } };
  return db.peer.retry(async () => consume(readChunks(await db.peer.open("GET", path, parts))), db.path);
}

/** The file loses its name at once, so that even `kill -9` leaves nothing behind. */
async function openTemporaryFile(): Promise<FileHandle> {
  const path = join(tmpdir(), `shardfeed-mirror-${randomUUID()}`);
  const file = await open(path, "wx+", 0o600).catch(throwFileError);
  await unlink(path);
  return file;
}

async function writeAt(file: FileHandle, chunk: Buffer, position: number): Promise<number> {
  for (let done = 0; done < chunk.length; ) {
    done += (await file.write(chunk, done, chunk.length - done, position + done).catch(throwFileError)).bytesWritten;
  }
  return chunk.length;
}

function throwFileError(error: unknown): never {
  throw new OperatorError(`Cannot keep a large attachment in ${tmpdir()}: ${messageOf(error)}. Set TMPDIR.`);
}

function multipartRequest(revision: Revision, extents: ReadonlyMap<string, Extent>, file: FileHandle): RequestParts {
  if (extents.size === 0) return { body: revision.json };
  const attachments = Object.entries(revision.fields._attachments ?? {}).map(([name, stub]) => {
    const length = extents.get(name)?.length;
    // The digest is left out, since CouchDB's is of the bytes as it has compressed them.
    const { content_type, revpos } = stub;
    return [name, length === undefined ? stub : { content_type, revpos, length, follows: true }];
  });
  const others = membersOf(revision.json).flatMap(({ name, json }) => (name === "_attachments" ? [] : [json]));
  const document = joinJson("{", others, `,"_attachments":${JSON.stringify(Object.fromEntries(attachments))}}`);

  const boundary = randomUUID();
  const opening = Buffer.from(`--${boundary}\r\nContent-Type: application/json\r\n\r\n`);
  const between = Buffer.from(`\r\n--${boundary}\r\n\r\n`);
  const closing = Buffer.from(`\r\n--${boundary}--`);
  let total = opening.length + document.length + closing.length;
  for (const { length } of extents.values()) total += between.length + length;
  return {
    headers: { "content-type": `multipart/related; boundary="${boundary}"`, "content-length": total },
    async *stream() {
      yield* [opening, document];
      for (const { start, length } of extents.values()) {
        yield between;
        for (let done = 0; done < length; ) {
          const buffer = Buffer.allocUnsafe(Math.min(READ_BYTES, length - done));
          const { bytesRead } = await file.read(buffer, 0, buffer.length, start + done);
          if (bytesRead === 0) throwFileError("the file has shrunk");
          done += bytesRead;
          yield buffer.subarray(0, bytesRead);
        }
      }
      yield closing;
    },
  };
}
