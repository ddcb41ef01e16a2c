/** The flags about who signs in and how, which `cluster` and `coordinator` share. */
import { type Command, Option } from "commander";
import { addSubnet, nonEmpty, type Subnet } from "../terminal/flags.js";

export interface SignInFlags {
  readonly adminList?: string;
  readonly jwtKeys?: string;
  readonly jwtSecretFile?: string;
  readonly jwtJwksUrl?: string;
  readonly jwtIssuer?: string;
  readonly jwtAudience?: string;
  readonly jwtRolesClaim?: string;
  readonly jwtAdminRole?: string;
  readonly trustedProxy?: readonly Subnet[];
  readonly logRequests?: boolean;
}

const TEXT_OPTIONS = [
  ["--admin-list <file>", "SHARDFEED_ADMIN_LIST", "admins, as name:password lines; read again when it changes"],
  ["--jwt-keys <file>", "SHARDFEED_JWT_KEYS", "accept tokens signed for these PEM or JWKS keys; read again too"],
  [
    "--jwt-secret-file <file>",
    "SHARDFEED_JWT_SECRET_FILE",
    "accept tokens signed with this HMAC secret; read again too",
  ],
  ["--jwt-jwks-url <url>", "SHARDFEED_JWT_JWKS_URL", "accept tokens signed for the keys at this URL"],
  ["--jwt-issuer <issuer>", "SHARDFEED_JWT_ISSUER", "the `iss` that a token must have"],
  ["--jwt-audience <a,b>", "SHARDFEED_JWT_AUDIENCE", "a token's `aud` must have one of these; * for any"],
  ["--jwt-roles-claim <claim>", "SHARDFEED_JWT_ROLES_CLAIM", "where a token has its roles (default: _couchdb.roles)"],
  [
    "--jwt-admin-role <role>",
    "SHARDFEED_JWT_ADMIN_ROLE",
    "the role in a token that makes a server admin (default: none)",
  ],
] as const;

export function addSignInOptions(command: Command): void {
  // An empty value is refused, so that a shell variable that failed to expand does not turn a check off.
  for (const [flag, variable, description] of TEXT_OPTIONS) {
    command.addOption(new Option(flag, description).env(variable).argParser(nonEmpty));
  }
  command
    .option(
      "--trusted-proxy <address>",
      "believe X-Forwarded-For from this address or subnet; repeat for each",
      addSubnet,
    )
    .option("--log-requests", "log each request, with its user");
}
