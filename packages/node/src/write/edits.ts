/** Checks each edit of a write against its document, and appends an entry for each that is accepted. */
import {
  applyEdit,
  applyLocalEdit,
  applyMemberEdit,
  type Clock,
  channelsOf,
  type Edit,
  type EditOutcome,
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
import type { Present } from "./writer.js";

export type EditParts = Pick<Copy, "replica" | "storage" | "blobs" | "documents" | "writer" | "host">;

type Document = Present & { readonly leaves: readonly Leaf[] };

export interface Applied {
  /** One for each edit applied. If the commit fills up they are fewer, and the caller sends the rest again. */
  readonly results: (string | Rejection)[];
  /** The entries that the results speak of, which must be on a quorum before the client gets a 201. */
  readonly dependsOn: Clock;
}

/** An entry holds every leaf. So from this many leaves on, replicated revisions of one document share an entry. */
const MANY_LEAVES = 8;
/** A body this short cannot be in many channels, since each name takes at least four characters. */
const NARROW_BODY_LENGTH_MAX = 4 * NARROW_CHANNELS_MAX;
const PARSED_BODY_LENGTH_MIN = 4096;

/** The copy must be the range's owner. */
export function applyEdits(copy: EditParts, params: Params<"write">): Applied {
  const { edits, requestId, offset, numbers, newEdits } = params;
  const { replica, storage, writer } = copy;
  const { revsLimit } = replica.database.settings;
  const blobs = new Map(params.blobs);
  const channels = params.channels && new Set(params.channels);
  const before = replica.applied;
  const results: (string | Rejection)[] = [];
  let dependsOn = ZERO;
  let unwritten: readonly Leaf[] | undefined;
  let present: Document | undefined;
  const date = replica.env.date();
  for (let index = 0; index < edits.length; index++) {
    const edit = edits[index] as Edit;
    // A throw inside `atomically` stops the node. So records are read inside it, and a client's edit is checked
    // outside.
    present = (unwritten && present) ?? storage.atomically(() => readDocument(copy, edit.id));
    const { record } = present;
    const leaves = unwritten ?? present.leaves;
    const context = { writeId: requestId + (numbers?.[index] ?? offset + index).toString(36), newEdits, revsLimit };
    let outcome: EditOutcome;
    if (replica.local) outcome = applyLocalEdit(edit);
    else if (!channels) outcome = applyEdit(leaves, edit, context);
    else {
      // Only the owner can judge a member's edit by the very state that the edit replaces.
      const left = record?.removals.flatMap(([, , channel, replacedBy]) => (replacedBy ? [] : [channel])) ?? [];
      outcome = applyMemberEdit(leaves, edit, context, { channels, left });
    }
    if ("error" in outcome) results.push(outcome);
    else if (outcome.leaves) {
      if (!unwritten && !reservePostings(copy, outcome.leaves, present)) break;
      const rejection =
        edit.attachments.length > 0 ? storage.atomically(() => storeBlobs(copy, edit, blobs)) : undefined;
      if (!rejection) unwritten = outcome.leaves;
      results.push(rejection ?? outcome.rev);
    } else {
      // The document already has this revision, as when a write is retried. The answer still waits for its quorum.
      dependsOn = join(dependsOn, Object.fromEntries(record?.heads ?? []));
      results.push(outcome.rev);
    }
    const hasMoreRevisions = !newEdits && edits[index + 1]?.id === edit.id && !storage.disk.congested;
    if (unwritten && !(hasMoreRevisions && unwritten.length >= MANY_LEAVES)) {
      writer.append(edit.id, unwritten, present, date);
      unwritten = undefined;
    }
    // Even small edits can fill the commit, by replacing large documents.
    if (storage.disk.congested) break;
  }
  return { results, dependsOn: replica.applied === before ? dependsOn : join(dependsOn, replica.applied) };
}

function readDocument({ replica, documents }: EditParts, id: string): Document {
  const record = documents.record(id);
  const heads = documents.loadHeads(record);
  return { record, heads, leaves: replica.local ? [] : documents.leaves(record, heads) };
}

/** Whether the next commit has room for the channels that an edit enters and leaves. There is always room for a few. */
function reservePostings(copy: EditParts, leaves: readonly Leaf[], { heads }: Present): boolean {
  const winner = leaves[0];
  if (copy.replica.local || !winner) return true;
  const { writtenChannels } = copy.host;
  const before = heads.reduce((sum, { row }) => sum + (row.extras.channels?.length ?? 0), 0);
  const after = winner.body.length > NARROW_BODY_LENGTH_MAX ? channelCountOf(winner) : 0;
  if (Math.max(before, after) <= NARROW_CHANNELS_MAX) return true;
  if (writtenChannels.widePostings >= WIDE_CHANNELS_MAX) return false;
  writtenChannels.widePostings += before + after;
  // The count is reset when a copy joins a commit, so this one must join the next even if the edit is then rejected.
  copy.storage.markDirty();
  return true;
}

/** Unusual names can spoil the estimate, so a body that is long enough to hold very many is parsed. */
function channelCountOf(leaf: Leaf): number {
  return leaf.body.length > PARSED_BODY_LENGTH_MIN ? channelsOf(leaf).length : guessChannelCount(leaf.body);
}

function storeBlobs(
  copy: EditParts,
  { attachments }: Edit,
  blobs: ReadonlyMap<string, Uint8Array>,
): Rejection | undefined {
  for (const attachment of attachments) {
    if ("stub" in attachment) continue;
    const bytes = blobs.get(attachment.blob);
    if (!bytes) return { error: "missing_stub", reason: `The data of attachment ${attachment.name} was not sent.` };
    copy.blobs.put(attachment.blob, bytes);
  }
  return undefined;
}
