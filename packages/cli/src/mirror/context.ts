/** What every part of one `shardfeed mirror` command shares. */
import { USERS_DATABASE } from "@shardfeed/core";
import type { MirrorOptions } from "./options.js";
import { Database } from "./protocol/database.js";
import type { Peer } from "./protocol/peer.js";
import type { Report } from "./report.js";

export interface Context {
  readonly source: Peer;
  readonly target: Peer;
  /** The two databases that the URLs name. Unset with `--all`. */
  readonly named: Pair | undefined;
  readonly options: MirrorOptions;
  readonly report: Report;
  readonly signal: AbortSignal;
}

export interface Pair {
  readonly source: Database;
  readonly target: Database;
}

export function pairNamed({ source, target }: Context, name: string): Pair {
  return { source: new Database(source, name), target: new Database(target, name) };
}

/** A server's other system databases describe that server. A copied `_replicator` would even start its jobs twice. */
export function isMirrored(name: string): boolean {
  return name === USERS_DATABASE || !name.startsWith("_");
}

export async function listPairs(context: Context): Promise<Pair[]> {
  if (context.named) return [context.named];
  const names = await context.source.json<string[]>("GET", "/_all_dbs");
  if (!Array.isArray(names)) throw context.source.brokenAnswer();
  return names.filter(isMirrored).map((name) => pairNamed(context, name));
}
