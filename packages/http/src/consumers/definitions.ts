/** The routes that create, describe, reset and delete consumers, and that deal with their parked rows. */
import type { ConsumerSettings, DatabaseRecord } from "@shardfeed/core";
import {
  ApiError,
  badRequest,
  checkConsumerName,
  compileSelector,
  DEFAULT_CONSUMER,
  LIMITS,
  stringOf,
} from "@shardfeed/core";
import { parseChannels } from "../changes/feed-slice.js";
import { recordCheck } from "../server/authorize.js";
import { readPostedOptions, readText } from "../server/body.js";
import { type Call, databaseOf, pathParam } from "../server/call.js";
import { parseList } from "../server/json.js";
import { Options } from "../server/options.js";
import { NO_STORE, sendJson } from "../server/reply.js";
import { Body } from "./body.js";

const SETTINGS = ["since", "include_docs", "channels", "selector", "lease", "max_attempts", "hold"];

export async function put(call: Call): Promise<void> {
  await databaseOf(call);
  const name = checkConsumerName(pathParam(call, "name"));
  const body = new Body(await readText(call, LIMITS.consumersBytesMax), SETTINGS);
  const [settings, since] = [parseSettings(body), body.since() ?? "zero"];
  await call.server.service.consumers.put(await databaseOf(call), name, settings, since, recordCheck(call));
  sendJson(call.res, 201, { ok: true });
}

function parseSettings(body: Body): ConsumerSettings {
  const selector = body.json("selector");
  if (selector !== undefined && body.json("channels") !== undefined) {
    throw badRequest("A consumer may have `channels` or a `selector`, but not both.");
  }
  if (selector !== undefined) compileSelector(selector);
  return {
    includeDocs: body.flag("include_docs") ?? DEFAULT_CONSUMER.includeDocs,
    channels: parseChannels(Options.ofUrl(""), body.json("channels")),
    selector,
    leaseMs: body.durationMs("lease", LIMITS.leaseMsMin, LIMITS.leaseMsMax) ?? DEFAULT_CONSUMER.leaseMs,
    maxAttempts: body.integer("max_attempts", 1, LIMITS.attemptsMax) ?? DEFAULT_CONSUMER.maxAttempts,
    holdMs: body.durationMs("hold", 0, LIMITS.holdMsMax) ?? DEFAULT_CONSUMER.holdMs,
  };
}

export async function list(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const names = (db.settings.consumers ?? []).map(({ name }) => name).sort();
  // A consumer that is deleted while the others are being measured is left out.
  const describe = (name: string): Promise<object[]> =>
    call.server.service.consumers.describe(db, name).then(
      (status) => [status],
      (error) => (error instanceof ApiError && error.code === "not_found" ? [] : Promise.reject(error)),
    );
  const consumers: object[] = [];
  for (let from = 0, step = groupSize(db); from < names.length; from += step) {
    consumers.push(...(await Promise.all(names.slice(from, from + step).map(describe))).flat());
  }
  sendJson(call.res, 200, { consumers }, NO_STORE);
}

/** How many consumers to measure at once. Each takes a scan of every range. */
function groupSize({ q }: DatabaseRecord): number {
  return Math.ceil(LIMITS.rangesMax / q);
}

export async function show(call: Call): Promise<void> {
  const status = await call.server.service.consumers.describe(await databaseOf(call), pathParam(call, "name"));
  sendJson(call.res, 200, status, NO_STORE);
}

export async function remove(call: Call): Promise<void> {
  await call.server.service.consumers.remove(await databaseOf(call), pathParam(call, "name"), recordCheck(call));
  sendJson(call.res, 200, { ok: true });
}

export async function reset(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const body = new Body(await readPostedOptions(call), ["since", "accept_gap"]);
  const since = body.since();
  if (since === undefined) throw badRequest('The body must have the member `since`: 0, "now", a token or a time.');
  const acceptGap = body.flag("accept_gap") ?? false;
  await call.server.service.consumers.reset(db, pathParam(call, "name"), since, acceptGap, recordCheck(call));
  sendJson(call.res, 200, { ok: true });
}

export async function parked(call: Call): Promise<void> {
  const results = await call.server.service.consumers.parked(await databaseOf(call), pathParam(call, "name"));
  sendJson(call.res, 200, { results }, NO_STORE);
}

export async function retry(call: Call): Promise<void> {
  const db = await databaseOf(call);
  const json = new Body(await readPostedOptions(call), ["ids"]).json("ids");
  const parse = (item: string): string => {
    const id = stringOf(item);
    if (id === undefined) throw badRequest("`ids` must hold only strings.");
    return id;
  };
  const ids =
    json === undefined ? undefined : parseList(json, { subject: "`ids`", lengthMax: LIMITS.requestItemsMax, parse });
  const retried = await call.server.service.consumers.retry(db, pathParam(call, "name"), ids);
  sendJson(call.res, 200, { ok: true, retried });
}
