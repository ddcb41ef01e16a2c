/** Reads the settings for admins and bearer tokens. No error repeats a URL, because it may hold a password. */
import { COUCHDB_ROLES_CLAIM, type Logger, OperatorError, parseAdminList } from "@shardfeed/core";
import { type AuthOptions, isLoopback, type JwtOptions, parseKeyFile, parseSecretFile } from "@shardfeed/http";
import { readAdmin } from "../server/settings.js";
import type { SignInFlags } from "../server/sign-in-options.js";
import { WatchedFile } from "../server/watched-file.js";

const ANY_AUDIENCE = "*";

export function readSignIn(flags: SignInFlags, log: Logger): Pick<AuthOptions, "admin" | "adminList" | "jwt"> {
  const admin = readAdmin();
  const adminList = watch("--admin-list", flags.adminList, (text) => parseAdminList(text, admin), log);
  const jwt = readJwt(flags, log);
  if (jwt && !admin && !adminList) {
    throw new OperatorError(
      "The --jwt-* flags need SHARDFEED_ADMIN or --admin-list: with no admin, anyone may do all.",
    );
  }
  return { admin, adminList, jwt };
}

function readJwt(flags: SignInFlags, log: Logger): JwtOptions | undefined {
  const { jwtJwksUrl, jwtIssuer: issuer, jwtAudience, jwtRolesClaim, jwtAdminRole: adminRole } = flags;
  // Other secrets have a variable beside their file, so this one is a likely guess, and must not pass unnoticed.
  if (process.env.SHARDFEED_JWT_SECRET !== undefined) {
    throw new OperatorError(
      "SHARDFEED_JWT_SECRET is not read. Put the secret in a file, and set SHARDFEED_JWT_SECRET_FILE.",
    );
  }
  const keyFiles = [
    watch("--jwt-keys", flags.jwtKeys, parseKeyFile, log),
    watch("--jwt-secret-file", flags.jwtSecretFile, parseSecretFile, log),
  ].filter((file) => file !== undefined);
  const jwksUrl = jwtJwksUrl === undefined ? undefined : parseJwksUrl(jwtJwksUrl);
  if (keyFiles.length === 0 && !jwksUrl) {
    if (!(issuer || jwtAudience || jwtRolesClaim || adminRole)) return undefined;
    throw new OperatorError("The --jwt-* flags need keys: give --jwt-keys, --jwt-secret-file or --jwt-jwks-url.");
  }
  if (jwksUrl && !(issuer && jwtAudience)) {
    throw new OperatorError(
      "--jwt-jwks-url needs --jwt-issuer and --jwt-audience, because a provider signs other services' tokens with the same keys.",
    );
  }
  const rolesClaim = jwtRolesClaim ?? COUCHDB_ROLES_CLAIM;
  return { keyFiles, jwksUrl, issuer, audiences: parseAudiences(jwtAudience), rolesClaim, adminRole };
}

function watch<T>(
  flag: string,
  path: string | undefined,
  parse: (text: string) => T,
  log: Logger,
): WatchedFile<T> | undefined {
  return path === undefined ? undefined : new WatchedFile(flag, path, parse, log);
}

function parseAudiences(text: string | undefined): string[] | undefined {
  if (text === undefined || text === ANY_AUDIENCE) return undefined;
  const audiences = text.split(",").map((audience) => audience.trim());
  if (!audiences.includes("") && !audiences.includes(ANY_AUDIENCE)) return audiences;
  throw new OperatorError("--jwt-audience takes names with commas between, or * alone.");
}

function parseJwksUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (!url || !/^https?:$/.test(url.protocol)) {
    throw new OperatorError(
      "--jwt-jwks-url takes a URL such as https://id.example.com/jwks.json. For a file, use --jwt-keys.",
    );
  }
  if (url.username || url.password) throw new OperatorError("--jwt-jwks-url takes no user or password.");
  if (url.protocol === "http:" && !isLoopback(url.hostname.replace(/^\[|\]$/g, ""))) {
    throw new OperatorError(
      "--jwt-jwks-url needs https://, except on loopback: whoever can alter the keys can sign in as anyone.",
    );
  }
  return url;
}
