import { hash as digestOf } from "node:crypto";
import type { ErrorCode } from "../errors.js";
import { LIMITS } from "../limits.js";
import { channelsOf } from "../log/channels.js";
import { type Attachment, addLeaf, generationOf, hashOf, isOnPath, type Leaf, sameLeaves, stem } from "./revisions.js";

/** An attachment to keep. In a replicated revision, `revpos` and `digest` say which one of that name is meant. */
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
  /** The revision to replace, "" for none; with `new_edits=false`, the revision to store. */
  readonly rev: string;
  /** With `new_edits=false`, the hashes of the ancestors of `rev`, parent first. */
  readonly ancestors: readonly string[];
  readonly deleted: boolean;
  /** As `Leaf.body`. */
  readonly body: string;
  readonly attachments: readonly AttachmentEdit[];
}

export interface Rejection {
  readonly error: ErrorCode;
  readonly reason: string;
}

/** The revision that the write stands for, and the new tree unless the old one already had it. */
export type EditOutcome = { readonly rev: string; readonly leaves?: readonly Leaf[] } | Rejection;

export interface EditContext {
  /** Unique to this edit, and the same on every retry of it. */
  readonly writeId: string;
  readonly newEdits: boolean;
  readonly revsLimit: number;
}

/** A retry comes within seconds, so only a few more writes can have landed on top of the first attempt. */
const WRITES_KEPT = 8;
const CONFLICT: Rejection = { error: "conflict", reason: "Document update conflict." };

/** Rule 1: checks an edit against the merged heads and gives the document's next state. */
export function applyEdit(leaves: readonly Leaf[], edit: Edit, context: EditContext): EditOutcome {
  // Each name takes at least four characters, so most bodies need no parsing here.
  if (edit.body.length > 4 * LIMITS.channelsPerDocumentMax && channelsOf(edit).length > LIMITS.channelsPerDocumentMax) {
    return { error: "forbidden", reason: `A document may be in at most ${LIMITS.channelsPerDocumentMax} channels.` };
  }
  const outcome = context.newEdits ? extend(leaves, edit, context.writeId) : graft(leaves, edit);
  if ("error" in outcome || !outcome.leaves) return outcome;
  if (outcome.leaves.length > Math.max(LIMITS.leavesMax, leaves.length)) {
    return { error: "forbidden", reason: `A document may have at most ${LIMITS.leavesMax} leaf revisions.` };
  }
  if (sizeOf(outcome.leaves) > Math.max(LIMITS.entryBytesMax, sizeOf(leaves))) {
    return {
      error: "forbidden",
      reason: `A document's leaves may hold at most ${LIMITS.entryBytesMax} bytes together.`,
    };
  }
  return { rev: outcome.rev, leaves: stem(outcome.leaves, context.revsLimit) };
}

function sizeOf(leaves: readonly Leaf[]): number {
  let bytes = 0;
  for (const { rev, ancestors, body, attachments } of leaves) {
    bytes += body.length + ancestors.length * rev.length;
    if (attachments.length > 0) bytes += JSON.stringify(attachments).length;
  }
  return bytes;
}

function extend(leaves: readonly Leaf[], edit: Edit, writeId: string): EditOutcome {
  const done = revisionWrittenBy(leaves, writeId);
  if (done) return { rev: done };
  const parent = edit.rev ? leaves.find((leaf) => leaf.rev === edit.rev) : leaves[0];
  if (edit.rev ? !parent : parent && !parent.deleted) return CONFLICT;

  const generation = parent ? generationOf(parent.rev) + 1 : 1;
  const attachments = resolveAttachments(edit, (given) =>
    "stub" in given ? parent?.attachments.find(({ name }) => name === given.name) : { ...given, revpos: generation },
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

/** Equal hashes would not do: two clients that make the same edit are still racing, and one must lose. */
function revisionWrittenBy(leaves: readonly Leaf[], writeId: string): string | undefined {
  for (const leaf of leaves) {
    const steps = leaf.writes.indexOf(writeId);
    if (steps === 0) return leaf.rev;
    const hash = steps > 0 && leaf.ancestors[steps - 1];
    if (hash) return `${generationOf(leaf.rev) - steps}-${hash}`;
  }
  return undefined;
}

function graft(leaves: readonly Leaf[], edit: Edit): EditOutcome {
  const { rev, ancestors, deleted, body } = edit;
  const known = leaves.some((leaf) => isOnPath(leaf, rev));
  const resolve = (given: AttachmentEdit): Attachment | undefined =>
    "stub" in given ? meantBy(given, edit, leaves) : { ...given, revpos: given.revpos || generationOf(rev) };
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
 * The name alone would not do: the attachment may have been replaced in a revision that never came here.
 * Nor would the digest alone, since CouchDB's is of its own compressed form of a text.
 */
function meantBy({ name, revpos, digest }: Stub, edit: Edit, leaves: readonly Leaf[]): Attachment | undefined {
  const named = leaves.flatMap((leaf) => {
    const held = leaf.attachments.find((attachment) => attachment.name === name);
    return held ? [{ leaf, held }] : [];
  });
  // It may be only a sibling that still has the bytes, when their common ancestor is no leaf any more.
  const inherited = named
    .filter(({ leaf, held }) => isOnPath(edit, leaf.rev) || sharesRevision(edit, leaf, held.revpos))
    .sort((a, b) => b.held.revpos - a.held.revpos);
  if (revpos === undefined && digest === undefined) return inherited[0]?.held;
  const same =
    [...inherited, ...named].find(({ held }) => held.digest === digest) ??
    inherited.find(({ held }) => held.revpos === revpos);
  return same && { ...same.held, revpos: revpos ?? same.held.revpos };
}

/** Whether the edit descends from the revision of `leaf`'s path at `generation`. */
function sharesRevision(edit: Edit, leaf: Leaf, generation: number): boolean {
  const hash = leaf.ancestors[generationOf(leaf.rev) - generation - 1];
  return hash !== undefined && isOnPath(edit, `${generation}-${hash}`);
}

/** A `_local` document has no history and no conflicts: the last write wins, and counts on from the rev it gives. */
export function applyLocalEdit(edit: Edit): EditOutcome {
  const rev = edit.deleted ? "0-0" : `0-${(Number.parseInt(hashOf(edit.rev), 10) || 0) + 1}`;
  return { rev, leaves: [{ rev, deleted: edit.deleted, ancestors: [], writes: [], body: edit.body, attachments: [] }] };
}
