/** Applies one edit to a document's revision tree, by CouchDB's rules for conflicts, replication and attachments. */
import { hash as digestOf } from "node:crypto";
import type { ErrorCode } from "../errors.js";
import { LIMITS } from "../limits.js";
import { channelsOf } from "../log/channels.js";
import {
  type Attachment,
  addLeaf,
  generationOf,
  hashOf,
  isDeviceRevision,
  isOnPath,
  type Leaf,
  sameLeaves,
  stem,
} from "./revisions.js";

/** CouchDB's attachment stub, which keeps an attachment. In replication, `revpos` and `digest` say which version. */
export interface Stub {
  readonly name: string;
  readonly stub: true;
  readonly revpos?: number | undefined;
  readonly digest?: string | undefined;
}

/** An attachment in a write: new bytes (`revpos` 0 means this revision), or one to keep. */
export type AttachmentEdit = Attachment | Stub;

/** One document's part of a write request. */
export interface Edit {
  readonly id: string;
  /** The revision to replace, or "" for none. With `new_edits=false`, it is the revision to store. */
  readonly rev: string;
  /** With `new_edits=false`, the hashes of the ancestors of `rev`, parent first. */
  readonly ancestors: readonly string[];
  readonly deleted: boolean;
  /** In the same form as `Leaf.body`. */
  readonly body: string;
  readonly attachments: readonly AttachmentEdit[];
}

export interface Rejection {
  readonly error: ErrorCode;
  readonly reason: string;
}

/** The revision to report to the client, and the new tree. `leaves` is absent if the tree already had the revision. */
export type EditOutcome = { readonly rev: string; readonly leaves?: readonly Leaf[] } | Rejection;

export interface EditContext {
  /** Unique to this edit, and the same on every retry of it. */
  readonly writeId: string;
  readonly newEdits: boolean;
  readonly revsLimit: number;
  /** Whether a stub may keep an attachment of this leaf. Without it, any may. */
  readonly mayKeepFrom?: (leaf: Leaf) => boolean;
}

/** A retry comes within seconds, so only a few more writes can have landed on top of the first attempt. */
const WRITES_KEPT = 8;
export const CONFLICT: Rejection = { error: "conflict", reason: "Document update conflict." };

const forbidden = (reason: string): Rejection => ({ error: "forbidden", reason });

/** Rule 1: checks an edit against the merged heads and gives the document's next state. */
export function applyEdit(leaves: readonly Leaf[], edit: Edit, context: EditContext): EditOutcome {
  // A channel name takes at least four characters of JSON, so most bodies are too short to need parsing here.
  if (edit.body.length > 4 * LIMITS.channelsPerDocumentMax && channelsOf(edit).length > LIMITS.channelsPerDocumentMax) {
    return forbidden(`A document may be in at most ${LIMITS.channelsPerDocumentMax} channels.`);
  }
  const outcome = context.newEdits
    ? addNewRevision(leaves, edit, context)
    : addReplicatedRevision(leaves, edit, context);
  if ("error" in outcome || !outcome.leaves) return outcome;
  const excess = treeExcess(leaves, outcome.leaves, outcome.rev, edit.deleted);
  return excess ? forbidden(excess) : { rev: outcome.rev, leaves: stem(outcome.leaves, context.revsLimit) };
}

/**
 * Says which limit keeps a tree from taking the revision `rev`. Live and deleted leaves are counted apart, and deleted
 * ones must leave some bytes free, so that they cannot crowd out a live one. A new winner is exempt from both.
 */
function treeExcess(
  before: readonly Leaf[],
  after: readonly Leaf[],
  rev: string,
  deleted: boolean,
): string | undefined {
  const bytes = estimateBytes(after);
  if (bytes > LIMITS.entryBytesMax && bytes > estimateBytes(before)) {
    return `A document's leaves may hold at most ${LIMITS.entryBytesMax} bytes together.`;
  }
  if (after.length <= before.length) return undefined;
  if (after.length > LIMITS.leavesMax) return `A document may have at most ${LIMITS.leavesMax} leaf revisions.`;
  if (after[0]?.rev === rev) return undefined;
  const [kind, countMax] = deleted ? ["deleted", LIMITS.deletedLeavesMax] : ["live", LIMITS.liveLeavesMax];
  if (after.filter((leaf) => leaf.deleted === deleted).length > countMax) {
    return `A document may have at most ${countMax} ${kind} leaf revisions.`;
  }
  const bytesMax = LIMITS.entryBytesMax - LIMITS.liveReserveBytes;
  if (deleted && bytes > bytesMax) return `A deleted leaf may not take a document's leaves past ${bytesMax} bytes.`;
  return undefined;
}

function estimateBytes(leaves: readonly Leaf[]): number {
  let bytes = 0;
  for (const { rev, ancestors, body, attachments } of leaves) {
    bytes += body.length + ancestors.length * rev.length;
    if (attachments.length > 0) bytes += JSON.stringify(attachments).length;
  }
  return bytes;
}

