/** Who is asking: the admin, a user or a stranger. With no admin, anything on this machine counts as one. */
import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Service } from "@shardfeed/coordinator";
import {
  ANONYMOUS,
  ApiError,
  type Env,
  isServerAdmin,
  OperatorError,
  SERVER_ADMIN_ROLE,
  type User,
} from "@shardfeed/core";
import { metricsToken, presents } from "@shardfeed/wire";
import { type Call, pathPart } from "../server/route.js";
import { type Account, accountLost, findAccount } from "./accounts.js";
import { Cookies, type Ticket } from "./cookies.js";
import { isLoopback, loopbackGuard, refuseForeignWrite } from "./origins.js";
import { DECOY, Passwords } from "./passwords.js";
import { type Attempt, Throttle } from "./throttle.js";
import { Watches } from "./watches.js";

export interface Admin {
  readonly name: string;
  readonly password: string;
}

export interface AccessOptions {
  readonly service: Service;
  readonly env: Env;
  readonly host: string;
  readonly admin: Admin | undefined;
  /** The cluster's, from which the keys of cookies are derived. */
  readonly secret: string;
  readonly corsOrigins?: readonly string[];
}

const LOCAL_ADMIN: User = { name: null, roles: [SERVER_ADMIN_ROLE] };

export class Access {
  readonly origins: readonly string[];
  readonly cookies: Cookies;
  readonly #service: Service;
  readonly #env: Env;
  readonly #admin: Account | undefined;
  readonly #checkHost = loopbackGuard();
  /** The `Authorization` that last succeeded on a connection. One wrong guess forgets it, so none can be timed. */
  readonly #proven = new WeakMap<Socket, { readonly header: string; readonly user: User }>();
  /** Apart from `User`, which is shown to clients and to their scripts. */
  readonly #stamps = new WeakMap<User, string>();
  readonly #throttle: Throttle;
  readonly #secret: string;
  #passwords: Passwords | undefined;
  #watches: Watches | undefined;

  constructor({ service, env, host, admin, secret, corsOrigins = [] }: AccessOptions) {
    if (!admin && !isLoopback(host)) {
      throw new OperatorError(
        `Refusing to listen on ${host} with no admin: set SHARDFEED_ADMIN=user:password, or listen on 127.0.0.1.`,
      );
    }
    this.origins = corsOrigins;
    this.cookies = new Cookies(env, secret, corsOrigins.length > 0);
    this.#service = service;
    this.#env = env;
    this.#admin = admin && { name: admin.name, roles: [SERVER_ADMIN_ROLE], stamp: digestOf(admin.password) };
    this.#secret = secret;
    this.#throttle = new Throttle(env);
  }

  get passwords(): Passwords {
    this.#passwords ??= new Passwords(this.#env);
    return this.#passwords;
  }

