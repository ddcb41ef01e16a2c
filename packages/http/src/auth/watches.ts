/** Tells live feeds when their readers lose access. */

import type { Feed, FeedOptions, Service } from "@shardfeed/coordinator";
import {
  ApiError,
  type DatabaseRecord,
  type Env,
  sleep,
  USER_ID_PREFIX,
  USERS_DATABASE,
  type User,
} from "@shardfeed/core";
import { PLAIN_FEED } from "../changes/plain-feed.js";
import { accountLost, findAccount, findUsersDatabase } from "./accounts.js";
import { type Audience, refusalFor } from "./rights.js";

export interface Watch {
  readonly database: string;
  readonly audience: Audience;
  /** Follows the account's roles. */
  user: User;
  /** Of the account when it signed in. A stranger has none. */
  readonly stamp: string | undefined;
  onLost(refusal: ApiError): void;
}

const REOPEN_MS = 500;
const FROM_NOW: FeedOptions = { ...PLAIN_FEED, since: "now", live: true };

export class Watches {
  readonly #service: Service;
  readonly #env: Env;
  readonly #all = new Set<Watch>();
  readonly #byName = new Map<string, Set<Watch>>();
  #following = false;
  /** Of `_users`. Open only while some user is watched. */
  #feed: Feed | undefined;

  constructor(service: Service, env: Env) {
    this.#service = service;
    this.#env = env;
    service.databases.onChange((_before, after) => {
      for (const watch of this.#all) if (watch.database === after?.name) this.#judge(watch, after);
    });
  }

  add(watch: Watch): () => void {
    const { name } = watch.user;
    this.#all.add(watch);
    if (name !== null) this.#byName.set(name, (this.#byName.get(name) ?? new Set<Watch>()).add(watch));
    // Either may have changed since the request was admitted.
    void this.#checkDatabase(watch);
    if (name !== null) void (this.#following ? this.#checkAccount(name) : this.#follow());
    return () => this.#remove(watch);
  }

  /** Resolves once the feeds that these documents of `_users` no longer allow have been told. */
  async checkUsers(ids: readonly string[]): Promise<void> {
    const names = new Set(ids.map((id) => id.slice(USER_ID_PREFIX.length)));
    await Promise.all([...names].map((name) => this.#checkAccount(name)));
  }

  #remove(watch: Watch): void {
    const { name } = watch.user;
    if (!this.#all.delete(watch) || name === null) return;
    const named = this.#byName.get(name);
    if (named?.delete(watch) && named.size === 0) this.#byName.delete(name);
    if (this.#byName.size === 0) this.#feed?.close();
  }

  #lose(watch: Watch, cause: unknown): void {
    if (!this.#all.has(watch)) return;
    this.#remove(watch);
    watch.onLost(cause instanceof ApiError ? cause : new ApiError("service_unavailable", "Cannot check access."));
  }

  #judge(watch: Watch, db: DatabaseRecord): void {
    const refusal = refusalFor(watch.user, watch.audience, db);
    if (refusal) this.#lose(watch, refusal);
  }

  async #checkDatabase(watch: Watch): Promise<void> {
    try {
      this.#judge(watch, await this.#service.databases.get(watch.database));
    } catch (error) {
      this.#lose(watch, error);
    }
  }

  /** An account that cannot be read counts as lost. */
  async #checkAccount(name: string): Promise<void> {
    const watches = [...(this.#byName.get(name) ?? [])];
    if (watches.length === 0) return;
    try {
      const account = await findAccount(this.#service, name);
      for (const watch of watches) {
        if (account && account.stamp === watch.stamp) {
          watch.user = { name, roles: account.roles };
          await this.#checkDatabase(watch);
        } else this.#lose(watch, accountLost());
      }
    } catch (error) {
      for (const watch of watches) this.#lose(watch, error);
    }
  }

  /** Learns of changes that are made through other coordinators, and of the deletion of `_users` itself. */
  async #follow(): Promise<void> {
    this.#following = true;
    while (this.#byName.size > 0) {
      try {
        await this.#followOnce();
      } catch (err) {
        this.#env.log.warn({ err }, `could not follow ${USERS_DATABASE}`);
        for (const named of this.#byName.values()) for (const watch of named) this.#lose(watch, err);
        await sleep(this.#env, REOPEN_MS);
      } finally {
        this.#feed?.close();
        this.#feed = undefined;
      }
    }
    this.#following = false;
  }

  async #followOnce(): Promise<void> {
    const db = await findUsersDatabase(this.#service);
    const feed = db && (await this.#service.feeds.open(db, FROM_NOW));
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
