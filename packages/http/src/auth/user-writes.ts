/** The rules for writing to `_users`, where passwords become hashes. */
import {
  ApiError,
  accessError,
  checkOwnChange,
  checkUser,
  type Edit,
  isDatabaseAdmin,
  isDesignId,
  isLocalId,
  LIMITS,
  parseObject,
  USER_ID_PREFIX,
  USERS_DATABASE,
  withPasswordHash,
} from "@shardfeed/core";
import type { Verdict, Write } from "../documents/write-gate.js";
import { securityOf } from "./rights.js";

export function screenUsers(write: Write, edits: readonly Edit[]): Promise<Verdict[]> | undefined {
  return write.db.name === USERS_DATABASE ? screen(write, edits) : undefined;
}

async function screen(write: Write, edits: readonly Edit[]): Promise<Verdict[]> {
  const verdicts: Verdict[] = [];
  const passwords = new Map<number, string>();
  for (const edit of edits) {
    try {
      const { password } = await check(write, edit);
      if (typeof password === "string") passwords.set(verdicts.length, password);
      verdicts.push(edit);
    } catch (error) {
      if (!(error instanceof ApiError) || error.code === "service_unavailable") throw error;
      verdicts.push({ error: error.code, reason: error.message });
    }
  }
  if (passwords.size > LIMITS.passwordsSetMax) {
    throw new ApiError("too_large", `A request may set at most ${LIMITS.passwordsSetMax} passwords.`);
  }
  // One at a time, so that a bulk write leaves room for those who sign in.
  for (const [index, password] of passwords) {
    const edit = edits[index] as Edit;
    verdicts[index] = {
      ...edit,
      body: withPasswordHash(edit.body, await write.call.site.access.passwords.hash(password)),
    };
  }
  return verdicts;
}

/** Throws unless the edit is allowed, and gives its members if it is of a user. */
async function check({ call: { site }, user, db, options }: Write, edit: Edit): Promise<Record<string, unknown>> {
  const isAdmin = isDatabaseAdmin(user, securityOf(db));
  if (!isAdmin && (user.name === null || edit.id !== USER_ID_PREFIX + user.name)) {
    throw accessError(user, "You may change only your own user document.");
  }
  if (isDesignId(edit.id) || isLocalId(edit.id)) return {};
  const fields = parseObject(edit.body, "The user");
  if (!edit.deleted) checkUser(edit.id, fields);
  if (isAdmin) return fields;

  // Another branch, or the end of the winning one, could bring back roles that were taken away.
  if (!options.newEdits) throw accessError(user, "Only an admin may write users with new_edits=false.");
  const [[winner, runnerUp] = []] = await site.service.documents.read(db, [edit.id]);
  if (!winner || winner.deleted || winner.rev !== edit.rev) throw new ApiError("conflict", "Document update conflict.");
  if (!edit.deleted) checkOwnChange(parseObject(winner.body, "The user"), fields);
  else if (runnerUp && !runnerUp.deleted)
    throw accessError(user, "Only an admin may delete a user that has conflicts.");
  return fields;
}
