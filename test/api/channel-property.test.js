// With random users, roles and writes, no answer of any route holds content that its user may not read, and what they
// may read is there. CHANNEL_ROUNDS sets the number of rounds, and CHANNEL_SEED the seed of the first.
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { parse } from "yaml";
import { Random } from "../simulation/random.js";
import { sharedCluster } from "../support/shared-cluster.js";
import { FEED_READS, OpenFeed } from "./channel-property/feeds.js";
import { useLocals } from "./channel-property/locals.js";
import { askOtherRoutes } from "./channel-property/other-routes.js";
import { READS } from "./channel-property/reads.js";
import { KINDS, World } from "./channel-property/world.js";
import { writeAtRandom, writeElsewhere } from "./channel-property/writes.js";

const ROUNDS = Number(process.env.CHANNEL_ROUNDS ?? 1);
const FIRST_SEED = Number(process.env.CHANNEL_SEED ?? 1);
const STEPS = 180;
const READS_PER_STEP = 3;
/** A round goes on until chance has come to every operation, but not beyond this. */
const STEPS_MAX = 5 * STEPS;

const description = parse(readFileSync(new URL("../../docs/openapi.yaml", import.meta.url), "utf8"));
const resolve = (item) =>
  item.$ref
    ?.split("/")
    .slice(1)
    .reduce((at, key) => at[key], description) ?? item;
const OPERATIONS = Object.entries(description.paths).flatMap(([path, item]) =>
  Object.keys(resolve(item))
    .filter((key) => key !== "parameters")
    .map((method) => `${method.replace("x-", "").toUpperCase()} ${path}`),
);
/** The operations that read or write documents, for which a fixed sample would prove little. */
const RANDOMIZED = new Set([
  ...["", "/_design", "/_local"].flatMap((kind) =>
    ["GET", "PUT", "DELETE", "COPY"].map((m) => `${m} /{db}${kind}/{id}`),
  ),
  ...["", "/_design"].flatMap((kind) => ["GET", "PUT", "DELETE"].map((m) => `${m} /{db}${kind}/{id}/{name}`)),
  ...["_changes", "_all_docs", "_design_docs", "_local_docs"].flatMap((at) => [`GET /{db}/${at}`, `POST /{db}/${at}`]),
  ...["", "/_bulk_docs", "/_bulk_get", "/_revs_diff", "/_missing_revs"].map((at) => `POST /{db}${at}`),
  "GET /{db}/_channels/{channel}",
]);

const seeds = Array.from({ length: ROUNDS }, (_, round) => FIRST_SEED + round);

test.each(seeds)("each user sees all that is theirs, and nothing else (CHANNEL_SEED=%i)", async (seed) => {
  const random = new Random(seed);
  const world = new World(random, (await sharedCluster()).http, "property");
  await world.begin(KINDS.at((seed - 1) % KINDS.length));
  const feeds = world.members.map((user) => new OpenFeed(world, user));
  onTestFinished(() => {
    for (const feed of feeds) feed.close();
  });
  for (const feed of feeds) await feed.open();

  const isDone = (step) => step >= STEPS && [...RANDOMIZED].every((operation) => world.driven.has(operation));
  for (let step = 0; step < STEPS_MAX && !isDone(step); step++) {
    if (random.chance(0.08)) await world.changeRoles(random.pick(world.named));
    else await writeAtRandom(world, random.chance(0.3) ? world.boss : world.pickUser());
    for (const feed of feeds) feed.noteChange();
    for (let left = READS_PER_STEP; left > 0; left--) {
      await random.weighted([...READS, ...FEED_READS, [1, useLocals]])(world, world.pickUser());
    }
    if (step % 50 === 49) await writeElsewhere(world, random.pick(world.members));
  }
  for (const user of [random.pick(world.named), world.anonymous]) await askOtherRoutes(world, user, RANDOMIZED);

  for (const feed of feeds) {
    await expect.poll(() => feed.awaited(), { message: `The open feed of ${feed.user.name} lacks` }).toEqual([]);
    expect(feed.leaked(), `The open feed of ${feed.user.name} leaks`).toEqual([]);
  }
  expect(OPERATIONS.filter((operation) => !world.driven.has(operation))).toEqual([]);
  for (const [name, count] of Object.entries(world.counts)) expect(count, name).toBeGreaterThan(10);
});
