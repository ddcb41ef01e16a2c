/** The `AuthSession` cookie: a name and a time, signed. The server keeps nothing for a session. */
import { createHmac, timingSafeEqual } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import { type Env, LIMITS } from "@shardfeed/core";
import type { Account } from "./accounts.js";

const RENEW_AFTER_SECONDS = LIMITS.sessionSecondsMax / 10;
/** Another coordinator's clock may be ahead. */
const SKEW_SECONDS_MAX = 60;

/** What a cookie claims. */
export interface Ticket {
  readonly name: string;
  readonly issued: number;
  readonly signature: string;
}

export class Cookies {
  readonly #env: Env;
  readonly #secret: string;
  readonly #crossSite: boolean;

  /** With `crossSite`, pages of other sites are meant to use the cookie. */
  constructor(env: Env, secret: string, crossSite: boolean) {
    this.#env = env;
    this.#secret = secret;
    this.#crossSite = crossSite;
  }

  /** Undefined if the request has no cookie, or one that is malformed or has expired. */
  ticketOf({ headers: { cookie = "" } }: IncomingMessage): Ticket | undefined {
    const [, value] = /(?:^|;) *AuthSession="?([\w-]+)/.exec(cookie) ?? [];
    if (!value) return undefined;
    const [, name, time, signature] =
      /^([^:]+):(\d{1,12}):([0-9a-f]{64})$/.exec(Buffer.from(value, "base64url").toString()) ?? [];
    if (!name || !signature) return undefined;
    const age = this.#seconds() - Number(time);
    if (age >= LIMITS.sessionSecondsMax || age < -SKEW_SECONDS_MAX) return undefined;
    return { name, issued: Number(time), signature };
  }

  /** Whether the ticket is this account's. If so, and it is no longer fresh, the response gets a new cookie. */
  accept(res: ServerResponse, { issued, signature }: Ticket, account: Account): boolean {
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

  /** nano finds the value and the lifetimes only if a semicolon follows each. */
  #set(res: ServerResponse, value: string, expires: number, maxAge: number): void {
    const lifetime = `Expires=${new Date(expires * 1000).toUTCString()}; Max-Age=${maxAge}`;
    const secure = "encrypted" in res.req.socket || res.req.headers["x-forwarded-proto"] === "https";
    // Browsers take `None` only together with `Secure`.
    const reach = `SameSite=${secure && this.#crossSite ? "None" : "Lax"}${secure ? "; Secure" : ""}`;
    res.setHeader("Set-Cookie", `AuthSession=${value}; ${lifetime}; Path=/; HttpOnly; ${reach}`);
  }

  #sign({ name, stamp }: Account, issued: number): string {
    const key = createHmac("sha256", this.#secret).update(`shardfeed session:${stamp}`).digest();
    return createHmac("sha256", key).update(`${name}:${issued}`).digest("hex");
  }

  #seconds(): number {
    return Math.floor(this.#env.date() / 1000);
  }
}
