/**
 * Stores the sets of channels that tokens name. Each is a `_local` document of its database, so it goes through
 * failovers, splits and backups as the database does. A set is read only when a reader's channels have changed.
 */
import type { DatabaseRecord, Edit, Env } from "@shardfeed/core";
import { channelSetId, channelSetPrefix, isStringList, LIMITS, parseObject } from "@shardfeed/core";
import { LRUCache } from "lru-cache";
import type { DocumentService, ListOptions } from "../service.js";

export interface ChannelSet {
  readonly id: string;
  readonly owner: string | null;
  readonly names: readonly string[];
}

const ID_PREFIX = "_local/shardfeed-channel-set/";
/** Sorts after every character of a set's id. */
const AFTER_IDS = "~";
const REMEMBERED_MAX = 100_000;
/** How long a coordinator trusts that a set is stored. It then looks again, and renews the set's date if that is due. */
const REMEMBERED_MS = 60_000;
const RENEW_MS = 3_600_000;
/** A user who is over the limit loses this many sets at once, so that few requests have to sort them. */
const DROPPED_AT_ONCE = LIMITS.channelSetsPerUserMax / 10;

const WHOLE = { inclusiveEnd: false, descending: false, skip: 0, conflicts: false, local: true, uncounted: true };

export class ChannelSets {
  /** When each set was last seen to be stored. The cache has no `ttl`, which would use the real clock. */
  readonly #seenAt = new LRUCache<string, number>({ max: REMEMBERED_MAX });

  constructor(
    private readonly documents: DocumentService,
    private readonly env: Env,
  ) {}

  /** Resolves to the set's id once the set is stored. */
  async save(db: DatabaseRecord, owner: string | null, names: readonly string[]): Promise<string> {
    const { env } = this;
    const id = channelSetId(owner, names);
    const seenAt = this.#seenAt.get(db.uuid + id);
    if (seenAt !== undefined && env.now() - seenAt < REMEMBERED_MS) return id;
    const stored = await this.load(db, id);
    if (!stored || Math.abs(env.date() - stored.usedAt) > RENEW_MS) {
      await this.#write(db, [toEdit(ID_PREFIX + id, JSON.stringify({ used_at: env.date(), owner, names }))]);
    }
    if (!stored) await this.#dropUnused(db, owner);
    this.#seenAt.set(db.uuid + id, env.now());
    return id;
  }

  /** Undefined if the set is gone. One that has been changed counts as gone, since its id no longer fits it. */
  async load(db: DatabaseRecord, id: string): Promise<(ChannelSet & { readonly usedAt: number }) | undefined> {
    const [[leaf] = []] = await this.documents.read(db, [ID_PREFIX + id]);
    if (!leaf || leaf.deleted) return undefined;
    const { owner, names, used_at: usedAt } = parseObject(leaf.body, "A set of channels");
    if ((owner !== null && typeof owner !== "string") || !isStringList(names)) return undefined;
    return channelSetId(owner, names) === id ? { id, owner, names, usedAt: Number(usedAt) || 0 } : undefined;
  }

  async #dropUnused(db: DatabaseRecord, owner: string | null): Promise<void> {
    const startKey = ID_PREFIX + channelSetPrefix(owner);
    const all = { ...WHOLE, startKey, endKey: startKey + AFTER_IDS, limit: 2 * LIMITS.channelSetsPerUserMax };
    if ((await this.#list(db, { ...all, includeDocs: false })).length <= LIMITS.channelSetsPerUserMax) return;
    const sets = (await this.#list(db, { ...all, includeDocs: true })).filter((set) => set.owner === owner);
    const kept = sets.length > LIMITS.channelSetsPerUserMax ? LIMITS.channelSetsPerUserMax - DROPPED_AT_ONCE : Infinity;
    const dropped = sets.sort((a, b) => Number(b.usedAt) - Number(a.usedAt)).slice(kept);
    for (const { id } of dropped) this.#seenAt.delete(db.uuid + id.slice(ID_PREFIX.length));
    await this.#write(
      db,
      dropped.map(({ id }) => ({ ...toEdit(id, "{}"), deleted: true })),
    );
  }

  async #list(db: DatabaseRecord, options: ListOptions): Promise<{ id: string; owner: unknown; usedAt: unknown }[]> {
    const found = [];
    for await (const page of (await this.documents.list(db, options)).pages) {
      for (const { id, doc = "{}" } of page) {
        const { owner, used_at: usedAt } = parseObject(doc, "A set of channels");
        found.push({ id, owner, usedAt });
      }
    }
    return found;
  }

  async #write(db: DatabaseRecord, edits: readonly Edit[]): Promise<void> {
    if (edits.length > 0) await this.documents.write(db, edits, { newEdits: true });
  }
}

function toEdit(id: string, body: string): Edit {
  return { id, rev: "", ancestors: [], deleted: false, body, attachments: [] };
}
