/** `--verify`: compares every leaf of the source with the target's, and looks for leaves that only the target has. */
import { createHash } from "node:crypto";
import { canonicalJson } from "@shardfeed/core";
import { hasStatus } from "../../client/client.js";
import { CommandError, EXIT } from "../../terminal/exit.js";
import { pluralize } from "../../terminal/output.js";
import type { Context } from "../context.js";
import { readAttachment } from "../copy/large-attachments.js";
import { isSameJson, readRevsLimit, readSecurity, securityForTarget } from "../copy/settings.js";
import type { Database } from "../protocol/database.js";
import { fetchRevisions } from "../protocol/fetch-revisions.js";
import { membersOf } from "../protocol/raw-json.js";
import type { Change, Failure, Revision } from "../protocol/revision.js";
import { inspectEach, PAGE_DOCUMENTS, type Subject } from "./inspection.js";

/** The members that a server adds to a body. They are compared one by one. */
const METADATA = new Set(["_id", "_rev", "_revisions", "_deleted", "_attachments"]);

/** All that is kept of a revision while the other side's is read. */
interface Summary extends Pick<Revision, "id" | "rev"> {
  readonly body: string;
  readonly isDeleted: boolean;
  readonly history: readonly string[];
  readonly attachments: NonNullable<Revision["fields"]["_attachments"]>;
}

export async function verify(context: Context): Promise<void> {
  const counts = await inspectEach(context, async (subject) => {
    const { source, target, find } = subject;
    if (!(await target.info())) return find({ error: "missing", reason: "The target does not have this database." });
    for await (const { changes } of source.allChanges(PAGE_DOCUMENTS)) await compareLeaves(subject, changes);
    for await (const { changes } of target.allChanges(PAGE_DOCUMENTS)) {
      for (const { id, revs } of await source.missing(changes)) {
        for (const rev of revs) find({ id, rev, error: "extra", reason: "Only the target has this revision." });
      }
    }
    if (context.options.all || context.options.readOnly) await compareSettings(context, subject);
  });
  const { databases, leaves, problems } = counts;
  const compared = `${pluralize(leaves, "revision")} in ${pluralize(databases, "database")}`;
  context.report.conclude(`Compared ${compared}: ${pluralize(problems, "difference")}.`, counts);
  if (problems > 0) throw new CommandError(EXIT.problemsFound, "The target differs from the source.");
}

async function compareSettings(context: Context, subject: Subject): Promise<void> {
  const { source, target, find } = subject;
  const [original, present] = await Promise.all([readSecurity(source), readSecurity(target)]);
  // The copy may have been made with --read-only, which need not be repeated for a comparison.
  const choices = context.options.readOnly ? [true] : [false, true];
  const expected = await Promise.all(
    choices.map((readOnly) => securityForTarget({ options: { readOnly } }, subject, original)),
  );
  if (!expected.some(({ text }) => isSameJson(text, present))) {
    find({ error: "different", reason: "Its _security differs." });
  }
  if (context.options.all && (await readRevsLimit(source)) !== (await readRevsLimit(target))) {
    find({ error: "different", reason: "Its _revs_limit differs." });
  }
}

async function compareLeaves(subject: Subject, changes: readonly Change[]): Promise<void> {
  const { source, target, find, count } = subject;
  const [originals, copies] = await Promise.all([summarizeAll(source, changes), summarizeAll(target, changes)]);
  for (const [key, original] of originals) {
    const { id, rev } = original;
    const copy = copies.get(key);
    if ("error" in original) find(original);
    else if (!copy || "error" in copy) {
      find({ id, rev, error: "missing", reason: "The target does not have this revision as a leaf." });
    } else {
      const part = await differingPart(subject, original, copy);
      if (part) find({ id, rev, error: "different", reason: `The two sides differ in its ${part}.` });
    }
  }
  count(originals.size);
}

async function summarizeAll(db: Database, changes: readonly Change[]): Promise<Map<string, Summary | Failure>> {
  const summaries = new Map<string, Summary | Failure>();
  for await (const item of fetchRevisions(db, changes, { latest: false, attachments: false })) {
    summaries.set(JSON.stringify([item.id, item.rev]), "error" in item ? item : summarize(item));
  }
  return summaries;
}

function summarize({ id, rev, json, fields }: Revision): Summary {
  const hash = createHash("sha256");
  // CouchDB spells numbers and escapes in its own way, so bodies are compared by value.
  for (const member of membersOf(json)) {
    if (!METADATA.has(member.name)) hash.update(`${canonicalJson(member.json.toString())},`);
  }
  const { _deleted: isDeleted = false, _revisions, _attachments: attachments = {} } = fields;
  return { id, rev, body: hash.digest("hex"), isDeleted, history: _revisions?.ids ?? [], attachments };
}

async function differingPart(subject: Subject, original: Summary, copy: Summary): Promise<string | undefined> {
  if (original.body !== copy.body) return "body";
  if (original.isDeleted !== copy.isDeleted) return "_deleted";
  // Each side cuts a history at its own `_revs_limit`, so only the part that both have is compared.
  if (original.history.some((hash, index) => (copy.history[index] ?? hash) !== hash)) return "history";
  for (const name of new Set([...Object.keys(original.attachments), ...Object.keys(copy.attachments)])) {
    const [one, other] = [original.attachments[name], copy.attachments[name]];
    const part = `attachment ${JSON.stringify(name)}`;
    if (!one || !other || one.content_type !== other.content_type) return part;
    if (one.digest !== undefined && one.digest === other.digest) continue;
    // CouchDB's digest of a text attachment is that of its compressed form, so the contents must be read.
    const hashes = await Promise.all([subject.source, subject.target].map((db) => hashAttachment(db, original, name)));
    if (hashes[0] === undefined || hashes[0] !== hashes[1]) return part;
  }
  return undefined;
}

function hashAttachment(db: Database, revision: Summary, name: string): Promise<string | undefined> {
  return readAttachment(db, revision, name, async (chunks) => {
    const hash = createHash("sha256");
    for await (const chunk of chunks) hash.update(chunk);
    return hash.digest("hex");
  }).catch((error) => (hasStatus(error, 400, 404) ? undefined : Promise.reject(error)));
}
