/** The one way from a request to a document write, so that no route can skip a rule. */

import type { WriteOptions, WriteOutcome } from "@shardfeed/coordinator";
import {
  ApiError,
  accessError,
  type DatabaseRecord,
  type Edit,
  isDatabaseAdmin,
  isDesignId,
  isServerAdmin,
  type Rejection,
  USERS_DATABASE,
  type User,
} from "@shardfeed/core";
import { readmit } from "../auth/admission.js";
import { securityOf, securityTextOf } from "../auth/rights.js";
import { screenUsers } from "../auth/user-writes.js";
import { holdOf } from "../server/intake.js";
import type { Call } from "../server/route.js";
import { securityObjectOf, userContextOf } from "./script-request.js";

/** An edit to pass on, perhaps changed, or why it is refused. */
export type Verdict = Edit | Rejection;

export interface Write {
  readonly call: Call;
  /** The user and the record by which the screens judge. */
  readonly user: User;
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
const SCREENINGS_MAX = 3;

export function writeDocuments(
  call: Call,
  db: DatabaseRecord,
  edits: readonly Edit[],
  options: WriteOptions,
): Promise<WriteOutcome> {
  holdOf(call.req).beginWrite();
  const written = screenAndWrite(call, db, edits, options);
  if (db.name !== USERS_DATABASE) return written;
  // Before the answer, so that no write that follows it can reach a reader who has just lost access.
  return written.finally(() => call.site.access.usersChanged(edits.map(({ id }) => id)));
}

async function screenAndWrite(
  call: Call,
  db: DatabaseRecord,
  edits: readonly Edit[],
  options: WriteOptions,
): Promise<WriteOutcome> {
  for (let screenings = 0; screenings < SCREENINGS_MAX; screenings++) {
    // A route looks its database up before it reads the body, so the call may have a newer record of it.
    const outcome = await writeThrough(0, { call, user: call.user, db: call.db ?? db, options }, edits);
    if (outcome) return outcome;
  }
  throw new ApiError("service_unavailable", "The user's roles or `_security` kept changing. Nothing was stored.");
}

/** Undefined, with nothing written, if the rights by which the screens judged have changed meanwhile. */
async function writeThrough(first: number, write: Write, edits: readonly Edit[]): Promise<WriteOutcome | undefined> {
  for (let step = first; step < SCREENS.length; step++) {
    const screened = (SCREENS[step] as Screen)(write, edits);
    const verdicts = screened && (await screened);
    if (!verdicts) continue;
    const passed = verdicts.filter((verdict): verdict is Edit => !("error" in verdict));
    const outcome = passed.length > 0 ? await writeThrough(step + 1, write, passed) : { results: [], quorum: true };
    if (!outcome) return undefined;
    const { results, quorum } = outcome;
    let next = 0;
    return {
      results: verdicts.map((verdict) => ("error" in verdict ? verdict : (results[next++] as string | Rejection))),
      quorum,
    };
  }
  // Parsing, hashing passwords and running validators can each take seconds.
  const checking = readmit(write.call);
  if (checking) {
    await checking;
    if (isOutdated(write)) return undefined;
  }
  return await write.call.site.service.documents.write(write.db, edits, write.options);
}

function isOutdated({ call, user, db }: Write): boolean {
  const sameRoles = JSON.stringify(call.user.roles) === JSON.stringify(user.roles);
  return !sameRoles || securityTextOf(call.db ?? db) !== securityTextOf(db);
}

function screenByValidators({ call, db, options }: Write, edits: readonly Edit[]): Promise<Verdict[]> | undefined {
  const { validation } = call.site.service;
  if (!validation.concerns(db, edits)) return undefined;
  const writer = { newEdits: options.newEdits, userCtx: userContextOf(call, db), security: securityObjectOf(db) };
  return validation.screen(db, edits, writer);
}

function screenDesignDocuments({ user, db }: Write, edits: readonly Edit[]): Verdict[] | undefined {
  if (isServerAdmin(user) || !edits.some(({ id }) => isDesignId(id))) return undefined;
  if (isDatabaseAdmin(user, securityOf(db))) return undefined;
  const { code, message } = accessError(user, "You are not a db or server admin.");
  return edits.map((edit) => (isDesignId(edit.id) ? { error: code, reason: message } : edit));
}
