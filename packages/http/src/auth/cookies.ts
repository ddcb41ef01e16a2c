/** The `AuthSession` cookie, which holds a signed name and time. The server stores nothing for a session. */
import { createHmac, timingSafeEqual } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { acceptedSecrets, type Env, LIMITS, type Secrets } from "@shardfeed/core";
import type { Account } from "./accounts.js";

const RENEW_AFTER_SECONDS = LIMITS.sessionSecondsMax / 10;
/** How far in the future a cookie may have been issued, since another coordinator's clock may be ahead. */
const SKEW_SECONDS_MAX = 60;

/** What a cookie claims, before its signature has been checked. */
export interface Session {
  readonly name: string;
  readonly issued: number;
  /** There is one for each secret of the coordinator that issued the cookie, so that any other can check it. */
  readonly signatures: readonly string[];
}

export class Cookies {
  constructor(
    private readonly env: Env,
    private readonly secrets: Secrets,
    /** Whether pages of other sites are meant to use the cookie. */
    private readonly crossSite: boolean,
  ) {}

  /** Undefined if the request has no cookie, or one that is malformed or has expired. */
  parse({ headers: { cookie = "" } }: IncomingMessage): Session | undefined {
    const [, value] = /(?:^|;) *AuthSession="?([\w-]+)/.exec(cookie) ?? [];
    if (!value) return undefined;
    const [, name, time, signed] =
      /^([^:]+):(\d{1,12}):([0-9a-f]{64}(?::[0-9a-f]{64})?)$/.exec(Buffer.from(value, "base64url").toString()) ?? [];
    if (!name || !signed) return undefined;
    const age = this.#seconds() - Number(time);
    if (age >= LIMITS.sessionSecondsMax || age < -SKEW_SECONDS_MAX) return undefined;
    return { name, issued: Number(time), signatures: signed.split(":") };
  }

  /**
   * Whether the session is signed for this account. If so, the response renews a cookie that is ageing, or that only
   * the previous secret has signed.
   */
  accept(res: ServerResponse, { issued, signatures }: Session, account: Account): boolean {
    const [byCurrent, byPrevious] = this.#sign(account, issued).map((expected) =>
      signatures.some((given) => timingSafeEqual(Buffer.from(given), Buffer.from(expected))),
    );
    if (!byCurrent && !byPrevious) return false;
    if (!byCurrent || this.#seconds() - issued >= RENEW_AFTER_SECONDS) this.issue(res, account);
    return true;
  }

  issue(res: ServerResponse, account: Account): void {
    const issued = this.#seconds();
    const value = Buffer.from([account.name, issued, ...this.#sign(account, issued)].join(":")).toString("base64url");
    this.#set(res, value, issued + LIMITS.sessionSecondsMax, LIMITS.sessionSecondsMax);
  }

  clear(res: ServerResponse): void {
    this.#set(res, "", 0, 0);
  }

  /** The client library nano finds the value and the lifetimes only if a semicolon follows each. */
  #set(res: ServerResponse, value: string, expires: number, maxAge: number): void {
    const lifetime = `Expires=${new Date(expires * 1000).toUTCString()}; Max-Age=${maxAge}`;
    const secure = "encrypted" in res.req.socket || res.req.headers["x-forwarded-proto"] === "https";
    // Browsers accept `SameSite=None` only together with `Secure`.
    const scope = `SameSite=${secure && this.crossSite ? "None" : "Lax"}${secure ? "; Secure" : ""}`;
    res.setHeader("Set-Cookie", `AuthSession=${value}; ${lifetime}; Path=/; HttpOnly; ${scope}`);
  }

  #sign({ name, stamp }: Account, issued: number): string[] {
    return acceptedSecrets(this.secrets).map((secret) => {
      const key = createHmac("sha256", secret).update(`shardfeed session:${stamp}`).digest();
      return createHmac("sha256", key).update(`${name}:${issued}`).digest("hex");
    });
  }

  #seconds(): number {
    return Math.floor(this.env.date() / 1000);
  }
}