  /** For routes that anyone may use, where credentials are not worth checking. */
  ignoreCredentials(req: IncomingMessage): User {
    if (this.#admin) return ANONYMOUS;
    this.#checkHost(req);
    return LOCAL_ADMIN;
  }

  /** Waits only for users of `_users`. A wrong password fails, and a bad cookie counts as none. */
  identify(req: IncomingMessage, res: ServerResponse): User | Promise<User> {
    const admin = this.#admin;
    if (!admin) return this.ignoreCredentials(req);
    const header = req.headers.authorization;
    const basic = header && this.#byBasic(req, header);
    if (basic) return basic;
    const ticket = this.cookies.ticketOf(req);
    if (!ticket) return ANONYMOUS;
    if (ticket.name === admin.name) return this.#byCookie(res, ticket, admin);
    return findAccount(this.#service, ticket.name).then((account) => this.#byCookie(res, ticket, account));
  }

  /** A user whom `identify` gave, with the roles of now. Fails if their credentials would no longer be accepted. */
  async refresh(user: User): Promise<User> {
    if (user.name === null || isServerAdmin(user)) return user;
    const account = await findAccount(this.#service, user.name);
    if (!account || account.stamp !== this.#stamps.get(user)) throw accountLost();
    return this.#userOf(account);
  }

  hasMetricsToken({ headers }: IncomingMessage): boolean {
    return presents(headers.authorization, "bearer", metricsToken(this.#secret));
  }

  /** Checks a password, and gives the response a cookie. An open server takes any. */
  async signIn({ req, res }: Call, name: string, password: string): Promise<User> {
    refuseForeignWrite(req, this.origins);
    const account = this.#admin ? await this.#verify(req, name, password, false) : { ...LOCAL_ADMIN, name, stamp: "" };
    this.cookies.issue(res, account);
    return this.#userOf(account);
  }

  /** Calls `onLost` once, never from within this call, if the caller loses the route. Returns how to stop watching. */
  watch(call: Call, onLost: (refusal: ApiError) => void): () => void {
    const { user, audience } = call;
    if (isServerAdmin(user)) return () => {};
    this.#watches ??= new Watches(this.#service, this.#env);
    return this.#watches.add({ database: pathPart(call, "db"), audience, user, stamp: this.#stamps.get(user), onLost });
  }

  /** Resolves once the live feeds that a write to these documents of `_users` has disallowed are ended. */
  async usersChanged(ids: readonly string[]): Promise<void> {
    await this.#watches?.checkUsers(ids);
  }

  #byBasic(req: IncomingMessage, header: string): User | Promise<User> | undefined {
    const last = this.#proven.get(req.socket);
    const proven = last?.header === header;
    if (proven && isServerAdmin(last.user)) return last.user;
    if (!proven) this.#proven.delete(req.socket);
    const [, encoded] = /^basic +(\S+)$/i.exec(header) ?? [];
    if (!encoded) return undefined;
    const [, name = "", password = ""] = /^([^:]*):(.*)$/s.exec(Buffer.from(encoded, "base64").toString()) ?? [];
    const remember = (account: Account): User => {
      const user = this.#userOf(account);
      this.#proven.set(req.socket, { header, user });
      return user;
    };
    const account = this.#verify(req, name, password, proven);
    return account instanceof Promise ? account.then(remember) : remember(account);
  }

  #byCookie(res: ServerResponse, ticket: Ticket, account: Account | undefined): User {
    if (!account || !this.cookies.accept(res, ticket, account)) return ANONYMOUS;
    refuseForeignWrite(res.req, this.origins);
    return this.#userOf(account);
  }

  /** A password that is `proven` on its connection is no guess, so it is not throttled. */
  #verify(req: IncomingMessage, name: string, password: string, proven: boolean): Account | Promise<Account> {
    const admin = name === this.#admin?.name ? this.#admin : undefined;
    const attempt: Attempt = { name, address: req.socket.remoteAddress ?? "", isAdmin: admin !== undefined };
    const proceed = (): void => {
      if (!proven) this.#throttle.check(attempt);
    };
    const settle = (account: Account | undefined): Account => {
      // Again, or guesses sent together would all be answered.
      proceed();
      if (account) return account;
      this.#proven.delete(req.socket);
      this.#throttle.failed(attempt);
      throw new ApiError("unauthorized", "Name or password is incorrect.");
    };
    if (admin)
      return settle(timingSafeEqual(Buffer.from(digestOf(password)), Buffer.from(admin.stamp)) ? admin : undefined);
    proceed();
    return findAccount(this.#service, name).then(async (account) =>
      settle((await this.passwords.matches(password, account?.hash ?? DECOY, proceed)) ? account : undefined),
    );
  }

  #userOf({ name, roles, stamp }: Account): User {
    const user = { name, roles };
    this.#stamps.set(user, stamp);
    return user;
  }
}

/** Digests have one length, so comparing them gives away neither the password nor how long it is. */
function digestOf(password: string): string {
  return createHash("sha256").update(password).digest("base64");
}