function addNewRevision(leaves: readonly Leaf[], edit: Edit, { writeId, mayKeepFrom }: EditContext): EditOutcome {
  const done = revisionWrittenBy(leaves, writeId);
  if (done) return { rev: done };
  const parent = edit.rev ? leaves.find((leaf) => leaf.rev === edit.rev) : leaves[0];
  if (edit.rev ? !parent : parent && !parent.deleted) return CONFLICT;

  const generation = parent ? generationOf(parent.rev) + 1 : 1;
  const source = parent && edit.attachments.length > 0 && mayKeepFrom?.(parent) === false ? undefined : parent;
  const attachments = resolveAttachments(edit, (given) =>
    "stub" in given ? source?.attachments.find(({ name }) => name === given.name) : { ...given, revpos: generation },
  );
  if ("error" in attachments) return attachments;
  const named = attachments.map(({ name, contentType, digest }) => JSON.stringify([name, contentType, digest]));
  const content = `${parent?.rev ?? ""}\n${edit.deleted}\n${named.join()}\n${edit.body}`;
  const leaf: Leaf = {
    rev: `${generation}-${digestOf("md5", content)}`,
    deleted: edit.deleted,
    ancestors: parent ? [hashOf(parent.rev), ...parent.ancestors] : [],
    writes: parent ? [writeId, ...parent.writes.slice(0, WRITES_KEPT - 1)] : [writeId],
    body: edit.body,
    attachments,
  };
  return { rev: leaf.rev, leaves: leaves.length > 1 ? addLeaf(leaves, leaf) : [leaf] };
}

/** Recognises a retry by its write id. The hash would not do: of two clients that make the same edit, one must lose. */
function revisionWrittenBy(leaves: readonly Leaf[], writeId: string): string | undefined {
  for (const leaf of leaves) {
    const steps = leaf.writes.indexOf(writeId);
    if (steps === 0) return leaf.rev;
    const hash = steps > 0 && leaf.ancestors[steps - 1];
    if (hash) return `${generationOf(leaf.rev) - steps}-${hash}`;
  }
  return undefined;
}

function addReplicatedRevision(leaves: readonly Leaf[], edit: Edit, { mayKeepFrom }: EditContext): EditOutcome {
  const { rev, ancestors, deleted, body } = edit;
  // PouchDB pushes the latest descendant of the revision that was asked for, which may have been hidden meanwhile.
  if (isDeviceRevision(rev)) return { rev };
  const known = leaves.some((leaf) => isOnPath(leaf, rev));
  const sources = mayKeepFrom && edit.attachments.length > 0 ? leaves.filter(mayKeepFrom) : leaves;
  const resolve = (given: AttachmentEdit): Attachment | undefined =>
    "stub" in given ? resolveStub(given, edit, sources) : { ...given, revpos: given.revpos || generationOf(rev) };
  const attachments = known ? [] : resolveAttachments(edit, resolve);
  if ("error" in attachments) return attachments;
  const grown = addLeaf(leaves, { rev, deleted, ancestors, writes: [], body, attachments });
  return sameLeaves(grown, leaves) ? { rev } : { rev, leaves: grown };
}

function resolveAttachments(
  edit: Edit,
  resolve: (given: AttachmentEdit) => Attachment | undefined,
): Attachment[] | Rejection {
  const resolved: Attachment[] = [];
  let bytes = 0;
  for (const given of edit.attachments) {
    const attachment = resolve(given);
    if (!attachment)
      return { error: "missing_stub", reason: `Invalid attachment stub in ${edit.id} for ${given.name}` };
    resolved.push(attachment);
    bytes += attachment.length;
  }
  if (resolved.length <= LIMITS.attachmentsMax && bytes <= LIMITS.attachmentsBytesMax) return resolved;
  const limit = `${LIMITS.attachmentsMax} attachments, of ${LIMITS.attachmentsBytesMax} bytes together`;
  return { error: "document_too_large", reason: `A document may have at most ${limit}.` };
}

/**
 * Finds the attachment that a replicated stub refers to. The name is not enough, since the attachment may have been
 * replaced in a revision that never came here. Nor is the digest, since CouchDB computes that over compressed text.
 */
function resolveStub({ name, revpos, digest }: Stub, edit: Edit, leaves: readonly Leaf[]): Attachment | undefined {
  const named = leaves.flatMap((leaf) => {
    const stored = leaf.attachments.find((attachment) => attachment.name === name);
    return stored ? [{ leaf, stored }] : [];
  });
  // When the common ancestor is no longer a leaf, a sibling may be the only revision that still has the bytes.
  const inherited = named
    .filter(({ leaf, stored }) => isOnPath(edit, leaf.rev) || sharesRevision(edit, leaf, stored.revpos))
    .sort((a, b) => b.stored.revpos - a.stored.revpos);
  if (revpos === undefined && digest === undefined) return inherited[0]?.stored;
  const same =
    [...inherited, ...named].find(({ stored }) => stored.digest === digest) ??
    inherited.find(({ stored }) => stored.revpos === revpos);
  return same && { ...same.stored, revpos: revpos ?? same.stored.revpos };
}

/** Whether the edit descends from the revision of `leaf`'s path at `generation`. */
function sharesRevision(edit: Edit, leaf: Leaf, generation: number): boolean {
  const hash = leaf.ancestors[generationOf(leaf.rev) - generation - 1];
  return hash !== undefined && isOnPath(edit, `${generation}-${hash}`);
}

/** A `_local` document has no history and no conflicts. The last write wins, and gets the rev that it gave plus one. */
export function applyLocalEdit(edit: Edit): EditOutcome {
  const rev = edit.deleted ? "0-0" : `0-${(Number.parseInt(hashOf(edit.rev), 10) || 0) + 1}`;
  return { rev, leaves: [{ rev, deleted: edit.deleted, ancestors: [], writes: [], body: edit.body, attachments: [] }] };
}
