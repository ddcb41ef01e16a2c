/**
 * Finds out who sent a request, from Basic credentials, a bearer token or a session cookie: an admin of the server, a
 * user of `_users`, a token's subject, or an anonymous user. A server with no admin listens only on loopback, and
 * treats every request as an admin's.
 */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Service } from "@shardfeed/coordinator";
import type { Admin, Env, Secrets, User } from "@shardfeed/core";
import { ANONYMOUS, ApiError, isServerAdmin, OperatorError, SERVER_ADMIN_ROLE } from "@shardfeed/core";
import { presentsMetricsToken } from "@shardfeed/wire";
import { type Account, accountRevoked, findAccount } from "./accounts.js";
import { Admins, isAdminPassword } from "./admins.js";
import { Cookies, type Session } from "./cookies.js";
import { type Grant, GrantWatcher } from "./grants.js";
import { type Bearer, type JwtOptions, JwtVerifier } from "./jwt/verifier.js";
import { isLoopback, loopbackGuard, refuseForeignWrite } from "./origins.js";
import { DUMMY_HASH, Passwords } from "./passwords.js";
import { type Subnet, TrustedProxies } from "./proxies.js";
import type { Reloadable } from "./reloadable.js";
import { type LiveReader, RevocationWatcher } from "./revocation.js";
import { type Attempt, Throttle } from "./throttle.js";

/** The keys of cookies and the metrics token are derived from the secrets. */
export interface AuthOptions extends Secrets {
  readonly service: Service;
  readonly env: Env;
  readonly host: string;
  readonly admin: Admin | undefined;
  readonly adminList?: Reloadable<readonly Admin[]> | undefined;
  readonly jwt?: JwtOptions | undefined;
  readonly trustedProxies?: readonly Subnet[];
  readonly corsOrigins?: readonly string[];
}

/** These are the names of CouchDB's handlers, in which `default` stands for a password. */
export type SignInMethod = "default" | "cookie" | "jwt";

interface Proven {
  readonly header: string;
  /** A proxy sends many clients' requests on one connection, and one client's success must not spare another's guess. */
  readonly address: string;
  readonly user: User;
}

const LOCAL_ADMIN: User = { name: null, roles: [SERVER_ADMIN_ROLE] };
const BASIC = /^basic +(\S+)$/i;
const BEARER = /^bearer +(.+)$/i;

export class Authenticator {
  readonly corsOrigins: readonly string[];
  readonly cookies: Cookies;
  readonly proxies: TrustedProxies;
  /** It is undefined on a server with no admin. A list that changes never turns access control on or off. */
  readonly #admins: Admins | undefined;
  readonly #jwt: JwtVerifier | undefined;
  readonly #checkHost = loopbackGuard();
  /**
   * The `Authorization` header that last succeeded on each connection. Comparing with it does not take constant time,
   * which is safe because one wrong guess erases it.
   */
  readonly #proven = new WeakMap<Socket, Proven>();
  /** Each user's `Account.stamp`. It is secret, so it is kept out of `User`, which clients and scripts can see. */
  readonly #stamps = new WeakMap<User, string>();
  /** Admins and the bearers of tokens have a grant in place of a stamp. */
  readonly #grants = new WeakMap<User, Grant>();
  readonly #grantWatcher: GrantWatcher;
  readonly #throttle: Throttle;
  #passwords: Passwords | undefined;
  #revocations: RevocationWatcher | undefined;

  constructor(
    private readonly options: AuthOptions,
    private readonly signedIn?: (req: IncomingMessage, user: User, method: SignInMethod) => void,
  ) {
    const { env, host, admin, adminList, jwt, corsOrigins = [], trustedProxies = [] } = options;
    if (!admin && !adminList && !isLoopback(host)) {
      throw new OperatorError(
        `Refusing to listen on ${host} with no admin: set SHARDFEED_ADMIN=user:password, or listen on 127.0.0.1.`,
      );
    }
    this.corsOrigins = corsOrigins;
    this.cookies = new Cookies(env, options, corsOrigins.length > 0);
    this.proxies = new TrustedProxies(trustedProxies);
    this.#throttle = new Throttle(env);
    this.#grantWatcher = new GrantWatcher(env);
    const checkGrants = (): void => this.#grantWatcher.checkAll();
    this.#admins = (admin || adminList) && new Admins(admin, adminList, checkGrants);
    this.#jwt = jwt && new JwtVerifier(jwt, env, checkGrants);
  }

  close(): void {
    this.#jwt?.close();
  }

  get methods(): SignInMethod[] {
    return this.#jwt ? ["jwt", "cookie", "default"] : ["cookie", "default"];
  }

