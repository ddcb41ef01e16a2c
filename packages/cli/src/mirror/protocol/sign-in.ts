/** The ways to prove an identity to a server: a password in every request, a session cookie, or an IAM token. */
import type { OutgoingHttpHeaders } from "node:http";
import { type Client, HttpError, hasStatus } from "../../client/client.js";

/** CouchDB's default, for a server that does not say how long its sessions last. */
const LIFETIME_SECONDS_DEFAULT = 600;

export interface SignIn {
  headers(): Promise<OutgoingHttpHeaders>;
  /** Is told that a request with `headers` got 401 or 403. Resolves with whether new headers may fare better. */
  refused(headers: OutgoingHttpHeaders, status: number): Promise<boolean>;
}

export function fixedHeaders(headers: OutgoingHttpHeaders): SignIn {
  return { headers: async () => headers, refused: async () => false };
}

export function basicSignIn(userAndPassword: string): SignIn {
  return fixedHeaders({ authorization: `Basic ${Buffer.from(userAndPassword).toString("base64")}` });
}

export function cookieSignIn(client: Client, userAndPassword: string): SignIn {
  const colon = userAndPassword.indexOf(":");
  const body = { name: userAndPassword.slice(0, colon), password: userAndPassword.slice(colon + 1) };
  return new ExpiringGrant(async () => {
    const response = (await client.open("POST", "/_session", { body })).resume();
    const cookie = response.headers["set-cookie"]?.find((each) => each.startsWith("AuthSession="));
    if (!cookie) throw new HttpError(401, "unauthorized", "The server accepted the password, but set no cookie.");
    return { headers: { cookie: cookie.split(";")[0] }, seconds: Number(/;\s*max-age=(\d+)/i.exec(cookie)?.[1]) };
  });
}

/** `client` is for the URL that exchanges an API key for a token. */
export function iamSignIn(client: Client, apikey: string): SignIn {
  const body = new URLSearchParams({
    grant_type: "urn:ibm:params:oauth:grant-type:apikey",
    response_type: "cloud_iam",
    apikey,
  }).toString();
  const headers = { "content-type": "application/x-www-form-urlencoded" };
  return new ExpiringGrant(async () => {
    const token = await client
      .json<{ access_token: string; expires_in: number }>("POST", "", { body, headers })
      .catch(throwWithoutBody);
    return { headers: { authorization: `Bearer ${token.access_token}` }, seconds: token.expires_in };
  });
}

/** The token service's answer is left out of the error, because it may quote the key. */
function throwWithoutBody(error: unknown): never {
  if (!(error instanceof HttpError)) throw error;
  const { status, retryAfterMs } = error;
  if (status === 429 || status >= 500) throw new HttpError(503, "", `IAM answered ${status}.`, retryAfterMs);
  throw new HttpError(401, "unauthorized", `IAM refused the API key with ${status}.`);
}

/** Uses `first` until it gets 401, and then `second` if that can sign in. Some servers take only one of the two. */
export function firstThatWorks(first: SignIn, second: SignIn): SignIn {
  let chosen = first;
  return {
    headers: () => chosen.headers(),
    async refused(headers, status) {
      if (headers !== (await first.headers())) return second.refused(headers, status);
      if (status !== 401) return false;
      try {
        await second.headers();
      } catch (error) {
        if (hasStatus(error, 400, 401, 403, 404, 405)) return false;
        throw error;
      }
      chosen = second;
      return true;
    },
  };
}

/** A cookie or token that concurrent requests share. It is renewed at half of its life, or once it is refused. */
class ExpiringGrant implements SignIn {
  #grant: { readonly headers: OutgoingHttpHeaders; readonly renewAtMs: number } | undefined;
  #renewing: Promise<OutgoingHttpHeaders> | undefined;

  constructor(private readonly obtain: () => Promise<{ headers: OutgoingHttpHeaders; seconds: number }>) {}

  async headers(): Promise<OutgoingHttpHeaders> {
    if (this.#grant && Date.now() < this.#grant.renewAtMs) return this.#grant.headers;
    this.#renewing ??= this.#renew().finally(() => {
      this.#renewing = undefined;
    });
    return this.#renewing;
  }

  async refused(headers: OutgoingHttpHeaders): Promise<boolean> {
    if (this.#grant?.headers === headers) this.#grant = undefined;
    return true;
  }

  async #renew(): Promise<OutgoingHttpHeaders> {
    const { headers, seconds } = await this.obtain();
    this.#grant = { headers, renewAtMs: Date.now() + ((seconds || LIFETIME_SECONDS_DEFAULT) * 1000) / 2 };
    return headers;
  }
}
