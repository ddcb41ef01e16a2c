/** Looks users up in `_users`. Nothing is cached, so a change takes effect at once on every coordinator. */
import type { Service } from "@shardfeed/coordinator";
import {
  ApiError,
  type DatabaseRecord,
  isStringList,
  isUserName,
  isUserRole,
  needsSecondFactor,
  type PasswordHash,
  parseObject,
  passwordHashOf,
  USER_ID_PREFIX,
  USERS_DATABASE,
} from "@shardfeed/core";

export interface Account {
  readonly name: string;
  readonly roles: readonly string[];
  /** A secret that changes with the password. Sessions and live feeds are tied to it, so a new password ends them. */
  readonly stamp: string;
}

export async function findUsersDatabase({
  databases,
}: Pick<Service, "databases">): Promise<DatabaseRecord | undefined> {
  try {
    return await databases.get(USERS_DATABASE);
  } catch (error) {
    if (error instanceof ApiError && error.code === "not_found") return undefined;
    throw error;
  }
}

export async function ensureUsersDatabase(service: Pick<Service, "databases">): Promise<DatabaseRecord> {
  const found = await findUsersDatabase(service);
  if (found) return found;
  await service.databases.create(USERS_DATABASE, { q: 1 }).catch((error: unknown) => {
    if (!(error instanceof ApiError && error.code === "file_exists")) throw error;
  });
  return service.databases.get(USERS_DATABASE);
}

export function accountRevoked(): ApiError {
  return new ApiError("unauthorized", "The user was deleted, or has a new password.");
}

/** Undefined unless there is a user of that name who can sign in. */
export async function findAccount(
  service: Service,
  name: string,
): Promise<(Account & { readonly hash: PasswordHash }) | undefined> {
  const db = isUserName(name) && (await findUsersDatabase(service));
  if (!db) return undefined;
  const [[winner] = []] = await service.documents.read(db, [USER_ID_PREFIX + name]);
  if (!winner || winner.deleted) return undefined;
  const fields = parseObject(winner.body, "The user");
  const hash = needsSecondFactor(fields) ? undefined : passwordHashOf(fields);
  const roles = isStringList(fields.roles) ? fields.roles.filter(isUserRole) : [];
  return hash && { name, roles, hash, stamp: `${hash.key}:${hash.salt}` };
}
