/** Parses the body of `_bulk_docs` in slices, so that a large one does not block the event loop. */
import { ApiError, BadMemberError, badRequest, LimitError } from "../errors.js";
import { LIMITS } from "../limits.js";
import { booleanOf, JsonReader, stringOf } from "../text/json.js";
import { Uploads } from "./attachments.js";
import { type Draft, readDocument, toEdit } from "./document.js";
import type { Edit } from "./edit.js";
import { type DocumentName, skimDocument } from "./skim.js";

const SLICE_DOCUMENTS = 2000;
const SLICE_LENGTH = 1024 * 1024;

/** A replicated document that is beyond a limit. `editsBefore` is how many of the request's edits precede it. */
export interface Refusal extends DocumentName {
  readonly reason: string;
  readonly editsBefore: number;
}

export interface BulkWrite {
  readonly edits: readonly Edit[];
  readonly refusals: readonly Refusal[];
  readonly newEdits: boolean;
  /** The body's `w`, if it is a number of copies. */
  readonly w: number | undefined;
  readonly blobs: ReadonlyMap<string, Uint8Array>;
}

/** `new_edits` may follow `docs`, so a document's `LimitError` is kept until the whole body has been read. */
type Parsed = Draft | (DocumentName & { readonly error: LimitError });

/**
 * As in CouchDB, one malformed document fails the whole request. So does one that is beyond a limit, except with
 * `new_edits=false`, where that would end a replication. `newId` makes an id for each document that has none.
 * Yields where the caller should pause, with the number of documents read so far.
 *
 * `expectsStubs` is for a database that gives its members stubs of revisions. A device pushes one back when its user has
 * lost the document's channel, and that must not end the replication either.
 */
export function* parseBulkDocs(
  text: string,
  newId: () => string,
  newEditsByDefault = true,
  expectsStubs = false,
): Generator<number, BulkWrite> {
  let documents: Parsed[] | undefined;
  let newEdits = newEditsByDefault;
  let w: number | undefined;
  const uploads = new Uploads();
  const reader = new JsonReader(text, "The body");
  for (let more = reader.open("{", 'The body, {"docs":[…]},'); more; more = reader.next("}")) {
    const name = stringOf(reader.name());
    if (name === "docs") {
      if (documents) yield documents.length;
      documents = yield* readDocuments(reader, uploads, expectsStubs);
    } else if (name === "new_edits") newEdits = parseFlag(name, reader.value());
    else if (name === "w") w = parseCopies(reader.value());
    else if (name !== "all_or_nothing") reader.value();
    else if (parseFlag(name, reader.value())) throw new ApiError("not_implemented", "all_or_nothing is not supported.");
  }
  reader.end();
  if (!documents) throw badRequest("The body must have a member `docs`, an array of documents.");
  return { ...(yield* toEdits(documents, newId, newEdits)), newEdits, w, blobs: uploads.blobs };
}

function* readDocuments(reader: JsonReader, uploads: Uploads, expectsStubs: boolean): Generator<number, Parsed[]> {
  const documents: Parsed[] = [];
  let pausedAt = reader.offset;
  for (let more = reader.open("[", "`docs`"); more; more = reader.next("]")) {
    if (documents.length === LIMITS.requestItemsMax) {
      throw new ApiError("too_large", `A request may hold at most ${LIMITS.requestItemsMax} documents.`);
    }
    const start = reader.offset;
    try {
      documents.push(readDocument(reader, uploads));
    } catch (thrown) {
      const isStub = expectsStubs && thrown instanceof BadMemberError && thrown.member === "_removed";
      const error = isStub ? new LimitError(thrown.code, "A stub, which has `_removed`, cannot be stored.") : thrown;
      if (!(error instanceof LimitError)) throw withIndex(error, documents.length);
      reader.offset = start;
      const steps = skimDocument(reader);
      let step = steps.next();
      for (; !step.done; step = steps.next()) yield documents.length;
      documents.push({ ...step.value, error });
    }
    if (documents.length % SLICE_DOCUMENTS > 0 && reader.offset - pausedAt < SLICE_LENGTH) continue;
    pausedAt = reader.offset;
    yield documents.length;
  }
  return documents;
}

function* toEdits(
  documents: readonly Parsed[],
  newId: () => string,
  newEdits: boolean,
): Generator<number, Pick<BulkWrite, "edits" | "refusals">> {
  const edits: Edit[] = [];
  const refusals: Refusal[] = [];
  for (const document of documents) {
    const read = edits.length + refusals.length;
    try {
      if ("error" in document) throw document.error;
      edits.push(toEdit(document.id ?? newId(), document, newEdits));
    } catch (error) {
      if (newEdits || !(error instanceof LimitError)) throw withIndex(error, read);
      refusals.push({ id: document.id, rev: document.rev, reason: error.message, editsBefore: edits.length });
    }
    if ((read + 1) % SLICE_DOCUMENTS === 0) yield documents.length;
  }
  return { edits, refusals };
}

/** As in CouchDB, a value of any other kind is ignored. */
function parseCopies(json: string): number | undefined {
  return /^[1-9]\d{0,14}$/.test(json) ? Number(json) : undefined;
}

function parseFlag(name: string, json: string): boolean {
  const flag = booleanOf(json);
  if (flag === undefined) throw badRequest(`\`${name}\` must be true or false.`);
  return flag;
}

function withIndex(error: unknown, index: number): unknown {
  if (!(error instanceof ApiError) || error instanceof BadMemberError) return error;
  return new ApiError(error.code, `${error.message} (docs[${index}])`);
}
