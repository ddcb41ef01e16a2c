/**
 * Takes one step in checking a copy's indexes against its log. The steps walk the copy's keys, a kind at a time. The
 * coordinator keeps the cursor, so a node holds nothing between steps, and no iterator outlives a page.
 */
import { awaitsEntries, excerpt, FINDINGS_LISTED_MAX, type Finding } from "@shardfeed/core";
import type { Params, Result } from "@shardfeed/wire";
import { countDocument } from "../copy/documents.js";
import { successor, withPrefix } from "../storage/store.js";
import { type CheckedParts, KeyChecks } from "./key-checks.js";
import { Pacer } from "./reading.js";

type Cursor = Params<"selfCheck">["cursor"];
type Tally = NonNullable<Cursor["tally"]>;

/** Each kind of key: its letter in storage/keys.ts, its check, and the finding if that cannot even read it. */
const PARTS = [
  { letter: "d", check: "record", kind: "record" },
  { letter: "e", check: "entry", kind: "entry" },
  { letter: "h", check: "bitmap", kind: "heads" },
  { letter: "n", check: "postings", kind: "channel" },
  { letter: "b", check: "blob", kind: "attachment" },
] as const;

const PAGE = { limit: 500, bytesMax: 256 * 1024 };
const COUNTS = ["live", "deleted", "bodyBytes", "needingMerge"] as const;

export async function serveSelfCheck(
  copy: CheckedParts,
  { cursor }: Params<"selfCheck">,
): Promise<Result<"selfCheck">> {
  const { replica, storage } = copy;
  if (replica.state.rebuilding) throw replica.refusal("behind", "is catching up");
  const findings: Finding[] = [];
  let unlisted = 0;
  const report = (kind: Finding["kind"], detail: string): void => {
    if (findings.length < FINDINGS_LISTED_MAX) findings.push({ kind, detail });
    else unlisted++;
  };
  const pacer = new Pacer(copy);
  const checks = new KeyChecks(copy, pacer, report);
  let { part, after } = cursor;
  let tally = unlessChanged(copy, part === 0 && after === undefined ? emptyTally(copy) : cursor.tally);

  for (let keys = PARTS[part]; keys && !pacer.isSpent; keys = PARTS[part]) {
    const prefix = `${storage.keys.slot}.${keys.letter}`;
    const gte = after === undefined ? prefix : successor(prefix + after);
    // Only the keys are used, because the values may have changed by the time that they are checked.
    const page = await storage.store.entries({ ...withPrefix(prefix), gte, ...PAGE });
    for (const [key] of page) {
      if (pacer.isSpent) break;
      if (pacer.isTurnOver) await pacer.nextTurn();
      after = key.slice(prefix.length);
      try {
        if (keys.check !== "record") await checks[keys.check](after);
        else {
          const record = checks.record(after);
          if (tally && record?.heads.length) countDocument(tally, record, 1);
        }
      } catch {
        storage.assertOpen();
        report(keys.kind, `the key ${JSON.stringify(excerpt(key))}, or one that it refers to, cannot be read`);
        tally = undefined;
      }
    }
    // A finding may mean that a record's numbers are not even numbers.
    tally = findings.length > 0 ? undefined : unlessChanged(copy, tally);
    if (page.length > 0) continue;
    for (const name of COUNTS) {
      const stored = copy.documents.counts[name];
      if (tally && tally[name] !== stored) report("counts", `the count "${name}" is ${stored}, not ${tally[name]}`);
    }
    [part, after, tally] = [part + 1, undefined, undefined];
  }
  const next = { part, ...(after !== undefined && { after }), ...(tally && { tally }) };
  return { findings, unlisted, ...(part < PARTS.length && { next }) };
}

/** Changes whenever a count may have. Undefined while records may exist that a walk of the store would not meet. */
function stateOf({ replica, storage }: CheckedParts): string | undefined {
  if (!replica.hasSynced(replica.applied) || awaitsEntries(replica.state)) return undefined;
  return JSON.stringify([storage.keys.slot, replica.applied, replica.state.purged]);
}

function emptyTally(copy: CheckedParts): Tally | undefined {
  const state = stateOf(copy);
  return state === undefined ? undefined : { state, live: 0, deleted: 0, bodyBytes: 0, needingMerge: 0 };
}

function unlessChanged(copy: CheckedParts, tally: Tally | undefined): Tally | undefined {
  return tally && tally.state === stateOf(copy) ? tally : undefined;
}
