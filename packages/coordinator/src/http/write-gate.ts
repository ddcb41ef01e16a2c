/** The one way from a request to a document write, so that no route can skip a rule. */
import {
  type DatabaseRecord,
  type Edit,
  isDatabaseAdmin,
  isDesignId,
  isServerAdmin,
  type Rejection,
  refusalOf,
  USERS_DATABASE,
} from "@shardfeed/core";
import type { WriteOptions, WriteOutcome } from "../service.js";
import { securityOf } from "./auth/rights.js";
import { screenUsers } from "./auth/user-writes.js";
import { holdOf } from "./intake.js";
import type { Call } from "./route.js";
import { securityObjectOf, userContextOf } from "./script-request.js";

/** An edit to pass on, perhaps changed, or why it is refused. */
export type Verdict = Edit | Rejection;

export interface Write {
  readonly call: Call;
  readonly db: DatabaseRecord;
  readonly options: WriteOptions;
}

/** Gives a verdict for each edit in order, or undefined to pass them all. It may throw to fail the whole request. */
export type Screen = (
  write: Write,
  edits: readonly Edit[],
) => Promise<readonly Verdict[] | undefined> | readonly Verdict[] | undefined;

/** In order. Each sees only what those before it passed. */
const SCREENS: readonly Screen[] = [screenDesignDocuments, screenUsers, screenByValidators];

export function writeDocuments(
  call: Call,
  db: DatabaseRecord,
  edits: readonly Edit[],
  options: WriteOptions,
): Promise<WriteOutcome> {
  holdOf(call.req).beginWrite();
  const written = writeThrough(0, { call, db, options }, edits);
  if (db.name !== USERS_DATABASE) return written;
  // Before the answer, so that no write that follows it can reach a reader who has just lost access.
  return written.finally(() => call.site.access.usersChanged(edits.map(({ id }) => id)));
}

async function writeThrough(first: number, write: Write, edits: readonly Edit[]): Promise<WriteOutcome> {
  for (let step = first; step < SCREENS.length; step++) {
    const screened = (SCREENS[step] as Screen)(write, edits);
    const verdicts = screened && (await screened);
    if (!verdicts) continue;
    const passed = verdicts.filter((verdict): verdict is Edit => !("error" in verdict));
    const { results, quorum } =
      passed.length > 0 ? await writeThrough(step + 1, write, passed) : { results: [], quorum: true };
    let next = 0;
    return {
      results: verdicts.map((verdict) => ("error" in verdict ? verdict : (results[next++] as string | Rejection))),
      quorum,
    };
  }
  return write.call.site.service.documents.write(write.db, edits, write.options);
}

function screenByValidators({ call, db, options }: Write, edits: readonly Edit[]): Promise<Verdict[]> | undefined {
  const { validation } = call.site.service;
  if (!validation.concerns(db, edits)) return undefined;
  const writer = { newEdits: options.newEdits, userCtx: userContextOf(call, db), security: securityObjectOf(db) };
  return validation.screen(db, edits, writer);
}

function screenDesignDocuments({ call: { user }, db }: Write, edits: readonly Edit[]): Verdict[] | undefined {
  if (isServerAdmin(user) || !edits.some(({ id }) => isDesignId(id))) return undefined;
  if (isDatabaseAdmin(user, securityOf(db))) return undefined;
  const { code, message } = refusalOf(user, "You are not a db or server admin.");
  return edits.map((edit) => (isDesignId(edit.id) ? { error: code, reason: message } : edit));
}
