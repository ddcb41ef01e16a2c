/** Renders documents and feed rows as JSON text. Bodies are spliced in, never parsed. */
import { decodeLeaves, type Row, winnerBody } from "../log/entry.js";
import type { Attachment, Leaf } from "./revisions.js";

/** `special` holds further underscore members, each as `,"_name":value`. */
function spliceDocument(idJson: string, revJson: string, deleted: boolean, body: string, special: string): string {
  const members = body.length > 2 ? `,${body.slice(1, -1)}` : "";
  return `{"_id":${idJson},"_rev":${revJson}${deleted ? ',"_deleted":true' : ""}${members}${special}}`;
}

/** Renders the last members of an attachment: `stub`, `follows` or `data`. */
export type AttachmentForm = (attachment: Attachment) => string;

export const AS_STUB: AttachmentForm = ({ length }) => `"length":${length},"stub":true`;

/** A node leaves long attachment data out of a row, and puts the gap's name between two of these. JSON has no NUL. */
export const DATA_GAP = "\0";

/** Says where the coordinator finds the data that belongs in a gap. */
export interface Gap extends Pick<Attachment, "blob" | "length"> {
  readonly id: string;
}

/** The name is made only of characters that need no escape in a JSON string. */
export function encodeGap({ id, blob, length }: Gap): string {
  return `${Buffer.from(id).toString("base64url")}.${blob}.${length}`;
}

export function parseGap(name: string): Gap {
  const [id = "", blob = "", length] = name.split(".");
  return { id: Buffer.from(id, "base64url").toString(), blob, length: Number(length) };
}

export function renderDocument(
  id: string,
  leaf: Leaf,
  special: Readonly<Record<string, unknown>> = {},
  form: AttachmentForm = AS_STUB,
): string {
  const members = JSON.stringify(special).slice(1, -1);
  const rest = (members && `,${members}`) + attachmentsMember(leaf, form);
  return spliceDocument(JSON.stringify(id), JSON.stringify(leaf.rev), leaf.deleted, leaf.body, rest);
}

function attachmentsMember({ attachments }: Leaf, form: AttachmentForm): string {
  if (attachments.length === 0) return "";
  const members = attachments.map((attachment) => {
    const { name, contentType, revpos, digest } = attachment;
    const described = JSON.stringify({ content_type: contentType, revpos, digest }).slice(0, -1);
    return `${JSON.stringify(name)}:${described},${form(attachment)}}`;
  });
  return `,"_attachments":{${members.join()}}`;
}

/** The winner of an entry, as `include_docs` shows it. */
export function renderWinner(text: string, row: Row, conflicts: boolean, form: AttachmentForm = AS_STUB): string {
  let special = "";
  const live = conflicts && row.extras.others?.flatMap(([rev, deleted]) => (deleted ? [] : [rev]));
  if (live && live.length > 0) special += `,"_conflicts":${JSON.stringify(live)}`;
  if (row.extras.blobs) special += attachmentsMember(decodeLeaves(text, row)[0] as Leaf, form);
  return spliceDocument(row.idJson, row.revJson, row.deleted, winnerBody(text, row), special);
}

/** The members of a feed row that follow `seq`, without the closing brace. `revs`, if given, is listed instead. */
export function renderChange(row: Row, allLeaves: boolean, revs?: readonly string[]): string {
  let changes = `{"rev":${row.revJson}}`;
  if (allLeaves) for (const [rev] of row.extras.others ?? []) changes += `,{"rev":${JSON.stringify(rev)}}`;
  if (revs) changes = revs.map((rev) => JSON.stringify({ rev })).join();
  return `"id":${row.idJson},"changes":[${changes}]${row.deleted ? ',"deleted":true' : ""}`;
}
