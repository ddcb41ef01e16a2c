/** `--check`: reads every leaf of the source, and says what would not carry over or would behave differently. */
import {
  ApiError,
  checkDatabaseName,
  LIMITS,
  MIRROR_CHECKPOINT_PREFIX,
  securityNotes,
  USERS_DATABASE,
} from "@shardfeed/core";
import { hasStatus, isRefusal } from "../../client/client.js";
import { CommandError, EXIT } from "../../terminal/exit.js";
import { pluralize } from "../../terminal/output.js";
import type { Context } from "../context.js";
import {
  CLOSED_NOTE,
  isSameJson,
  mayReplaceSecurity,
  OWN_SECURITY_NOTE,
  readRevsLimit,
  readSecurity,
  securityForTarget,
} from "../copy/settings.js";
import { Database } from "../protocol/database.js";
import { fetchRevisions } from "../protocol/fetch-revisions.js";
import { checkRevision } from "./check-revision.js";
import { inspectEach, PAGE_DOCUMENTS, type Subject } from "./inspection.js";

/** Below this, a busy document can outrun its history between two reads, and arrive as a conflict with itself. */
const REVS_LIMIT_SAFE = 20;
const LOCAL_DOCUMENTS_READ_MAX = 1000;
/** The `_local` documents that no reader will miss: the mirror's own, and those that CouchDB keeps for its shards. */
const BOOKKEEPING_PREFIXES = [MIRROR_CHECKPOINT_PREFIX, "_local/shard-sync-", "_local/purge-"];

export async function check(context: Context): Promise<void> {
  const counts = await inspectEach(context, async (subject) => {
    await checkDatabase(subject);
    await checkSettings(context, subject);
    await checkDocuments(subject);
  });
  const hasReplicator = !context.named && !context.source.settings.isShardfeed;
  if (hasReplicator && (await new Database(context.source, "_replicator").info())?.doc_count) {
    counts.notes++;
    context.report.find({ db: "_replicator", reason: "It is not copied, so its jobs run only on the source." });
  }
  const { databases, leaves, problems, notes } = counts;
  const found = `${pluralize(problems, "problem")}, ${pluralize(notes, "note")}`;
  const text = `Checked ${pluralize(leaves, "revision")} in ${pluralize(databases, "database")}: ${found}.`;
  context.report.conclude(text, counts);
  if (problems > 0) throw new CommandError(EXIT.problemsFound, "Not everything would carry over.");
}

async function checkDatabase({ source, target, info, find }: Subject): Promise<void> {
  try {
    checkDatabaseName(target.name);
  } catch (error) {
    if (error instanceof ApiError) return find({ error: error.code, reason: error.message });
    throw error;
  }
  if (info.props?.partitioned && target.peer.settings.isShardfeed) {
    find({ reason: "It is partitioned. Its documents carry over, but Shardfeed has no _partition routes." });
  }
  const existing = await existingTarget(target);
  if (existing?.doc_count) {
    find({ reason: `The target has ${pluralize(existing.doc_count, "document")} already. The two will be merged.` });
  }
  const locals = await source
    .find<{ rows: { id: string }[] }>(`/_local_docs?limit=${LOCAL_DOCUMENTS_READ_MAX}`)
    .catch((error) => (hasStatus(error, 400, 401, 403) ? undefined : Promise.reject(error)));
  if (locals?.rows.some(({ id }) => !BOOKKEEPING_PREFIXES.some((prefix) => id.startsWith(prefix)))) {
    find({ reason: "Its _local documents are not copied. Readers' checkpoints in them mean nothing on the target." });
  }
}

/** An admin's mere look at Shardfeed's `_users` would create it, so that one is not asked for. */
async function existingTarget(target: Database): ReturnType<Database["info"]> {
  if (target.name === USERS_DATABASE) return undefined;
  return target.info().catch((error) => (hasStatus(error, 400) ? undefined : Promise.reject(error)));
}

async function checkSettings(context: Context, subject: Subject): Promise<void> {
  const { source, target, find } = subject;
  const { isShardfeed } = target.peer.settings;
  const [limit, security] = await Promise.all([readRevsLimit(source), readSecurity(source)]).catch((error) => {
    if (!isRefusal(error)) throw error;
    find({
      ...(context.options.all && { error: error.code }),
      reason: `Its settings cannot be read: ${error.message}`,
    });
    return [];
  });
  if (limit === undefined || security === undefined) return;
  if (limit > LIMITS.revsLimitMax && isShardfeed) {
    find({ error: "bad_request", reason: `Its _revs_limit is ${limit}, and may be at most ${LIMITS.revsLimitMax}.` });
  } else if (limit < REVS_LIMIT_SAFE) {
    find({ reason: `Its _revs_limit is ${limit}. A document that is edited more often between two reads conflicts.` });
  }
  if (source.name === USERS_DATABASE) return;
  const { text, wasClosed } = await securityForTarget(context, subject, security);
  const present = (await existingTarget(target)) ? await readSecurity(target) : text;
  if (!isSameJson(present, text) && !mayReplaceSecurity(context, present, undefined)) {
    find({ reason: OWN_SECURITY_NOTE });
  } else if (wasClosed) find({ reason: CLOSED_NOTE });
  else if (isShardfeed) for (const reason of securityNotes(text)) find({ reason: `_security: ${reason}` });
  else if (!isSameJson(text, security)) find({ reason: `The target gets a stricter _security: ${text}` });
}

async function checkDocuments({ source, target, find, count }: Subject): Promise<void> {
  const { isShardfeed } = target.peer.settings;
  const { liveLeavesMax, deletedLeavesMax } = LIMITS;
  let hasChannels = false;
  for await (const { changes } of source.allChanges(PAGE_DOCUMENTS)) {
    const leaves = new Map<string, { live: number; deleted: number }>();
    for await (const item of fetchRevisions(source, changes, { latest: true, attachments: false })) {
      count(1);
      if ("error" in item) {
        find(item);
        continue;
      }
      const { id, rev, fields } = item;
      for (const verdict of checkRevision(item, target)) find({ id, rev, ...verdict });
      hasChannels ||= fields.channels !== undefined;
      const seen = leaves.get(id) ?? { live: 0, deleted: 0 };
      seen[fields._deleted ? "deleted" : "live"]++;
      leaves.set(id, seen);
    }
    for (const [id, { live, deleted }] of leaves) {
      if (!isShardfeed || (live <= liveLeavesMax && deleted <= deletedLeavesMax)) continue;
      const limits = `The limits are ${liveLeavesMax} and ${deletedLeavesMax}.`;
      find({ id, error: "too_large", reason: `It has ${live} live leaves and ${deleted} deleted ones. ${limits}` });
    }
  }
  if (hasChannels && isShardfeed && !source.peer.settings.isShardfeed) {
    find({ reason: "Some documents have a member `channels`. It carries over, and Shardfeed also indexes it." });
  }
}
