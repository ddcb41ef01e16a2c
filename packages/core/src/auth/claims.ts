/** Decides which user the claims of a verified JWT stand for. */
import { ApiError, excerpt } from "../errors.js";
import { LIMITS } from "../limits.js";
import { isObject, isStringList } from "../text/values.js";
import { isUserRole } from "./accounts.js";
import { SERVER_ADMIN_ROLE, type User } from "./security.js";

export const COUCHDB_ROLES_CLAIM = "_couchdb.roles";

export interface ClaimRules {
  /** The claim's name, or a path to it with dots between the names. */
  readonly rolesClaim: string;
  /** The role that makes its bearer a server admin. Without it, no token does. */
  readonly adminRole?: string | undefined;
}

/** The refusal of a bearer token, which is answered with a challenge for another token and not for a password. */
export class InvalidToken extends ApiError {
  constructor(reason: string) {
    super("unauthorized", reason);
  }
}

/**
 * Unlike a name in `_users`, a subject may have colons or begin with an underscore, as those of some providers do.
 * Reserved roles are dropped, since whoever can name a group at the provider must not thereby own this server.
 */
export function userOfClaims(claims: Readonly<Record<string, unknown>>, { rolesClaim, adminRole }: ClaimRules): User {
  const { sub } = claims;
  if (
    typeof sub !== "string" ||
    sub === "" ||
    !sub.isWellFormed() ||
    Buffer.byteLength(sub) > LIMITS.userNameBytesMax
  ) {
    throw new InvalidToken(`The token's \`sub\` must be a string of 1 to ${LIMITS.userNameBytesMax} bytes.`);
  }
  // CouchDB's `roles_claim_path` escapes a dot within a name. That is accepted, but not needed.
  const claim = findClaim(claims, rolesClaim.replaceAll("\\.", ".")) ?? [];
  // Some providers send a list of one as a bare string.
  const given = typeof claim === "string" ? [claim] : claim;
  if (!isStringList(given))
    throw new InvalidToken(`The token's \`${excerpt(rolesClaim)}\` must be an array of strings.`);
  const roles = new Set(given.filter((role) => role !== "" && role.isWellFormed() && isUserRole(role)));
  if (adminRole !== undefined && given.includes(adminRole)) roles.add(SERVER_ADMIN_ROLE);
  return { name: sub, roles: [...roles] };
}

/** A dot may be part of a name, as in `_couchdb.roles` or a URL, so the longest name that leads to a value counts. */
function findClaim(claims: unknown, path: string): unknown {
  if (!isObject(claims)) return undefined;
  if (Object.hasOwn(claims, path)) return claims[path];
  for (let dot = path.lastIndexOf("."); dot > 0; dot = path.lastIndexOf(".", dot - 1)) {
    const name = path.slice(0, dot);
    const found = Object.hasOwn(claims, name) ? findClaim(claims[name], path.slice(dot + 1)) : undefined;
    if (found !== undefined) return found;
  }
  return undefined;
}
