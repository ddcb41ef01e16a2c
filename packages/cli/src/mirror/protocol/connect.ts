/** Turns a URL and the environment into a `Peer`. No message repeats the URL as given, which may hold a password. */
import { OperatorError } from "@shardfeed/core";
import { Client, HttpError, hasStatus } from "../../client/client.js";
import {
  adminCredentials,
  credentialsIn,
  parseServerUrl,
  readTrustedCertificates,
  withoutCredentials,
} from "../../client/options.js";
import { createRetryBudget } from "../../client/typed-client.js";
import { readConfidential, readCredentials } from "../../server/secrets.js";
import type { MirrorOptions } from "../options.js";
import { Peer, type Side } from "./peer.js";
import { basicSignIn, cookieSignIn, firstThatWorks, fixedHeaders, iamSignIn, type SignIn } from "./sign-in.js";

const IAM_URL_DEFAULT = "https://iam.cloud.ibm.com/identity/token";
const VARIABLES = {
  source: { user: "SHARDFEED_SOURCE_USER", iamKey: "SHARDFEED_SOURCE_IAM_KEY" },
  target: { user: "SHARDFEED_TARGET_USER", iamKey: "SHARDFEED_TARGET_IAM_KEY" },
} as const;

export interface Address {
  readonly side: Side;
  /** The server's URL, with any credentials. */
  readonly server: URL;
  /** Unset with `--all`. */
  readonly database: string | undefined;
}

interface Welcome {
  readonly vendor?: { readonly name?: unknown };
  readonly features?: unknown;
  readonly db_name?: unknown;
}

/** The last part of the path is the database. Anything before it belongs to the server, as behind a proxy. */
export function parseAddress(side: Side, text: string, { all }: MirrorOptions): Address {
  const example = `http://user:password@127.0.0.1:5984${all ? "" : "/orders"}`;
  const server = parseServerUrl(text, `The ${side}`, example);
  // A slash in a password makes the rest of it look like a path, which messages would then print.
  if (server.pathname.includes("@")) {
    throw new OperatorError(`A / in the ${side}'s password must be written %2F, and an @ in its path %40.`);
  }
  if (all) return { side, server, database: undefined };
  const [, prefix = "", name] = /^(.*)\/([^/]+)\/*$/.exec(server.pathname) ?? [];
  if (!name) throw new OperatorError(`The ${side}'s URL names no database. Add one, or give --all for every database.`);
  server.pathname = prefix;
  try {
    return { side, server, database: decodeURIComponent(name) };
  } catch {
    throw new OperatorError(`A % in the name of the ${side} database must be written %25.`);
  }
}

export async function connect(
  address: Address,
  options: MirrorOptions,
  warn: (message: string) => void,
  signal: AbortSignal,
): Promise<Peer> {
  const { side, server } = address;
  const url = withoutCredentials(server);
  const ca = readTrustedCertificates(server, options);
  const client = new Client({ url, ca });
  const retrySeconds = options.retryFor ?? (options.follow ? Number.POSITIVE_INFINITY : undefined);
  const given = chooseSignIn(address, client, options);

  const greet = async (signIn?: SignIn): Promise<Welcome | undefined> => {
    signal.throwIfAborted();
    try {
      return await client.json<Welcome>("GET", "/", { headers: await signIn?.headers(), signal });
    } catch (error) {
      if (!signIn && given && hasStatus(error, 401)) return greet(given);
      // A Shardfeed that was taken for CouchDB because of a passing fault would let validators judge the mirror.
      if (hasStatus(error, 408, 500)) throw new HttpError(503, error.code, error.message);
      // An account that is limited to one database may not be allowed to ask, and is then served as by CouchDB.
      if (error instanceof HttpError && error.status !== 429 && error.status < 502) return undefined;
      throw error;
    }
  };
  const welcome = await createRetryBudget(retrySeconds, warn).retry(() => greet());
  if (welcome?.db_name !== undefined) {
    const advice = options.all ? "With --all, give the server's." : "A slash in a database's name is written %2F.";
    throw new OperatorError(`${url} is a database, where a server was expected. ${advice}`);
  }
  const isShardfeed = welcome?.vendor?.name === "Shardfeed";
  const features = isShardfeed && Array.isArray(welcome?.features) ? welcome.features : [];
  // The admin's password is meant for Shardfeed, so it is never sent to any other server.
  const admin = !given && isShardfeed ? adminCredentials() : undefined;
  const signIn = given ?? (admin ? basicSignIn(admin) : fixedHeaders({}));
  const authAdvice =
    given || admin
      ? `Check the credentials for the ${side}.`
      : `Set ${VARIABLES[side].user}, or put user:password in the URL.`;
  const settings = { side, url, signIn, isShardfeed, features, retrySeconds, warn, signal };
  return new Peer({ ...settings, client: new Client({ url, ca, authAdvice }) });
}

function chooseSignIn({ side, server }: Address, client: Client, options: MirrorOptions): SignIn | undefined {
  const variables = VARIABLES[side];
  const user = readCredentials(variables.user);
  const iamKey = readConfidential(variables.iamKey);
  const password = credentialsIn(server) ?? (user && `${user.name}:${user.password}`);
  if (iamKey !== undefined) {
    if (password) throw new OperatorError(`The ${side} has both a password and ${variables.iamKey}. Give one.`);
    if (iamKey.trim() === "") throw new OperatorError(`${variables.iamKey} is empty.`);
    const iam = parseServerUrl(process.env.SHARDFEED_IAM_URL ?? IAM_URL_DEFAULT, "SHARDFEED_IAM_URL", IAM_URL_DEFAULT);
    const ca = process.env.SHARDFEED_IAM_URL ? readTrustedCertificates(iam, options) : undefined;
    return iamSignIn(new Client({ url: withoutCredentials(iam), ca }), iamKey.trim());
  }
  if (!password) return undefined;
  const ways = { basic: basicSignIn(password), cookie: cookieSignIn(client, password) };
  const chosen = options[`${side}Auth`];
  return chosen ? ways[chosen] : firstThatWorks(ways.basic, ways.cookie);
}
