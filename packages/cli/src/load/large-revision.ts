/**
 * Plans the requests that store a revision whose attachments do not fit in one request as base64. They go as
 * multipart. If that is too large as well, some go ahead on the revision's own ancestors, from which it inherits them.
 */
import { randomUUID } from "node:crypto";
import { type Attachment, type Edit, generationOf, hashOf, LIMITS, parseDocument, Uploads } from "@shardfeed/core";
import { HttpError, type RequestParts } from "../client/client.js";

/** The bodies of the `PUT`s with `new_edits=false`, in order. */
export function* requestsFor(json: string): Generator<RequestParts> {
  const uploads = new Uploads();
  const draft = parseDocument(json, uploads);
  const edit = { ...draft, id: draft.id as string };
  const attachments = edit.attachments.filter((each): each is Attachment => !("stub" in each));
  const tooLarge = attachments.find(({ length }) => length > LIMITS.requestBytesMax);
  if (tooLarge) {
    const limit = `is over ${LIMITS.requestBytesMax} bytes long`;
    throw new HttpError(413, "too_large", `The attachment ${JSON.stringify(tooLarge.name)} ${limit}.`);
  }
  const groups = pack(attachments, LIMITS.requestBytesMax);
  // The smallest group travels with the revision itself.
  const own = groups.pop() ?? [];
  if (groups.length > edit.ancestors.length)
    throw new HttpError(
      413,
      "too_large",
      "Its attachments need several requests, and its history is too short for them.",
    );

  const sent: Attachment[] = [];
  for (const [index, group] of groups.entries()) {
    const steps = groups.length - index;
    const rev = `${generationOf(edit.rev) - steps}-${edit.ancestors[steps - 1]}`;
    sent.push(...group);
    const ancestors = edit.ancestors.slice(steps);
    yield multipart({ ...edit, rev, ancestors, deleted: false, body: "{}", attachments: [...sent] }, group, uploads);
  }
  yield multipart(edit, own, uploads);
}

/** Packs the largest first, each into the first group that has room. The fullest group comes first. */
function pack(attachments: readonly Attachment[], roomBytes: number): Attachment[][] {
  const groups: Attachment[][] = [];
  for (const attachment of attachments.toSorted((a, b) => b.length - a.length)) {
    const group = groups.find((each) => bytesOf([...each, attachment]) <= roomBytes);
    if (group) group.push(attachment);
    else groups.push([attachment]);
  }
  return groups.sort((a, b) => bytesOf(b) - bytesOf(a));
}

function bytesOf(group: readonly Attachment[]): number {
  return group.reduce((sum, { length }) => sum + length, 0);
}

/** The attachments that are not `following` become stubs. */
function documentOf(edit: Edit, following: readonly Attachment[]): string {
  const members = edit.attachments.map(({ name, revpos, digest }) => {
    const part = following.find((each) => each.name === name);
    const fields = part ? { content_type: part.contentType, follows: true } : { digest, stub: true };
    return `${JSON.stringify(name)}:${JSON.stringify({ ...fields, revpos })}`;
  });
  const _revisions = { start: generationOf(edit.rev), ids: [hashOf(edit.rev), ...edit.ancestors] };
  const reserved = JSON.stringify({ _id: edit.id, _revisions, _deleted: edit.deleted }).slice(1, -1);
  return `{${reserved},"_attachments":{${members.join(",")}}${edit.body === "{}" ? "}" : `,${edit.body.slice(1)}`}`;
}

function multipart(edit: Edit, following: readonly Attachment[], { blobs }: Uploads): RequestParts {
  const boundary = randomUUID();
  const parts = edit.attachments.flatMap(({ name }) => following.filter((each) => each.name === name));
  const body = Buffer.concat([
    Buffer.from(`--${boundary}\r\nContent-Type: application/json\r\n\r\n${documentOf(edit, following)}`),
    ...parts.flatMap(({ blob }) => [Buffer.from(`\r\n--${boundary}\r\n\r\n`), blobs.get(blob) as Uint8Array]),
    Buffer.from(`\r\n--${boundary}--`),
  ]);
  return { body, headers: { "content-type": `multipart/related; boundary="${boundary}"` } };
}
