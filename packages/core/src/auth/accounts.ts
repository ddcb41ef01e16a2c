/** Checks the documents of `_users`, and reads and writes their password hashes, all in CouchDB's format. */
import { ApiError } from "../errors.js";
import { LIMITS } from "../limits.js";
import { readJson } from "../text/json.js";
import { isCount, isObject, isStringList } from "../text/values.js";

export const USER_ID_PREFIX = "org.couchdb.user:";
/** The one role beginning with an underscore that a user may have. It shows all of `/_metrics`. */
export const METRICS_ROLE = "_metrics";

/** A password's hash. As in CouchDB, the salt is used as text. */
export interface PasswordHash {
  /** `simple` is one SHA-1 of the password and the salt. `simple+pbkdf2` is PBKDF2 of that SHA-1 in hex. */
  readonly scheme: "simple" | "pbkdf2" | "simple+pbkdf2";
  readonly digest: string;
  readonly iterations: number;
  readonly salt: string;
  /** The derived key, in hex. */
  readonly key: string;
}

type Fields = Readonly<Record<string, unknown>>;

/** For each value of `pbkdf2_prf`: Node's name for the digest, and the length of its key in hex digits. */
const DIGESTS = new Map<unknown, readonly [string, number]>([
  ["sha", ["sha1", 40]],
  ["sha224", ["sha224", 56]],
  ["sha256", ["sha256", 64]],
  ["sha384", ["sha384", 96]],
  ["sha512", ["sha512", 128]],
]);
/** What CouchDB assumes for a hash that does not give its `iterations`. */
const COUCHDB_ITERATIONS = 10_000;
const HASH_FIELDS = ["password_scheme", "pbkdf2_prf", "iterations", "salt", "derived_key", "password_sha"];

export function isUserName(name: unknown): name is string {
  if (typeof name !== "string" || Buffer.byteLength(name) > LIMITS.userNameBytesMax) return false;
  return /^[^_:][^:]*$/.test(name) && name.isWellFormed();
}

export function isUserRole(role: string): boolean {
  return !role.startsWith("_") || role === METRICS_ROLE;
}

/** Returns undefined if the document has no usable hash, in which case no password signs the user in. */
export function passwordHashOf(fields: Fields): PasswordHash | undefined {
  const { password_scheme: scheme = "simple", salt = "" } = fields;
  if (scheme !== "simple" && scheme !== "pbkdf2" && scheme !== "simple+pbkdf2") return undefined;
  const {
    pbkdf2_prf: prf = "sha",
    iterations = COUCHDB_ITERATIONS,
    derived_key: key,
  } = scheme === "simple" ? { pbkdf2_prf: "sha", iterations: 1, derived_key: fields.password_sha } : fields;
  const [digest, length] = DIGESTS.get(prf) ?? [];
  if (!digest || typeof salt !== "string") return undefined;
  if (typeof key !== "string" || key.length !== length || !/^[0-9a-f]+$/.test(key)) return undefined;
  if (!isCount(iterations) || iterations < 1 || iterations > LIMITS.passwordIterationsMax) return undefined;
  return { scheme, digest, iterations, salt, key };
}

/** Whether CouchDB would ask this user for a one-time code. We check none, so their password must not be enough. */
export function needsSecondFactor({ totp }: Fields): boolean {
  return isObject(totp) && totp.key !== undefined;
}

/** The body with `hash` in place of its password and any earlier hash. Its other members keep their text. */
export function withPasswordHash(body: string, { scheme, digest, iterations, salt, key }: PasswordHash): string {
  const kept: string[] = [];
  readJson(body, "The user", (reader) =>
    reader.members("The user", (name, nameJson) => {
      const value = reader.value();
      if (name !== "password" && !HASH_FIELDS.includes(name)) kept.push(`${nameJson}:${value},`);
    }),
  );
  const fields = { password_scheme: scheme, pbkdf2_prf: digest, iterations, salt, derived_key: key };
  return `{${kept.join("")}${JSON.stringify(fields).slice(1)}`;
}

/**
 * Enforces the rules for every user document that is not deleted, whoever writes it. A replicated one may have a
 * malformed hash: that is a way to lock a user out, and refusing the revision would leave their old password in force.
 */
export function checkUser(id: string, fields: Fields, isReplicated: boolean): void {
  const { type, name, roles, password, password_scheme: scheme, iterations } = fields;
  if (type !== "user") throw forbidden('`type` must be "user".');
  if (!isUserName(name)) {
    throw forbidden(`\`name\` must have 1 to ${LIMITS.userNameBytesMax} bytes, no colon, and no underscore first.`);
  }
  if (id !== USER_ID_PREFIX + name) throw forbidden(`The id must be ${USER_ID_PREFIX} followed by \`name\`.`);
  if (!isStringList(roles)) throw forbidden("`roles` must be an array of strings.");
  if (!roles.every(isUserRole)) throw forbidden(`No role but ${METRICS_ROLE} may begin with an underscore.`);
  if (password === undefined || password === null) {
    if (scheme !== "pbkdf2" && scheme !== "simple+pbkdf2") return;
    if (typeof iterations === "number" && iterations > LIMITS.passwordIterationsMax) {
      throw forbidden(`\`iterations\` may be at most ${LIMITS.passwordIterationsMax}.`);
    }
    if (isReplicated || scheme !== "pbkdf2" || (iterations !== undefined && passwordHashOf(fields))) return;
    throw forbidden("The PBKDF2 fields are malformed.");
  }
  if (typeof password !== "string" || password === "") throw forbidden("`password` must be a string, and not empty.");
}

/** Enforces the further rules for a user who is not an admin and edits their own document. */
export function checkOwnChange(before: Fields, after: Fields): void {
  const rolesOf = ({ roles }: Fields): string => JSON.stringify(isStringList(roles) ? roles.toSorted() : roles);
  if (rolesOf(before) !== rolesOf(after)) throw forbidden("Only an admin may change roles.");
  if (typeof after.password !== "string" && HASH_FIELDS.some((field) => before[field] !== after[field])) {
    throw forbidden("Keep the fields of the password's hash as they are, or give a new `password`.");
  }
}

function forbidden(reason: string): ApiError {
  return new ApiError("forbidden", reason);
}
