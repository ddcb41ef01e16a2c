/** The rules that the write gate applies to each edit: for viewers, channels, design documents, `_users` and validators. */
import type { WriteOptions } from "@shardfeed/coordinator";
import {
  ApiError,
  accessError,
  CHANNEL_ACCESS_PROTOCOL,
  checkOwnChange,
  checkUser,
  type DatabaseRecord,
  type Edit,
  idProblem,
  isDatabaseAdmin,
  isDesignId,
  isLocalId,
  isMember,
  isServerAdmin,
  LIMITS,
  MIRROR_CHECKPOINT_PREFIX,
  parseObject,
  type Rejection,
  USER_ID_PREFIX,
  USERS_DATABASE,
  type User,
  withPasswordHash,
} from "@shardfeed/core";
import { scriptContext, securityOf } from "../auth/permissions.js";
import { storedIdOf } from "../gate/local-ids.js";
import { type Call, documentsOf } from "../server/call.js";
import { updateConflict } from "./stored-document.js";

/** A write as the checks see it. `user` and `db` stay fixed while they run, although the call's may be updated. */
export interface Write {
  readonly call: Call;
  readonly user: User;
  readonly db: DatabaseRecord;
  readonly options: WriteOptions;
}

/** For each edit in order, the edit to pass on, perhaps changed, or the reason why it is refused. */
type Checked = (Edit | Rejection)[];

/** Returns undefined to pass every edit unchanged, and throws to fail the whole request. */
export type WriteCheck = (write: Write, edits: readonly Edit[]) => Promise<Checked> | Checked | undefined;

/** The checks run in this order, and each sees only the edits that the earlier ones passed. */
export const WRITE_CHECKS: readonly WriteCheck[] = [
  checkMaySkipValidators,
  checkViewer,
  checkDesignDocuments,
  (write, edits) => (write.db.name === USERS_DATABASE ? checkUsersAndHashPasswords(write, edits) : undefined),
  checkRestricted,
  runValidators,
];

/** A viewer writes only `_local` documents, in which replicators keep their checkpoints. */
function checkViewer({ user, db }: Write, edits: readonly Edit[]): Checked | undefined {
  if (isServerAdmin(user) || db.name === USERS_DATABASE || isMember(user, securityOf(db))) return undefined;
  const { code, message } = accessError(user, "You may read this db, but not write to it.");
  // Whoever can change a mirror's checkpoint can make it skip documents.
  const isAllowed = (id: string): boolean => isLocalId(id) && !id.startsWith(MIRROR_CHECKPOINT_PREFIX);
  return edits.map((edit) => (isAllowed(edit.id) ? edit : { error: code, reason: message }));
}

function checkDesignDocuments({ user, db }: Write, edits: readonly Edit[]): Checked | undefined {
  if (isServerAdmin(user) || !edits.some(({ id }) => isDesignId(id))) return undefined;
  if (isDatabaseAdmin(user, securityOf(db))) return undefined;
  const { code, message } = accessError(user, "You are not a db or server admin.");
  return edits.map((edit) => (isDesignId(edit.id) ? { error: code, reason: message } : edit));
}

/** A restricted member's `_local` documents are their own. Each range's owner checks the channels of the others. */
function checkRestricted({ call, user, options }: Write, edits: readonly Edit[]): Promise<Checked> | undefined {
  if (!options.channels) return undefined;
  const toStored = (edit: Edit): Edit | Rejection => {
    const id = storedIdOf(user, edit.id);
    const problem = idProblem(id);
    return problem
      ? { error: problem.code, reason: `${problem.message} A member's is stored with 40 more.` }
      : { ...edit, id };
  };
  const { databases } = call.server.service;
  return databases.requireProtocol(CHANNEL_ACCESS_PROTOCOL, "`channel_access`").then(() => edits.map(toStored));
}

/** An admin could remove the validators anyway, so `validate=false` gives them no new power. */
function checkMaySkipValidators({ call, user, db, options }: Write): undefined {
  if (call.options.flag("validate", true)) return;
  if (!isDatabaseAdmin(user, securityOf(db))) throw accessError(user, "Only an admin may write with validate=false.");
  if (options.newEdits) throw new ApiError("bad_request", "validate=false needs new_edits=false.");
}

function runValidators({ call, db, options }: Write, edits: readonly Edit[]): Promise<Checked> | undefined {
  const { validation } = call.server.service;
  if (!validation.applies(db, edits)) return undefined;
  const skipsValidators = !call.options.flag("validate", true);
  return validation.validate(db, edits, {
    newEdits: options.newEdits,
    skipsValidators,
    channels: options.channels,
    ...scriptContext(call.user, db),
  });
}

async function checkUsersAndHashPasswords(write: Write, edits: readonly Edit[]): Promise<Checked> {
  const checked: Checked = [];
  const passwords = new Map<number, string>();
  for (const edit of edits) {
    try {
      const { password } = await checkUserEdit(write, edit);
      if (typeof password === "string") passwords.set(checked.length, password);
      checked.push(edit);
    } catch (error) {
      if (!(error instanceof ApiError) || error.code === "service_unavailable") throw error;
      checked.push({ error: error.code, reason: error.message });
    }
  }
  if (passwords.size > LIMITS.passwordsSetMax) {
    throw new ApiError("too_large", `A request may set at most ${LIMITS.passwordsSetMax} passwords.`);
  }
  // Passwords are hashed one at a time, so that a bulk write leaves room in the queue for users who sign in.
  for (const [index, password] of passwords) {
    const edit = edits[index] as Edit;
    const hash = await write.call.server.auth.passwords.hash(password);
    checked[index] = { ...edit, body: withPasswordHash(edit.body, hash) };
  }
  return checked;
}

/** Throws unless the edit of `_users` is allowed. Returns the members of a user document, and none for any other. */
async function checkUserEdit({ call, user, db, options }: Write, edit: Edit): Promise<Record<string, unknown>> {
  const isAdmin = isDatabaseAdmin(user, securityOf(db));
  if (!isAdmin && (user.name === null || edit.id !== USER_ID_PREFIX + user.name)) {
    throw accessError(user, "You may change only your own user document.");
  }
  if (isDesignId(edit.id) || isLocalId(edit.id)) return {};
  const fields = parseObject(edit.body, "The user");
  if (!edit.deleted) checkUser(edit.id, fields, !options.newEdits);
  if (isAdmin) return fields;

  // Adding a conflicting revision, or deleting the winner of a conflict, could bring back roles that were taken away.
  if (!options.newEdits) throw accessError(user, "Only an admin may write users with new_edits=false.");
  const [[winner, runnerUp] = []] = await documentsOf(call, db).read(db, [edit.id]);
  if (!winner || winner.deleted || winner.rev !== edit.rev) throw updateConflict();
  if (!edit.deleted) checkOwnChange(parseObject(winner.body, "The user"), fields);
  else if (runnerUp && !runnerUp.deleted)
    throw accessError(user, "Only an admin may delete a user that has conflicts.");
  return fields;
}
