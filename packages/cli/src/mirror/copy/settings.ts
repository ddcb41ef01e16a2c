/** Creates the target database, and gives it the source's `_security` and `_revs_limit`. */
import { isDeepStrictEqual } from "node:util";
import {
  DEFAULT_Q,
  DEFAULT_SECURITY,
  messageOf,
  parseSecurity,
  portableSecurity,
  readOnlySecurity,
  USERS_DATABASE,
  withoutPublicAccess,
} from "@shardfeed/core";
import { HttpError, hasStatus } from "../../client/client.js";
import type { Context, Pair } from "../context.js";
import type { Database, DatabaseInfo } from "../protocol/database.js";
import { digestOf } from "./checkpoint.js";

const REVS_LIMIT_DEFAULT = 1000;

export const CLOSED_NOTE =
  "The source's _security lets anyone in, but its server does not. The target stays closed until you name its members.";
export const OWN_SECURITY_NOTE = "The target has a _security object of its own, which stays.";

export async function ensureTarget(target: Database, source: DatabaseInfo): Promise<void> {
  if (await target.info()) return;
  const q = source.cluster?.q ?? DEFAULT_Q;
  // A source with few shards is often one of thousands of small databases, which are cheaper with few ranges too.
  const query: Record<string, string> = target.peer.settings.isShardfeed
    ? { q: String(Math.min(q, DEFAULT_Q)) }
    : { ...(source.props?.partitioned && { partitioned: "true" }) };
  await target.peer
    .json("PUT", target.path, { query })
    .catch((error) => hasStatus(error, 412) || Promise.reject(error));
}

export function readSecurity(db: Database): Promise<string> {
  const { peer } = db;
  return peer.retry(async () => (await peer.read(await peer.open("GET", `${db.path}/_security`))).text.trim());
}

export function readRevsLimit(db: Database): Promise<number> {
  return db.peer.json<number>("GET", `${db.path}/_revs_limit`);
}

/**
 * The object that the target should have. An object without members means "public" to CouchDB, but not to Cloudant nor
 * to a server that makes every client sign in. So the target is public only if the source does answer a stranger.
 */
export async function securityForTarget(
  { options }: Pick<Context, "options">,
  { source, target }: Pair,
  sourceSecurity: string,
): Promise<{ readonly text: string; readonly wasClosed: boolean }> {
  const { members, viewers } = parseSecurity(sourceSecurity);
  const isUsers = source.name === USERS_DATABASE && target.name === USERS_DATABASE;
  const wasClosed = !isUsers && (members.isPublic || viewers.isPublic) && !(await source.peer.isPublic(source.path));
  let text = wasClosed ? withoutPublicAccess(sourceSecurity) : sourceSecurity;
  if (options.readOnly && !isUsers) text = readOnlySecurity(text);
  const isUnderstood = target.peer.settings.features.includes("mirror");
  return { text: isUnderstood ? text : portableSecurity(text), wasClosed };
}

export function isSameJson(one: string, other: string): boolean {
  return isDeepStrictEqual(JSON.parse(one), JSON.parse(other));
}

/** Whether the mirror may replace the target's `_security`, which it leaves alone if someone has set it on purpose. */
export function mayReplaceSecurity({ options }: Context, present: string, lastCopied: string | undefined): boolean {
  if (options.all || options.readOnly) return true;
  return isSameJson(present, DEFAULT_SECURITY) || isSameJson(present, "{}") || securityDigest(present) === lastCopied;
}

function securityDigest(text: string): string {
  return digestOf(JSON.stringify(JSON.parse(text)));
}

export class SettingsCopier {
  /** Why a setting is not on the target, by the setting's name. */
  readonly problems = new Map<string, string>();
  /** The source's values that have been dealt with. The target is asked only when one of them changes. */
  readonly #copied = new Map<string, string | number>();

  constructor(
    private readonly context: Context,
    private readonly pair: Pair,
  ) {}

  /** `memory.security` is the digest of the last object that was copied, and is kept up to date. */
  async copy(memory: { security: string | undefined }): Promise<void> {
    await Promise.all([
      this.#copyOne("_security", readSecurity, (text) => this.#writeSecurity(text, memory)),
      this.#copyOne("_revs_limit", readRevsLimit, (limit) => this.#writeRevsLimit(limit)),
    ]);
  }

  async #copyOne<T extends string | number>(
    name: string,
    read: (db: Database) => Promise<T>,
    write: (value: T) => Promise<void>,
  ): Promise<void> {
    const { options, report } = this.context;
    try {
      const value = await read(this.pair.source);
      if (this.#copied.get(name) !== value) await write(value);
      this.#copied.set(name, value);
      this.problems.delete(name);
    } catch (error) {
      if (!(error instanceof HttpError)) throw error;
      const reason = `${name} was not copied: ${messageOf(error)}`;
      if (this.problems.get(name) === reason || this.#copied.get(name) === reason) return;
      // An account that may only read documents is enough for one database, whose settings were not asked for.
      const isRequired = options.all || (options.readOnly && name === "_security");
      if (isRequired) this.problems.set(name, reason);
      else this.#copied.set(name, reason);
      report.find({ db: this.pair.source.name, ...(isRequired && { error: error.code || "error" }), reason });
    }
  }

  async #writeSecurity(sourceSecurity: string, memory: { security: string | undefined }): Promise<void> {
    const { source, target } = this.pair;
    const note = (reason: string): void => this.context.report.find({ db: source.name, reason });
    const { text, wasClosed } = await securityForTarget(this.context, this.pair, sourceSecurity);
    const present = await readSecurity(target);
    if (!isSameJson(present, text)) {
      if (!mayReplaceSecurity(this.context, present, memory.security)) return note(OWN_SECURITY_NOTE);
      await target.peer.json("PUT", `${target.path}/_security`, { body: text });
      if (wasClosed) note(CLOSED_NOTE);
    }
    memory.security = securityDigest(text);
  }

  async #writeRevsLimit(limit: number): Promise<void> {
    const { target } = this.pair;
    const present = await readRevsLimit(target);
    const isOwn = !this.context.options.all && ![REVS_LIMIT_DEFAULT, this.#copied.get("_revs_limit")].includes(present);
    if (present !== limit && !isOwn) await target.peer.json("PUT", `${target.path}/_revs_limit`, { body: `${limit}` });
  }
}
