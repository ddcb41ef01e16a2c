/** The body of `_bulk_docs`, read in slices so that a large one does not keep the thread from everything else. */

import { ApiError } from "../errors.js";
import { LIMITS } from "../limits.js";
import { JsonReader, stringOf } from "../text/json.js";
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
 * One bad document refuses the body whole. `newId` names the documents that have no id.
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
    } else if (name === "new_edits") newEdits = flagFrom(name, reader.value());
    else if (name !== "all_or_nothing") reader.value();
    else if (flagFrom(name, reader.value())) throw new ApiError("not_implemented", "all_or_nothing is not supported.");
  }
  reader.end();
  if (!drafts) throw new ApiError("bad_request", "The body must have a member `docs`, an array of documents.");
  const edits: Edit[] = [];
  for (const draft of drafts) {
    edits.push(atIndex(edits.length, () => toEdit(draft.id ?? newId(), draft, newEdits)));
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
    drafts.push(atIndex(drafts.length, () => readDocument(reader, uploads)));
    if (drafts.length % SLICE_DOCUMENTS > 0 && reader.offset - pausedAt < SLICE_LENGTH) continue;
    pausedAt = reader.offset;
    yield drafts.length;
  }
  return drafts;
}

function flagFrom(name: string, json: string): boolean {
  if (json === "true" || json === "false") return json === "true";
  throw new ApiError("bad_request", `\`${name}\` must be true or false.`);
}

/** Says which of many documents an error is about. */
function atIndex<T>(index: number, read: () => T): T {
  try {
    return read();
  } catch (error) {
    throw error instanceof ApiError ? new ApiError(error.code, `${error.message} (docs[${index}])`) : error;
  }
}
