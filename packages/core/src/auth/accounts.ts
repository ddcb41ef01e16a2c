/** Checks the documents of `_users`, and reads and writes their password hashes, all in CouchDB's format. */
import { ApiError } from "../errors.js";
import { LIMITS } from "../limits.js";
import { readJson } from "../text/json.js";
import { isStringList } from "../text/values.js";

export const USER_ID_PREFIX = "org.couchdb.user:";

/** A PBKDF2 hash. As in CouchDB, the salt is used as text. */
export interface PasswordHash {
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
const HASH_FIELDS = ["password_scheme", "pbkdf2_prf", "iterations", "salt", "derived_key", "password_sha"];

export function isUserName(name: unknown): name is string {
  if (typeof name !== "string" || Buffer.byteLength(name) > LIMITS.userNameBytesMax) return false;
  return /^[^_:][^:]*$/.test(name) && name.isWellFormed();
}

/** Returns undefined if the document has no usable hash, in which case no password signs the user in. */
export function passwordHashOf(fields: Fields): PasswordHash | undefined {
  const { password_scheme: scheme, pbkdf2_prf: prf = "sha", iterations, salt, derived_key: key } = fields;
  const [digest, length] = DIGESTS.get(prf) ?? [];
  if (scheme !== "pbkdf2" || !digest || typeof salt !== "string") return undefined;
  if (typeof key !== "string" || key.length !== length || !/^[0-9a-f]+$/.test(key)) return undefined;
  if (typeof iterations !== "number" || !Number.isInteger(iterations)) return undefined;
  return iterations >= 1 && iterations <= LIMITS.passwordIterationsMax ? { digest, iterations, salt, key } : undefined;
}

/** The body with `hash` in place of its password and any earlier hash. Its other members keep their text. */
export function withPasswordHash(body: string, { digest, iterations, salt, key }: PasswordHash): string {
  const kept: string[] = [];
  readJson(body, "The user", (reader) =>
    reader.members("The user", (name, nameJson) => {
      const value = reader.value();
      if (name !== "password" && !HASH_FIELDS.includes(name)) kept.push(`${nameJson}:${value},`);
    }),
  );
  const fields = { password_scheme: "pbkdf2", pbkdf2_prf: digest, iterations, salt, derived_key: key };
  return `{${kept.join("")}${JSON.stringify(fields).slice(1)}`;
}

/** Enforces the rules for every user document that is not deleted, whoever writes it. */
export function checkUser(id: string, fields: Fields): void {
  const { type, name, roles, password } = fields;
  if (type !== "user") throw forbidden('`type` must be "user".');
  if (!isUserName(name)) {
    throw forbidden(`\`name\` must have 1 to ${LIMITS.userNameBytesMax} bytes, no colon, and no underscore first.`);
  }
  if (id !== USER_ID_PREFIX + name) throw forbidden(`The id must be ${USER_ID_PREFIX} followed by \`name\`.`);
  if (!isStringList(roles)) throw forbidden("`roles` must be an array of strings.");
  if (roles.some((role) => role.startsWith("_"))) throw forbidden("No role may begin with an underscore.");
  if (password === undefined || password === null) {
    if (fields.password_scheme !== "pbkdf2" || passwordHashOf(fields)) return;
    throw forbidden(`The PBKDF2 fields are malformed, or \`iterations\` is above ${LIMITS.passwordIterationsMax}.`);
  }
  if (typeof password !== "string" || password === "") throw forbidden("`password` must be a string, and not empty.");
}

/** Enforces the further rules for a user who is not an admin and edits their own document. */
export function checkOwnChange(before: Fields, after: Fields): void {
  if (JSON.stringify(before.roles) !== JSON.stringify(after.roles)) throw forbidden("Only an admin may change roles.");
  if (typeof after.password !== "string" && HASH_FIELDS.some((field) => before[field] !== after[field])) {
    throw forbidden("Keep the fields of the password's hash as they are, or give a new `password`.");
  }
}

function forbidden(reason: string): ApiError {
  return new ApiError("forbidden", reason);
}
