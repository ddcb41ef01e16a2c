/**
 * Finds out who sent a request, from Basic credentials or a session cookie: the server's admin, a user of `_users`, or
 * an anonymous user. A server with no admin listens only on loopback, and treats every request as the admin's.
 */
import { createHash, timingSafeEqual } from "node:crypto";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Service } from "@shardfeed/coordinator";
import type { Env, Secrets, User } from "@shardfeed/core";
import { ANONYMOUS, ApiError, isServerAdmin, OperatorError, SERVER_ADMIN_ROLE } from "@shardfeed/core";
import { presentsMetricsToken } from "@shardfeed/wire";
import { type Account, accountRevoked, findAccount } from "./accounts.js";
import { Cookies, type Session } from "./cookies.js";
import { isLoopback, loopbackGuard, refuseForeignWrite } from "./origins.js";
import { DUMMY_HASH, Passwords } from "./passwords.js";
import { type LiveReader, RevocationWatcher } from "./revocation.js";
import { type Attempt, Throttle } from "./throttle.js";

/** The keys of cookies and the metrics token are derived from the secrets. */
export interface AuthOptions extends Secrets {
  readonly service: Service;
  readonly env: Env;
  readonly host: string;
  readonly admin: { readonly name: string; readonly password: string } | undefined;
  readonly corsOrigins?: readonly string[];
}

const LOCAL_ADMIN: User = { name: null, roles: [SERVER_ADMIN_ROLE] };

export class Authenticator {
  readonly corsOrigins: readonly string[];
  readonly cookies: Cookies;
  readonly #admin: Account | undefined;
  readonly #checkHost = loopbackGuard();
  /**
   * The `Authorization` header that last succeeded on each connection. Comparing with it does not take constant time,
   * which is safe because one wrong guess erases it.
   */
  readonly #proven = new WeakMap<Socket, { readonly header: string; readonly user: User }>();
  /** Each user's `Account.stamp`. It is secret, so it is kept out of `User`, which clients and scripts can see. */
  readonly #stamps = new WeakMap<User, string>();
  readonly #throttle: Throttle;
  #passwords: Passwords | undefined;
  #revocations: RevocationWatcher | undefined;

  constructor(private readonly options: AuthOptions) {
    const { env, host, admin, corsOrigins = [] } = options;
    if (!admin && !isLoopback(host)) {
      throw new OperatorError(
        `Refusing to listen on ${host} with no admin: set SHARDFEED_ADMIN=user:password, or listen on 127.0.0.1.`,
      );
    }
    this.corsOrigins = corsOrigins;
    this.cookies = new Cookies(env, options, corsOrigins.length > 0);
    this.#admin = admin && { name: admin.name, roles: [SERVER_ADMIN_ROLE], stamp: sha256(admin.password) };
    this.#throttle = new Throttle(env);
  }

  get passwords(): Passwords {
    this.#passwords ??= new Passwords(this.options.env);
    return this.#passwords;
  }

  /** The user for a route that anyone may use, where credentials are not worth checking. */
  ignoreCredentials(req: IncomingMessage): User {
    if (this.#admin) return ANONYMOUS;
    this.#checkHost(req);
    return LOCAL_ADMIN;
  }

  /** Asynchronous only for users of `_users`. A wrong password throws, while a bad cookie is treated as no cookie. */
  authenticate(req: IncomingMessage, res: ServerResponse): User | Promise<User> {
    const admin = this.#admin;
    if (!admin) return this.ignoreCredentials(req);
    const header = req.headers.authorization;
    const basic = header && this.#byBasic(req, header);
    if (basic) return basic;
    const session = this.cookies.parse(req);
    if (!session) return ANONYMOUS;
    if (session.name === admin.name) return this.#byCookie(res, session, admin);
    return findAccount(this.options.service, session.name).then((account) => this.#byCookie(res, session, account));
  }

  /** Reads an authenticated user's current roles. Throws if the user has been deleted or has a new password. */
  async refresh(user: User): Promise<User> {
    if (user.name === null || isServerAdmin(user)) return user;
    const account = await findAccount(this.options.service, user.name);
    if (!account || account.stamp !== this.#stamps.get(user)) throw accountRevoked();
    return this.#toUser(account);
  }

  hasMetricsToken({ headers }: IncomingMessage): boolean {
    return presentsMetricsToken(headers.authorization, this.options);
  }

  /** Checks a password, and sets a session cookie on the response. A server with no admin accepts any password. */
  async signIn(req: IncomingMessage, res: ServerResponse, name: string, password: string): Promise<User> {
    refuseForeignWrite(req, this.corsOrigins);
    const account = this.#admin ? await this.#verify(req, name, password, false) : { ...LOCAL_ADMIN, name, stamp: "" };
    this.cookies.issue(res, account);
    return this.#toUser(account);
  }

  /** Watches for a live feed's reader to lose access. Returns a function that stops watching. */
  watch(reader: Omit<LiveReader, "stamp">): () => void {
    if (isServerAdmin(reader.user)) return () => {};
    this.#revocations ??= new RevocationWatcher(this.options.service, this.options.env);
    return this.#revocations.add({ stamp: this.#stamps.get(reader.user), ...reader });
  }

  /** Call after writing to `_users`. Resolves once the live feeds of users who thereby lost access have been ended. */
  async usersChanged(ids: readonly string[]): Promise<void> {
    await this.#revocations?.checkUsers(ids);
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
      const user = this.#toUser(account);
      this.#proven.set(req.socket, { header, user });
      return user;
    };
    const account = this.#verify(req, name, password, proven);
    return account instanceof Promise ? account.then(remember) : remember(account);
  }

  #byCookie(res: ServerResponse, session: Session, account: Account | undefined): User {
    if (!account || !this.cookies.accept(res, session, account)) return ANONYMOUS;
    refuseForeignWrite(res.req, this.corsOrigins);
    return this.#toUser(account);
  }

  /** A password that is already `proven` on its connection is not a guess, so it is not throttled. */
  #verify(req: IncomingMessage, name: string, password: string, proven: boolean): Account | Promise<Account> {
    const admin = name === this.#admin?.name ? this.#admin : undefined;
    const attempt: Attempt = { name, address: req.socket.remoteAddress ?? "", isAdmin: admin !== undefined };
    const checkThrottle = (): void => {
      if (!proven) this.#throttle.check(attempt);
    };
    const acceptOrFail = (account: Account | undefined): Account => {
      // The throttle is checked again here, or guesses that were sent together would all be answered.
      checkThrottle();
      if (account) return account;
      this.#proven.delete(req.socket);
      this.#throttle.failed(attempt);
      throw new ApiError("unauthorized", "Name or password is incorrect.");
    };
    if (admin) {
      const matches = timingSafeEqual(Buffer.from(sha256(password)), Buffer.from(admin.stamp));
      return acceptOrFail(matches ? admin : undefined);
    }
    checkThrottle();
    return findAccount(this.options.service, name).then(async (account) => {
      const matches = await this.passwords.matches(password, account?.hash ?? DUMMY_HASH, checkThrottle);
      return acceptOrFail(matches ? account : undefined);
    });
  }

  #toUser({ name, roles, stamp }: Account): User {
    const user = { name, roles };
    this.#stamps.set(user, stamp);
    return user;
  }
}

/** Digests have one length, so comparing them gives away neither the password nor how long it is. */
function sha256(password: string): string {
  return createHash("sha256").update(password).digest("base64");
}
