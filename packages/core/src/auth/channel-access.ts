/**
 * Channels as access: what a member may read and write in a database whose `_security` object has `channel_access`.
 *
 * A member who is held to channels is *restricted*. Everything here takes that member's channels as a set.
 */
import { isDesignId } from "../cluster/database.js";
import { applyEdit, type Edit, type EditContext, type EditOutcome, type Rejection } from "../document/edit.js";
import { addLeaf, generationOf, isOnPath, type Leaf } from "../document/revisions.js";
import { excerpt } from "../errors.js";
import { channelsOf, isChannelName, isInAny } from "../log/channels.js";
import { isDatabaseAdmin, type Security, type User } from "./security.js";

export type Channels = ReadonlySet<string>;
/** A revision, and whether it is a deletion. */
export type Departure = readonly [rev: string, deleted: boolean];

/** Every member reads this channel. It gives no right to write. */
export const PUBLIC_CHANNEL = "!";
/** No stored body is like this, because a body never has a member whose name begins with an underscore. */
const STUB_BODY = '{"_removed":true}';

export const NOT_WRITABLE: Rejection = { error: "forbidden", reason: "You may not write this document." };

/** The channels that a user is held to, or undefined for one who may read everything. */
export function channelsOfUser(user: User, security: Security): string[] | undefined {
  if (!security.channelAccess || isDatabaseAdmin(user, security)) return undefined;
  const own = user.name === null ? [] : [`user:${user.name}`];
  return [...new Set([PUBLIC_CHANNEL, ...own, ...user.roles.map((role) => `role:${role}`)])].filter(isChannelName);
}

/** Whether the member may read this one revision, given that they may read its document. */
export function mayReadRevision(leaf: Pick<Leaf, "deleted" | "body">, channels: Channels): boolean {
  return isInAny(channelsOf(leaf), channels);
}

export function mayReadDocument(id: string, [winner]: readonly Leaf[], channels: Channels): boolean {
  return isDesignId(id) || (!!winner && mayReadRevision(winner, channels));
}

/** The revision without its content. A replicator can store it in place of one that the member may not read. */
export function stubOf({ rev, deleted, ancestors }: Pick<Leaf, "rev" | "deleted" | "ancestors">): Leaf {
  return { rev, deleted, ancestors, writes: [], body: deleted ? "{}" : STUB_BODY, attachments: [] };
}

/** Whether this is the stub of a revision that is not a deletion. */
export function isStub({ body }: Leaf): boolean {
  return body === STUB_BODY;
}

/** A revision of a document that the member may read, as they see it. */
export function shownRevision(id: string, leaf: Leaf, channels: Channels): Leaf {
  return isDesignId(id) || mayReadRevision(leaf, channels) ? leaf : stubOf(leaf);
}

/**
 * A document that has left the member's channels, as they see it: stubs of the leaves that it had when it left, which
 * are those that their feed names. Nothing shows of what was written later.
 */
export function departedLeaves(leaves: readonly Leaf[], departures: readonly Departure[]): readonly Leaf[] {
  const stubs = departures.map(([rev, deleted]) => {
    const heir = leaves.find((leaf) => isOnPath(leaf, rev));
    return stubOf({ rev, deleted, ancestors: heir?.ancestors.slice(generationOf(heir.rev) - generationOf(rev)) ?? [] });
  });
  return stubs.reduce<readonly Leaf[]>(addLeaf, []);
}

/** A restricted member who edits an ordinary document. */
export interface Editor {
  readonly channels: Channels;
  /** The channels that the document has left and not entered again. */
  readonly left: readonly string[];
}

/** As `applyEdit` if the member may make the edit. Otherwise a refusal, which says nothing about the document. */
export function applyMemberEdit(
  leaves: readonly Leaf[],
  edit: Edit,
  context: EditContext,
  { channels, left }: Editor,
): EditOutcome {
  // A stub is not even looked for in other revisions, or its refusal would tell which attachments they have.
  const outcome = applyEdit(leaves, edit, { ...context, mayKeepFrom: (leaf) => mayReadRevision(leaf, channels) });
  const [winner] = leaves;
  const current = winner ? channelsOf(winner) : [];
  // A write that is tried again may itself have taken the document out of the member's channels.
  const changesNothing = !("error" in outcome) && !outcome.leaves;
  if (changesNothing && (context.newEdits || isInAny(current, channels) || isInAny(left, channels))) return outcome;

  const isTheirs = (name: string): boolean => name !== PUBLIC_CHANNEL && channels.has(name);
  // A deleted document is in no channel, so it stays with those who saw it go. If no one did, it is as good as new: a
  // device that creates and deletes a document while it is offline pushes only the deletion.
  const isNew = !winner || (winner.deleted && left.length === 0);
  if (!isNew && !(winner.deleted ? left : current).some(isTheirs)) return NOT_WRITABLE;
  const foreign = channelsOf(edit).find((name) => !isTheirs(name) && !current.includes(name));
  if (foreign !== undefined) {
    return { error: "forbidden", reason: `You may not put a document into the channel '${excerpt(foreign)}'.` };
  }
  return outcome;
}
