/** `shardfeed status`: shows the nodes and each database's ranges, and tells their health by its exit status. */
import type { MirrorStatus } from "@shardfeed/core";
import { type Client, databasePath, hasStatus } from "../client/client.js";
import { type ClientOptions, createClient } from "../client/options.js";
import { printStatus, type Status } from "../nodes/status.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { print, printJson, printTable } from "../terminal/output.js";

const DATABASES_SHOWN_MAX = 1000;
const MIRRORS_SILENCE_MS_MAX = 3000;

interface Copy {
  readonly live: boolean;
  readonly low: number | null;
  readonly high: number | null;
  readonly current?: boolean;
  readonly moving?: string;
  readonly stalled?: boolean;
}

interface Range<C> {
  readonly owner: string | null;
  readonly durable: number;
  readonly copies: Readonly<Record<string, C>>;
}

export interface RangeStatus extends Range<Copy & { readonly lag: number | null }> {
  readonly db: string;
  readonly range: string;
}

export async function status(db: string | undefined, options: ClientOptions): Promise<void> {
  const client = createClient(options);
  // The members of a database may see its ranges, but not the cluster.
  const cluster = await client
    .json<Status>("GET", "/_cluster")
    .catch((error) => (db !== undefined && hasStatus(error, 401, 403) ? undefined : Promise.reject(error)));
  const query = { limit: String(DATABASES_SHOWN_MAX + 1) };
  const names = db === undefined ? await client.json<string[]>("GET", "/_all_dbs", { query }) : [db];
  const truncated = names.length > DATABASES_SHOWN_MAX;
  const ranges: RangeStatus[] = [];
  for (const name of names.slice(0, DATABASES_SHOWN_MAX)) {
    // A database that was listed may have been deleted since.
    const skipDeleted = (error: unknown) => (db === undefined && hasStatus(error, 404) ? [] : Promise.reject(error));
    ranges.push(...(await fetchRanges(client, name).catch(skipDeleted)));
  }

  const mirrors = cluster ? await fetchMirrors(client, db) : [];

  if (options.json) printJson({ ...cluster, ranges, truncated, mirrors });
  else {
    if (cluster) {
      printStatus(cluster);
      print("");
    }
    if (ranges.length === 0) print("There are no databases.");
    else printTable(db === undefined ? tableOfRanges(ranges) : tableOfCopies(ranges));
    if (truncated) print(`These are the first ${DATABASES_SHOWN_MAX} databases. Name another to see it.`);
    if (mirrors.length > 0) {
      print("");
      printTable(tableOfMirrors(mirrors));
    }
  }
  checkHealth(cluster, ranges);
}

/** A copy's lag is how many seqs it is behind the furthest copy of its range. */
export async function fetchRanges(client: Client, db: string): Promise<RangeStatus[]> {
  const { ranges } = await client.json<{ ranges: Record<string, Range<Copy>> }>("GET", `${databasePath(db)}/_ranges`);
  return Object.entries(ranges).map(([range, described]) => {
    const copies = Object.entries(described.copies);
    const furthest = Math.max(...copies.map(([, { high }]) => high ?? 0));
    const lag = ({ high }: Copy): number | null => (high === null ? null : furthest - high);
    const lagging = copies.map(([node, copy]) => [node, { ...copy, lag: lag(copy) }]);
    return { db, range, ...described, copies: Object.fromEntries(lagging) };
  });
}

/** The reports are stored in the cluster. When they cannot be read, the rest of the status matters all the more. */
async function fetchMirrors(client: Client, db: string | undefined): Promise<MirrorStatus[]> {
  const answer = await client
    .json<{ mirrors?: MirrorStatus[] }>("GET", "/_mirrors", { silenceMs: MIRRORS_SILENCE_MS_MAX })
    .catch(() => undefined);
  return answer?.mirrors?.filter(({ database }) => db === undefined || (database ?? db) === db) ?? [];
}

function tableOfMirrors(mirrors: readonly MirrorStatus[]): (string | number)[][] {
  const rows = mirrors.map(({ id, source, database, running, lag_seconds, pending, refused }) => {
    return [id, source, database ?? "*", running ? "running" : "stopped", `${lag_seconds} s`, pending, refused];
  });
  return [["MIRROR", "SOURCE", "DATABASE", "STATE", "LAG", "PENDING", "REFUSED"], ...rows];
}

function tableOfRanges(ranges: readonly RangeStatus[]): (string | number)[][] {
  const rows = ranges.map(({ db, range, owner, durable, copies }) => {
    const owned = owner === null ? undefined : copies[owner];
    const lags = Object.entries(copies).map(([node, { live, lag }]) => `${node}:${live ? lag : "down"}`);
    return [db, range, owner ?? "-", owned?.low ?? "-", owned?.high ?? "-", durable, lags.join(" ")];
  });
  return [["DATABASE", "RANGE", "OWNER", "LOW", "HIGH", "DURABLE", "LAG"], ...rows];
}

function tableOfCopies(ranges: readonly RangeStatus[]): (string | number)[][] {
  const rows = ranges.flatMap(({ range, owner, durable, copies }) =>
    Object.entries(copies).map(([node, { live, current, stalled, moving, low, high, lag }]) => {
      const role = node === owner ? "owner" : (moving ?? "replica");
      const state = !live ? "down" : stalled ? "disk stalled" : current ? "current" : "catching up";
      return [range, node, role, state, low ?? "-", high ?? "-", durable, lag ?? "-"];
    }),
  );
  return [["RANGE", "NODE", "ROLE", "STATE", "LOW", "HIGH", "DURABLE", "LAG"], ...rows];
}

function checkHealth(cluster: Status | undefined, ranges: readonly RangeStatus[]): void {
  const unserved = ranges.find(({ owner }) => owner === null);
  if (unserved) throw new CommandError(EXIT.unavailable, `No copy can serve ${unserved.range} of ${unserved.db}.`);
  const all = [
    ...(cluster?.nodes ?? []).map((node) => [node.name, node] as const),
    ...ranges.flatMap(({ copies }) => Object.entries(copies)),
  ];
  const listNodes = (
    label: string,
    isAffected: (node: Pick<Copy, "live" | "stalled">) => boolean | undefined,
  ): string => {
    const names = new Set(all.flatMap(([name, node]) => (isAffected(node) ? [name] : [])));
    return names.size > 0 ? `${label}: ${[...names].join(", ")}. ` : "";
  };
  const problems = listNodes("Down", ({ live }) => !live) + listNodes("Stalled disk", ({ stalled }) => stalled);
  if (problems) throw new CommandError(EXIT.problemsFound, `${problems}Every range shown is served.`);
}
