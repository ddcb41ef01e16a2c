import {
  applyEdit,
  applyLocalEdit,
  type Clock,
  channelsOf,
  type Edit,
  guessChannelCount,
  join,
  type Leaf,
  NARROW_CHANNELS_MAX,
  type Rejection,
  WIDE_CHANNELS_MAX,
  ZERO,
} from "@shardfeed/core";
import type { Params } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";
import type { DocumentRecord } from "../copy/documents.js";

export interface Applied {
  /** For the first edits, and for all unless the next commit is full. There may be none. */
  readonly results: (string | Rejection)[];
  /** What the results rest on, and so what must be synced before they are told. */
  readonly taken: Clock;
}

/** An entry holds every leaf, so from this many on, revisions that are replicated side by side share one. */
const MANY_LEAVES = 8;
/** A name takes at least four characters of a list. */
const NARROW_BODY_LENGTH_MAX = 4 * NARROW_CHANNELS_MAX;
const PARSED_BODY_LENGTH_MIN = 4096;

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
    // A record that cannot be read stops the node. The edit is judged outside that guard, so no client's input can.
    const record = disk.atomically(() => documents.record(edit.id));
    const leaves = copy.local ? [] : (unwritten ?? disk.atomically(() => documents.leaves(record)));
    const context = { writeId: requestId + (offset + index).toString(36), newEdits, revsLimit };
    const outcome = copy.local ? applyLocalEdit(edit) : applyEdit(leaves, edit, context);
    if ("error" in outcome) results.push(outcome);
    else if (outcome.leaves) {
      if (!unwritten && !admitChannels(copy, outcome.leaves, record)) break;
      const refusal = edit.attachments.length > 0 ? disk.atomically(() => storeBlobs(copy, edit, blobs)) : undefined;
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

/** Whether the next commit has room for the channels that an edit enters and leaves. It always has for a few. */
function admitChannels(copy: Copy, [winner]: readonly Leaf[], record: DocumentRecord | undefined): boolean {
  if (copy.local || !winner) return true;
  const { writtenChannels } = copy.host;
  // A body too short to name many channels spares the look-up of its row.
  const heads = record && record.bytes > NARROW_BODY_LENGTH_MAX ? record.heads : [];
  const before = heads.reduce((sum, head) => sum + (copy.entries.row(head).extras.channels?.length ?? 0), 0);
  const after = winner.body.length > NARROW_BODY_LENGTH_MAX ? channelCountOf(winner) : 0;
  if (Math.max(before, after) <= NARROW_CHANNELS_MAX) return true;
  if (writtenChannels.widePostings >= WIDE_CHANNELS_MAX) return false;
  writtenChannels.widePostings += before + after;
  // The count is reset when a copy's part of a commit is sealed, and the edit may yet be refused.
  copy.touch();
  return true;
}

/** Odd names can spoil the guess, so a body that could hold very many is parsed. */
function channelCountOf(leaf: Leaf): number {
  return leaf.body.length > PARSED_BODY_LENGTH_MIN ? channelsOf(leaf).length : guessChannelCount(leaf.body);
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
