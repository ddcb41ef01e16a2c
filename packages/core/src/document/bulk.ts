/** Parses the body of `_bulk_docs` in slices, so that a large one does not block the event loop. */
import { ApiError, badRequest } from "../errors.js";
import { LIMITS } from "../limits.js";
import { booleanOf, JsonReader, stringOf } from "../text/json.js";
import { Uploads } from "./attachments.js";
import { type Draft, readDocument, toEdit } from "./document.js";
import type { Edit } from "./edit.js";

const SLICE_DOCUMENTS = 2000;
const SLICE_LENGTH = 1024 * 1024;

export interface BulkWrite {
  readonly edits: readonly Edit[];
  readonly newEdits: boolean;
  readonly blobs: ReadonlyMap<string, Uint8Array>;
}

/**
 * One bad document fails the whole request. `newId` makes an id for each document that has none.
 * Yields where the caller should pause, with the number of documents read so far.
 */
export function* parseBulkDocs(
  text: string,
  newId: () => string,
  newEditsByDefault = true,
): Generator<number, BulkWrite> {
  let drafts: Draft[] | undefined;
  let newEdits = newEditsByDefault;
  const uploads = new Uploads();
  const reader = new JsonReader(text, "The body");
  for (let more = reader.open("{", 'The body, {"docs":[…]},'); more; more = reader.next("}")) {
    const name = stringOf(reader.name());
    if (name === "docs") {
      if (drafts) yield drafts.length;
      drafts = yield* readDocuments(reader, uploads);
    } else if (name === "new_edits") newEdits = parseFlag(name, reader.value());
    else if (name !== "all_or_nothing") reader.value();
    else if (parseFlag(name, reader.value())) throw new ApiError("not_implemented", "all_or_nothing is not supported.");
  }
  reader.end();
  if (!drafts) throw badRequest("The body must have a member `docs`, an array of documents.");
  const edits: Edit[] = [];
  for (const draft of drafts) {
    edits.push(withIndexInError(edits.length, () => toEdit(draft.id ?? newId(), draft, newEdits)));
    if (edits.length % SLICE_DOCUMENTS === 0) yield drafts.length;
  }
  return { edits, newEdits, blobs: uploads.blobs };
}

function* readDocuments(reader: JsonReader, uploads: Uploads): Generator<number, Draft[]> {
  const drafts: Draft[] = [];
  let pausedAt = reader.offset;
  for (let more = reader.open("[", "`docs`"); more; more = reader.next("]")) {
    if (drafts.length === LIMITS.requestItemsMax) {
      throw new ApiError("too_large", `A request may hold at most ${LIMITS.requestItemsMax} documents.`);
    }
    drafts.push(withIndexInError(drafts.length, () => readDocument(reader, uploads)));
    if (drafts.length % SLICE_DOCUMENTS > 0 && reader.offset - pausedAt < SLICE_LENGTH) continue;
    pausedAt = reader.offset;
    yield drafts.length;
  }
  return drafts;
}

function parseFlag(name: string, json: string): boolean {
  const flag = booleanOf(json);
  if (flag === undefined) throw badRequest(`\`${name}\` must be true or false.`);
  return flag;
}

function withIndexInError<T>(index: number, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw error instanceof ApiError ? new ApiError(error.code, `${error.message} (docs[${index}])`) : error;
  }
}
