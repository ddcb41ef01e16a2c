/** The `AuthSession` cookie, which holds a signed name and time. The server stores nothing for a session. */
import { createHmac, timingSafeEqual } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { type Env, LIMITS } from "@shardfeed/core";
import type { Account } from "./accounts.js";

const RENEW_AFTER_SECONDS = LIMITS.sessionSecondsMax / 10;
/** How far in the future a cookie may have been issued, since another coordinator's clock may be ahead. */
const SKEW_SECONDS_MAX = 60;

/** What a cookie claims, before its signature has been checked. */
export interface Session {
  readonly name: string;
  readonly issued: number;
  readonly signature: string;
}

export class Cookies {
  constructor(
    private readonly env: Env,
    private readonly secret: string,
    /** Whether pages of other sites are meant to use the cookie. */
    private readonly crossSite: boolean,
  ) {}

  /** Undefined if the request has no cookie, or one that is malformed or has expired. */
  parse({ headers: { cookie = "" } }: IncomingMessage): Session | undefined {
    const [, value] = /(?:^|;) *AuthSession="?([\w-]+)/.exec(cookie) ?? [];
    if (!value) return undefined;
    const [, name, time, signature] =
      /^([^:]+):(\d{1,12}):([0-9a-f]{64})$/.exec(Buffer.from(value, "base64url").toString()) ?? [];
    if (!name || !signature) return undefined;
    const age = this.#seconds() - Number(time);
    if (age >= LIMITS.sessionSecondsMax || age < -SKEW_SECONDS_MAX) return undefined;
    return { name, issued: Number(time), signature };
  }

  /** Whether the session's signature is right for this account. If so, an ageing cookie is renewed in the response. */
  accept(res: ServerResponse, { issued, signature }: Session, account: Account): boolean {
    if (!timingSafeEqual(Buffer.from(signature), Buffer.from(this.#sign(account, issued)))) return false;
    if (this.#seconds() - issued >= RENEW_AFTER_SECONDS) this.issue(res, account);
    return true;
  }

  issue(res: ServerResponse, account: Account): void {
    const issued = this.#seconds();
    const value = Buffer.from(`${account.name}:${issued}:${this.#sign(account, issued)}`).toString("base64url");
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

  #sign({ name, stamp }: Account, issued: number): string {
    const key = createHmac("sha256", this.secret).update(`shardfeed session:${stamp}`).digest();
    return createHmac("sha256", key).update(`${name}:${issued}`).digest("hex");
  }

  #seconds(): number {
    return Math.floor(this.env.date() / 1000);
  }
}
