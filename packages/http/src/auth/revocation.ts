/** Ends a live feed when its reader loses access, through a change to `_security` or to their own user document. */
import type { Feed, FeedOptions, Service } from "@shardfeed/coordinator";
import { PLAIN_FEED } from "@shardfeed/coordinator";
import type { DatabaseRecord, Env, User } from "@shardfeed/core";
import { ApiError, sleep, USER_ID_PREFIX, USERS_DATABASE } from "@shardfeed/core";
import { accountRevoked, findAccount, findUsersDatabase } from "./accounts.js";
import { type Audience, permissionError } from "./permissions.js";

export interface LiveReader {
  readonly database: string;
  readonly audience: Audience;
  /** Replaced whenever the account is read again, so that its roles are current. */
  user: User;
  /** The account's stamp when the user signed in. An anonymous user has none, nor has a token's bearer. */
  readonly stamp: string | undefined;
  /** Called at most once, and never from within `add`. */
  onRevoked(refusal: ApiError): void;
  /** Called when the reader still has access, but perhaps with other roles or another `_security` object. */
  onChecked(user: User, db: DatabaseRecord): void;
}

const REOPEN_MS = 500;
const FROM_NOW: FeedOptions = { ...PLAIN_FEED, since: "now", live: true };

/** A token's bearer has a name, but does not depend on any document of `_users`. */
function accountNameOf({ user, stamp }: LiveReader): string | null {
  return stamp === undefined ? null : user.name;
}

export class RevocationWatcher {
  readonly #all = new Set<LiveReader>();
  readonly #byName = new Map<string, Set<LiveReader>>();
  /** For each reader, the number of the read of its account that gave it its roles. */
  readonly #rolesFrom = new WeakMap<LiveReader, number>();
  #accountReads = 0;
  #following = false;
  /** The feed of `_users`, which is open only while some signed-in user is being watched. */
  #feed: Feed | undefined;

  constructor(
    private readonly service: Service,
    private readonly env: Env,
  ) {
    service.databases.onChange((_before, after) => {
      for (const reader of this.#all) if (reader.database === after?.name) this.#checkPermission(reader, after);
    });
  }

  add(reader: LiveReader): () => void {
    const name = accountNameOf(reader);
    this.#all.add(reader);
    if (name !== null) this.#byName.set(name, (this.#byName.get(name) ?? new Set<LiveReader>()).add(reader));
    // The database or the account may have changed since the request was authorized.
    void this.#checkDatabase(reader);
    if (name !== null) void (this.#following ? this.#checkAccount(name) : this.#follow());
    return () => this.#remove(reader);
  }

  /** Checks the users with these document ids again. Resolves once the readers who lost access have been told. */
  async checkUsers(ids: readonly string[]): Promise<void> {
    const names = new Set(ids.map((id) => id.slice(USER_ID_PREFIX.length)));
    await Promise.all([...names].map((name) => this.#checkAccount(name)));
  }

  #remove(reader: LiveReader): void {
    const name = accountNameOf(reader);
    if (!this.#all.delete(reader) || name === null) return;
    const named = this.#byName.get(name);
    if (named?.delete(reader) && named.size === 0) this.#byName.delete(name);
    if (this.#byName.size === 0) this.#feed?.close();
  }

  #revoke(reader: LiveReader, cause: unknown): void {
    if (!this.#all.has(reader)) return;
    this.#remove(reader);
    reader.onRevoked(cause instanceof ApiError ? cause : new ApiError("service_unavailable", "Cannot check access."));
  }

  #checkPermission(reader: LiveReader, db: DatabaseRecord): void {
    const refusal = permissionError(reader.user, reader.audience, db);
    if (refusal) this.#revoke(reader, refusal);
    else if (this.#all.has(reader)) reader.onChecked(reader.user, db);
  }

  async #checkDatabase(reader: LiveReader): Promise<void> {
    try {
      this.#checkPermission(reader, await this.service.databases.get(reader.database));
    } catch (error) {
      this.#revoke(reader, error);
    }
  }

  /** If the account cannot be read, its readers lose access. */
  async #checkAccount(name: string): Promise<void> {
    const readers = [...(this.#byName.get(name) ?? [])];
    if (readers.length === 0) return;
    const read = ++this.#accountReads;
    try {
      const account = await findAccount(this.service, name);
      for (const reader of readers) {
        // An earlier read that ends later must not give back a role that has been taken away.
        if (read < (this.#rolesFrom.get(reader) ?? 0)) continue;
        this.#rolesFrom.set(reader, read);
        if (account && account.stamp === reader.stamp) {
          reader.user = { name, roles: account.roles };
          await this.#checkDatabase(reader);
        } else this.#revoke(reader, accountRevoked());
      }
    } catch (error) {
      for (const reader of readers) this.#revoke(reader, error);
    }
  }

  /** Follows `_users`, to learn of changes made through other coordinators, and of the deletion of `_users` itself. */
  async #follow(): Promise<void> {
    this.#following = true;
    while (this.#byName.size > 0) {
      try {
        await this.#followOnce();
      } catch (err) {
        this.env.log.warn({ err }, `could not follow ${USERS_DATABASE}`);
        for (const named of this.#byName.values()) for (const reader of named) this.#revoke(reader, err);
        await sleep(this.env, REOPEN_MS);
      } finally {
        this.#feed?.close();
        this.#feed = undefined;
      }
    }
    this.#following = false;
  }

  async #followOnce(): Promise<void> {
    const db = await findUsersDatabase(this.service);
    const feed = db && (await this.service.feeds.open(db, FROM_NOW));
    this.#feed = feed;
    await Promise.all([...this.#byName.keys()].map((name) => this.#checkAccount(name)));
    while (feed && !feed.ended && this.#byName.size > 0) {
      const ids: string[] = [];
      const more = await feed.read((_seq, row) => ids.push((JSON.parse(row) as { id: string }).id));
      await this.checkUsers(ids);
      if (!more) await feed.wait();
    }
  }
}
