/** Learns which of a server's databases have changed, with one request however many of them are idle. */
import { hasStatus } from "../../client/client.js";
import { type Context, isMirrored, listPairs } from "../context.js";
import { type DatabaseInfo, readFeed } from "../protocol/database.js";
import { pause } from "./pause.js";

const WAIT_MS = 25_000;
const EVENTS_MAX = 1000;
const POLL_MS_MIN = 3000;
const POLL_MS_MAX = 60_000;
/** Polling rests this many times as long as it worked, so that it never takes much of a large server's time. */
const POLL_REST_FACTOR = 20;
/** CouchDB's limit on the names in one `_dbs_info`. */
const INFOS_MAX = 100;

/** Yields every database's name first, and from then on the names of those that were written or created. */
export async function* changedDatabases(context: Context): AsyncGenerator<string[]> {
  try {
    yield* followUpdates(context);
  } catch (error) {
    if (!hasStatus(error, 400, 401, 403, 404, 405, 501)) throw error;
    const advice = "On CouchDB, create the database _global_changes to make that unnecessary.";
    await listNames(context);
    context.report.warn(`The source offers no _db_updates, so its databases are polled. ${advice}`);
    yield* poll(context);
  }
}

async function listNames(context: Context): Promise<string[]> {
  return (await listPairs(context)).map(({ source }) => source.name);
}

async function* followUpdates(context: Context): AsyncGenerator<string[]> {
  const { source } = context;
  const read = (since: string, waitMs: number) =>
    readFeed<{ db_name: string }>(source, "/_db_updates", { since, limit: String(EVENTS_MAX) }, waitMs);
  for (;;) {
    const { longOutages } = source;
    let since = (await read("now", 0)).lastSeq;
    yield await listNames(context);
    // CouchDB collects its events in memory, so after an outage any database may have changed unannounced.
    while (source.longOutages === longOutages) {
      const { rows, lastSeq } = await read(since, WAIT_MS);
      since = lastSeq;
      yield rows.map(({ db_name }) => db_name).filter(isMirrored);
    }
  }
}

async function* poll(context: Context): AsyncGenerator<string[]> {
  for (let before = new Map<string, string | undefined>(); ; ) {
    const beganMs = performance.now();
    const names = await listNames(context);
    const now = new Map<string, string | undefined>();
    for (let from = 0; from < names.length; from += INFOS_MAX) {
      const body = { keys: names.slice(from, from + INFOS_MAX) };
      const rows = await context.source
        .json<{ key: string; info?: DatabaseInfo }[]>("POST", "/_dbs_info", { body })
        .catch((error) => (hasStatus(error, 400, 404, 405) ? [] : Promise.reject(error)));
      // The rest of a token depends on which copies answered.
      for (const { key, info } of rows) now.set(key, info && String(info.update_seq).split("-")[0]);
    }
    const restMs = Math.min(Math.max((performance.now() - beganMs) * POLL_REST_FACTOR, POLL_MS_MIN), POLL_MS_MAX);
    yield names.filter((name) => now.get(name) === undefined || now.get(name) !== before.get(name));
    before = now;
    await pause(context, restMs);
  }
}
