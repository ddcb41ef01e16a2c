/**
 * The only way from a request to a document write, so that no route can skip a rule. It runs the checks of
 * write-checks.ts, authorizes the request once more, and only then writes.
 */
import type { WriteOptions, WriteOutcome } from "@shardfeed/coordinator";
import { ApiError, type DatabaseRecord, type Edit, type Rejection, USERS_DATABASE } from "@shardfeed/core";
import { restrictionOf, securityTextOf } from "../auth/permissions.js";
import { reauthorize } from "../server/authorize.js";
import type { Call } from "../server/call.js";
import { reservationOf } from "../server/intake.js";
import { WRITE_CHECKS, type Write, type WriteCheck } from "./write-checks.js";

const ATTEMPTS_MAX = 3;

export async function writeDocuments(
  call: Call,
  db: DatabaseRecord,
  edits: readonly Edit[],
  options: WriteOptions,
): Promise<WriteOutcome> {
  reservationOf(call.req).beginWrite();
  try {
    for (let attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
      // A handler looks its database up before it reads the body, so `call.db` may be a newer record than `db`.
      const [user, record] = [call.user, call.db ?? db];
      const channels = restrictionOf(user, record);
      const write = { call, user, db: record, options: channels ? { ...options, channels } : options };
      const outcome = await checkAndWrite(write, edits, 0);
      if (outcome) return outcome;
    }
    throw new ApiError("service_unavailable", "The user's roles or `_security` kept changing. Nothing was stored.");
  } finally {
    // This comes before the answer, so that no later write can reach a reader who has just lost access.
    if (db.name === USERS_DATABASE) await call.server.auth.usersChanged(edits.map(({ id }) => id));
  }
}

/**
 * Runs the checks from index `first` on, and writes the edits that pass them all. Returns undefined, with nothing
 * written, if the roles or the `_security` object that the checks used have changed meanwhile.
 */
async function checkAndWrite(write: Write, edits: readonly Edit[], first: number): Promise<WriteOutcome | undefined> {
  for (let step = first; step < WRITE_CHECKS.length; step++) {
    const checking = (WRITE_CHECKS[step] as WriteCheck)(write, edits);
    if (!checking) continue;
    const checked = await checking;
    const passed = checked.filter((each): each is Edit => !("error" in each));
    const outcome = passed.length > 0 ? await checkAndWrite(write, passed, step + 1) : { results: [], quorum: true };
    if (!outcome) return undefined;
    let next = 0;
    const results = checked.map((each) => ("error" in each ? each : (outcome.results[next++] as string | Rejection)));
    return { results, quorum: outcome.quorum };
  }
  // Parsing, hashing passwords and running validators can each take seconds, in which access may be revoked.
  const authorizing = reauthorize(write.call);
  if (authorizing) {
    await authorizing;
    if (permissionsChanged(write)) return undefined;
  }
  return await write.call.server.service.documents.write(write.db, edits, write.options);
}

function permissionsChanged({ call, user, db }: Write): boolean {
  const sameRoles = JSON.stringify(call.user.roles) === JSON.stringify(user.roles);
  return !sameRoles || securityTextOf(call.db ?? db) !== securityTextOf(db);
}
