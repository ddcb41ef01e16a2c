/**
 * Stores the sets of channels that tokens name. Each is a `_local` document of its database, so it goes through
 * failovers, splits and backups as the database does. A set is read only when a reader's channels have changed.
 */
import type { DatabaseRecord, Edit, Env, Leaf } from "@shardfeed/core";
import {
  ApiError,
  channelSetId,
  channelSetPrefix,
  decodeLeaves,
  isStringList,
  LIMITS,
  parseObject,
} from "@shardfeed/core";
import { LRUCache } from "lru-cache";
import { documentTarget } from "../routing/by-range.js";
import type { Router } from "../routing/router.js";
import type { DocumentService, ListOptions } from "../service.js";

export interface ChannelSet {
  readonly id: string;
  readonly owner: string | null;
  readonly names: readonly string[];
}

type StoredSet = ChannelSet & { readonly usedAt: number };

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
    private readonly router: Pick<Router, "acrossSplits" | "askEveryCopy">,
    private readonly env: Env,
  ) {}

  /** Resolves to the set's id once the set is stored. */
  async save(db: DatabaseRecord, owner: string | null, names: readonly string[]): Promise<string> {
    const { env } = this;
    const id = channelSetId(owner, names);
    const seenAt = this.#seenAt.get(db.uuid + id);
    if (seenAt !== undefined && env.now() - seenAt < REMEMBERED_MS) return id;
    const stored = await this.#read(db, id);
    if (!stored || Math.abs(env.date() - stored.usedAt) > RENEW_MS) {
      await this.#write(db, [toEdit(ID_PREFIX + id, JSON.stringify({ used_at: env.date(), owner, names }))]);
    }
    if (!stored) await this.#dropUnused(db, owner);
    this.#seenAt.set(db.uuid + id, env.now());
    return id;
  }

  /**
   * Undefined if the set is gone, which costs its reader a rollback. So, as in rule 8, every copy must have said that it
   * lacks the set: the one that answers first may be cut off from those that stored it.
   */
  async load(db: DatabaseRecord, id: string): Promise<ChannelSet | undefined> {
    return (await this.#read(db, id)) ?? this.router.acrossSplits(db, (latest) => this.#readEveryCopy(latest, id));
  }

  async #read(db: DatabaseRecord, id: string): Promise<StoredSet | undefined> {
    const [leaves = []] = await this.documents.read(db, [ID_PREFIX + id]);
    return toSet(id, leaves);
  }

  async #readEveryCopy(db: DatabaseRecord, id: string): Promise<ChannelSet | undefined> {
    const answers = await this.router.askEveryCopy(documentTarget(db, ID_PREFIX + id), async (node, to) => {
      const [entry] = (await node.call("read", { ...to, ids: [ID_PREFIX + id] })).entries;
      return entry ? toSet(id, decodeLeaves(entry)) : undefined;
    });
    for (const answer of answers) if (answer.status === "fulfilled" && answer.value) return answer.value;
    if (answers.every(({ status }) => status === "fulfilled")) return undefined;
    throw new ApiError("service_unavailable", "The channels that the token has covered may be on a copy that is away.");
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

/** A set that has been changed counts as gone, since its id no longer fits it. */
function toSet(id: string, [leaf]: readonly Leaf[]): StoredSet | undefined {
  if (!leaf || leaf.deleted) return undefined;
  const { owner, names, used_at: usedAt } = parseObject(leaf.body, "A set of channels");
  if ((owner !== null && typeof owner !== "string") || !isStringList(names)) return undefined;
  return channelSetId(owner, names) === id ? { id, owner, names, usedAt: Number(usedAt) || 0 } : undefined;
}

function toEdit(id: string, body: string): Edit {
  return { id, rev: "", ancestors: [], deleted: false, body, attachments: [] };
}