  /** How a request signed in, given that it did. */
  methodOf({ headers: { authorization = "" } }: IncomingMessage): SignInMethod {
    if (this.#jwt && BEARER.test(authorization)) return "jwt";
    return BASIC.test(authorization) ? "default" : "cookie";
  }

  get passwords(): Passwords {
    this.#passwords ??= new Passwords(this.options.env);
    return this.#passwords;
  }

  /** The user for a route that anyone may use, where credentials are not worth checking. */
  ignoreCredentials(req: IncomingMessage): User {
    if (this.#admins) return ANONYMOUS;
    this.#checkHost(req);
    return LOCAL_ADMIN;
  }

  /**
   * Asynchronous only for users of `_users` and for a token's first use. A wrong password or a bad token throws, while
   * a bad cookie is treated as no cookie.
   */
  authenticate(req: IncomingMessage, res: ServerResponse): User | Promise<User> {
    const { signedIn } = this;
    const user = this.#identify(req, res);
    if (!signedIn) return user;
    const report = (known: User): User => {
      if (known.name !== null) signedIn(req, known, this.methodOf(req));
      return known;
    };
    return user instanceof Promise ? user.then(report) : report(user);
  }

  /** Reads an authenticated user's current roles. Throws if the credentials that they gave are no longer valid. */
  async refresh(user: User): Promise<User> {
    const grant = this.#grants.get(user);
    const refusal = grant?.refusal();
    if (refusal) throw refusal;
    if (grant || user.name === null) return user;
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
    const account = this.#admins ? await this.#verify(req, name, password, false) : { ...LOCAL_ADMIN, name, stamp: "" };
    this.cookies.issue(res, account);
    const user = this.#toUser(account);
    this.signedIn?.(req, user, "default");
    return user;
  }

  /** Watches for a live feed's reader to lose access. Returns a function that stops watching. */
  watch(reader: Omit<LiveReader, "stamp">): () => void {
    const grant = this.#grants.get(reader.user);
    const stopForGrant = grant && this.#grantWatcher.add(grant, reader.onRevoked);
    if (isServerAdmin(reader.user)) return stopForGrant ?? (() => {});
    this.#revocations ??= new RevocationWatcher(this.options.service, this.options.env);
    const stopForAccess = this.#revocations.add({ stamp: this.#stamps.get(reader.user), ...reader });
    if (!stopForGrant) return stopForAccess;
    return () => {
      stopForGrant();
      stopForAccess();
    };
  }

  /** Call after writing to `_users`. Resolves once the live feeds of users who thereby lost access have been ended. */
  async usersChanged(ids: readonly string[]): Promise<void> {
    await this.#revocations?.checkUsers(ids);
  }

  #identify(req: IncomingMessage, res: ServerResponse): User | Promise<User> {
    if (!this.#admins) return this.ignoreCredentials(req);
    const header = req.headers.authorization;
    const byHeader = header && (this.#byToken(header) ?? this.#byBasic(req, header));
    if (byHeader) return byHeader;
    const session = this.cookies.parse(req);
    if (!session) return ANONYMOUS;
    const admin = this.#admins.find(session.name);
    if (admin) return this.#byCookie(res, session, admin);
    return findAccount(this.options.service, session.name).then((account) => this.#byCookie(res, session, account));
  }

  /** A server that has no keys ignores a bearer token, which may be meant for a gateway in front of it. */
  #byToken(header: string): User | Promise<User> | undefined {
    const token = this.#jwt && BEARER.exec(header)?.[1];
    if (!token) return undefined;
    const admit = (bearer: Bearer): User => {
      this.#grants.set(bearer.user, bearer);
      return bearer.user;
    };
    const bearer = this.#jwt.verify(token);
    return bearer instanceof Promise ? bearer.then(admit) : admit(bearer);
  }

  #byBasic(req: IncomingMessage, header: string): User | Promise<User> | undefined {
    const last = this.#proven.get(req.socket);
    const address = this.proxies.clientAddress(req);
    const proven = last?.header === header && last.address === address;
    const grant = proven && this.#grants.get(last.user);
    if (grant && !grant.refusal()) return last.user;
    if (!proven) this.#proven.delete(req.socket);
    const [, encoded] = BASIC.exec(header) ?? [];
    if (!encoded) return undefined;
    const [, name = "", password = ""] = /^([^:]*):(.*)$/s.exec(Buffer.from(encoded, "base64").toString()) ?? [];
    const remember = (account: Account): User => {
      const user = this.#toUser(account);
      this.#proven.set(req.socket, { header, address, user });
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
    const admin = this.#admins?.find(name);
    const attempt: Attempt = { name, address: this.proxies.clientAddress(req), isAdmin: admin !== undefined };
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
    if (admin) return acceptOrFail(isAdminPassword(admin, password) ? admin : undefined);
    checkThrottle();
    return findAccount(this.options.service, name).then(async (account) => {
      const matches = await this.passwords.matches(password, account?.hash ?? DUMMY_HASH, checkThrottle);
      return acceptOrFail(matches ? account : undefined);
    });
  }

  #toUser({ name, roles, stamp }: Account): User {
    const user = { name, roles };
    if (isServerAdmin(user)) {
      this.#grants.set(user, {
        refusal: () => (this.#admins?.find(name)?.stamp === stamp ? undefined : adminRevoked()),
      });
    } else this.#stamps.set(user, stamp);
    return user;
  }
}

function adminRevoked(): ApiError {
  return new ApiError("unauthorized", "The admin was removed, or has a new password.");
}
