/** Steps over a document that is beyond a limit, and finds the id and revision by which to report it. */
import { type JsonReader, readJson, stringOf } from "../text/json.js";

/** Each is as the document gave it, and undefined if it gave none. */
export interface DocumentName {
  readonly id: string | undefined;
  readonly rev: string | undefined;
}

const SLICE_MEMBERS = 10_000;

/** Yields where the caller should pause. */
export function* skimDocument(reader: JsonReader): Generator<void, DocumentName> {
  const found = { _id: "null", _rev: "null", _revisions: "null" };
  let members = 0;
  reader.beginDocument();
  for (let more = reader.open("{", "A document"); more; more = reader.next("}")) {
    const name = stringOf(reader.name());
    const value = yield* reader.skim();
    if (name === "_id" || name === "_rev" || name === "_revisions") found[name] = value;
    if (++members % SLICE_MEMBERS > 0) continue;
    // The pauses bound the work here, so the limit on a document's values need not.
    reader.beginDocument();
    yield;
  }
  return { id: textOf(found._id), rev: newestOf(found._revisions) ?? textOf(found._rev) };
}

function textOf(json: string): string | undefined {
  return json.startsWith('"') ? readJson(json, "An id or a revision", (reader) => stringOf(reader.value())) : undefined;
}

/** The revision that `_revisions` leads to. The rest of the history is not parsed, since it may be the excess. */
function newestOf(revisionsJson: string): string | undefined {
  const [, start] = /"start"\s*:\s*(-?\d+)/.exec(revisionsJson) ?? [];
  const [, hash] = /"ids"\s*:\s*\[\s*"([^"\\]*)"/.exec(revisionsJson) ?? [];
  return start === undefined || hash === undefined ? undefined : `${start}-${hash}`;
}
