/** Carries one batch of changes over: asks the target what it lacks, reads that from the source, and writes it. */
import { setTimeout as delay } from "node:timers/promises";
import type { Database } from "../protocol/database.js";
import { fetchRevisions } from "../protocol/fetch-revisions.js";
import { attachmentBytes, type Change, type Failure, hasValidator, type Revision } from "../protocol/revision.js";
import type { RevisionWriter } from "../protocol/write-revisions.js";
import { copyWithAttachments } from "./large-attachments.js";

const WRITE_BYTES = 2 * 1024 * 1024;
/** Attachments up to this size in all travel as base64 with other documents, which saves two requests for each. */
const INLINE_BYTES_MAX = 256 * 1024;
/** A source's feed can be ahead of the copies that serve its reads. These are the waits before asking again. */
export const NOT_FOUND_WAITS_MS = [200, 1000, 3000];

export interface Outcome {
  written: number;
  readonly failures: Failure[];
  /** Design documents that were left for later. */
  readonly postponed: Pick<Revision, "id" | "rev">[];
}

/**
 * Every revision in `changes` is on the target afterwards, or is named in the outcome. With `postponeValidators`, design
 * documents that have a `validate_doc_update` are not written, so that they cannot refuse the documents after them.
 */
export async function transfer(
  source: Database,
  writer: RevisionWriter,
  changes: readonly Change[],
  postponeValidators: boolean,
): Promise<Outcome> {
  const outcome = await transferOnce(source, writer, changes, postponeValidators);
  for (const waitMs of NOT_FOUND_WAITS_MS) {
    if (!outcome.failures.some(isNotFound)) break;
    await delay(waitMs, undefined, { signal: source.peer.settings.signal });
    const failures = outcome.failures.splice(0);
    const again = await transferOnce(source, writer, groupById(failures.filter(isNotFound)), postponeValidators);
    outcome.written += again.written;
    outcome.failures.push(...failures.filter((failure) => !isNotFound(failure)), ...again.failures);
    outcome.postponed.push(...again.postponed);
  }
  return outcome;
}

export function isNotFound({ error }: Failure): boolean {
  return error === "not_found";
}

export function groupById(revisions: readonly Pick<Revision, "id" | "rev">[]): Change[] {
  const revsById = new Map<string, string[]>();
  for (const { id, rev } of revisions) revsById.set(id, [...(revsById.get(id) ?? []), rev]);
  return [...revsById].map(([id, revs]) => ({ id, revs }));
}

async function transferOnce(
  source: Database,
  writer: RevisionWriter,
  changes: readonly Change[],
  postponeValidators: boolean,
): Promise<Outcome> {
  const outcome: Outcome = { written: 0, failures: [], postponed: [] };
  const record = (sent: number, failures: readonly Failure[]): void => {
    outcome.written += sent - failures.length;
    outcome.failures.push(...failures);
  };
  const buffered: Revision[] = [];
  let bufferedBytes = 0;
  const flush = async (): Promise<void> => {
    bufferedBytes = 0;
    record(buffered.length, await writer.write(buffered.splice(0)));
  };
  const add = async (revision: Revision): Promise<void> => {
    buffered.push(revision);
    bufferedBytes += revision.json.length;
    if (bufferedBytes >= WRITE_BYTES) await flush();
  };

  const missing = await writer.db.missing(changes);
  const withSmallAttachments: Pick<Revision, "id" | "rev">[] = [];
  for await (const item of fetchRevisions(source, missing, { latest: true, attachments: false })) {
    const { id, rev } = item;
    if ("error" in item) outcome.failures.push(item);
    else if (postponeValidators && hasValidator(item)) outcome.postponed.push({ id, rev });
    else if (!item.fields._attachments) await add(item);
    else if (attachmentBytes(item) <= INLINE_BYTES_MAX) withSmallAttachments.push({ id, rev });
    else {
      const ancestors = missing.find((each) => each.id === id)?.ancestors ?? [];
      const failure = await copyWithAttachments(source, writer, item, ancestors);
      record(1, failure ? [failure] : []);
    }
  }
  for await (const item of fetchRevisions(source, groupById(withSmallAttachments), {
    latest: true,
    attachments: true,
  })) {
    if ("error" in item) outcome.failures.push(item);
    else await add(item);
  }
  await flush();
  return outcome;
}
