/** `shardfeed consumers`: shows and manages the consumers of a database. */
import type { ConsumerInfo, ConsumerRange, ConsumerSettings } from "@shardfeed/client";
import { type ClientOptions, readSelector } from "../client/options.js";
import { withDatabase } from "../client/typed-client.js";
import { pluralize, print, printable, printJson, printTable } from "../terminal/output.js";

/** Stands for a figure of a range that cannot be read, which must not look like zero. */
const UNKNOWN = "?";

export interface CreateOptions extends ClientOptions, ConsumerSettings {
  readonly selector?: string;
}

export interface ResetOptions extends ClientOptions {
  readonly since: string;
  readonly acceptGap?: boolean;
}

export function list(db: string, options: ClientOptions): Promise<void> {
  return withDatabase(db, options, async (database) => {
    const consumers = await database.consumers();
    if (options.json) return printJson({ consumers });
    if (consumers.length === 0) return print(`${db} has no consumers.`);
    printTable([["NAME", "PENDING", "LAG", "PARKED", "LEASED", "IDLE", "STATE"], ...consumers.map(consumerRow)]);
  });
}

export function show(db: string, name: string, options: ClientOptions): Promise<void> {
  return withDatabase(db, options, async (database) => {
    const consumer = database.consumer(name);
    const info = await consumer.info();
    const parked = info.parked > 0 ? await consumer.parked() : [];
    if (options.json) return printJson({ ...info, parked_rows: parked });
    print(printable(describeSettings(info)));
    if (info.halted) print(printable(`Halted until it is reset: ${info.halted.reason}`));
    print("");
    printTable([["RANGE", "PENDING", "LAG", "PARKED", "ATTEMPTS", "LEASE"], ...info.ranges.map(rangeRow)]);
    if (parked.length === 0) return;
    print("");
    printTable([["PARKED", "REASON"], ...parked.map(({ id, reason }) => [id, reason])]);
  });
}

export function create(db: string, name: string, options: CreateOptions): Promise<void> {
  return withDatabase(db, options, async (database) => {
    const channels = options.channels?.flatMap((given) => given.split(","));
    await database.consumer(name).create({ ...options, channels, selector: readSelector(options.selector) });
    confirm(options, `${db} has the consumer ${name}.`);
  });
}

export function reset(db: string, name: string, options: ResetOptions): Promise<void> {
  return withDatabase(db, options, async (database) => {
    await database.consumer(name).reset(options.since, options);
    confirm(options, `Reset ${name}.`);
  });
}

export function retry(db: string, name: string, ids: readonly string[], options: ClientOptions): Promise<void> {
  return withDatabase(db, options, async (database) => {
    const retried = await database.consumer(name).retry(ids.length > 0 ? ids : undefined);
    confirm(options, `${pluralize(retried, "document")} will be delivered again.`, { retried });
  });
}

export function remove(db: string, name: string, options: ClientOptions): Promise<void> {
  return withDatabase(db, options, async (database) => {
    await database.consumer(name).delete();
    confirm(options, `Deleted ${name}.`);
  });
}

function confirm({ json }: ClientOptions, text: string, details: object = {}): void {
  if (json) printJson({ ok: true, ...details });
  else print(text);
}

function consumerRow(info: ConsumerInfo): (string | number)[] {
  const { name, pending, lag_seconds, parked, leased, idle_seconds, halted } = info;
  const progress = pending === null ? "unreadable" : pending === 0 ? "caught up" : "behind";
  const state = halted ? `halted: ${halted.error}` : progress;
  return [name, pending ?? UNKNOWN, formatSeconds(lag_seconds), parked, leased, formatSeconds(idle_seconds), state];
}

function rangeRow({ range, pending, lag_seconds, parked, attempts, lease, error }: ConsumerRange): (string | number)[] {
  const leased = lease && `${pluralize(lease.rows, "row")}, ${formatSeconds(lease.expires_in_seconds)} left`;
  return [range, pending ?? UNKNOWN, formatSeconds(lag_seconds), parked, attempts, error ?? leased ?? "-"];
}

function describeSettings(info: ConsumerInfo): string {
  const settings = [
    `lease ${info.lease}s`,
    pluralize(info.max_attempts, "attempt"),
    `hold ${formatSeconds(info.hold)}`,
    info.include_docs && "with documents",
    info.channels && `channels ${info.channels.join(",")}`,
    info.selector && `selector ${JSON.stringify(info.selector)}`,
  ];
  return `${info.name}: ${settings.filter(Boolean).join(", ")}. Idle for ${formatSeconds(info.idle_seconds)}.`;
}

/** Uses the largest unit of which there are at least two. */
function formatSeconds(seconds: number | null): string {
  if (seconds === null) return UNKNOWN;
  const [unit, size] = Object.entries({ d: 86_400, h: 3600, m: 60 }).find(([, each]) => seconds >= 2 * each) ?? [
    "s",
    1,
  ];
  return `${Math.round(seconds / size)}${unit}`;
}
