import {
  applyEdit,
  applyLocalEdit,
  type Clock,
  type Edit,
  join,
  type Leaf,
  type Rejection,
  ZERO,
} from "@shardfeed/core";
import type { Params } from "@shardfeed/wire";
import type { Copy } from "./copy.js";

export interface Applied {
  /** For the first edits, and for all unless they have filled the next commit. */
  readonly results: (string | Rejection)[];
  /** What the results rest on, and so what must be synced before they are told. */
  readonly taken: Clock;
}

/** An entry holds every leaf, so from this many on, revisions that are replicated side by side share one. */
const MANY_LEAVES = 8;

/** Checks each edit against its document, and appends the entries. The copy must be owning. */
export function applyEdits(copy: Copy, params: Params<"write">): Applied {
  const { edits, requestId, offset, newEdits } = params;
  const { state, documents, writer, disk } = copy;
  const { revsLimit } = copy.database.settings;
  const blobs = new Map(params.blobs);
  const before = state.applied;
  const results: (string | Rejection)[] = [];
  let taken = ZERO;
  let unwritten: readonly Leaf[] | undefined;
  for (const [index, edit] of edits.entries()) {
    const record = documents.record(edit.id);
    const context = { writeId: requestId + (offset + index).toString(36), newEdits, revsLimit };
    const outcome = copy.local ? applyLocalEdit(edit) : applyEdit(unwritten ?? documents.leaves(record), edit, context);
    if ("error" in outcome) results.push(outcome);
    else if (outcome.leaves) {
      const refusal = storeBlobs(copy, edit, blobs);
      if (!refusal) unwritten = outcome.leaves;
      results.push(refusal ?? outcome.rev);
    } else {
      taken = join(taken, Object.fromEntries(record?.heads ?? []));
      results.push(outcome.rev);
    }
    const goesOn = !newEdits && edits[index + 1]?.id === edit.id && !disk.congested;
    if (unwritten && !(goesOn && unwritten.length >= MANY_LEAVES)) {
      writer.append(edit.id, unwritten, record);
      unwritten = undefined;
    }
    // A small edit can replace a large document. The coordinator sends the rest again.
    if (disk.congested) break;
  }
  return { results, taken: state.applied === before ? taken : join(taken, state.applied) };
}

function storeBlobs(copy: Copy, { attachments }: Edit, blobs: ReadonlyMap<string, Uint8Array>): Rejection | undefined {
  for (const attachment of attachments) {
    if ("stub" in attachment) continue;
    const bytes = blobs.get(attachment.blob);
    if (!bytes) return { error: "missing_stub", reason: `The data of attachment ${attachment.name} was not sent.` };
    copy.blobs.put(attachment.blob, bytes);
  }
  return undefined;
}
