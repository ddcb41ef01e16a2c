// The test plays the coordinator and a second copy for a real node, and knows its secret.
import { decodeLeaves, encodeEntry } from "@shardfeed/core";
import { Connection, WebSocketNetwork } from "@shardfeed/wire";
import { afterAll, beforeAll, expect, test } from "vitest";
import { realEnv } from "../../../packages/cli/dist/server/env.js";
import { encode } from "../../../packages/wire/dist/codec.js";
import { greetCallee } from "../../../packages/wire/dist/handshake.js";
import { prepareCluster, until } from "../../support/cluster.js";
import { mutateText, mutateValue, ROUNDS, seeded, TIMEOUT_MS } from "./mutate.js";

const env = realEnv("test", "error");
const route = { version: 1, live: ["node1"], own: true, renew: false, fresh: false, force: true };
const flags = ["attachments", "conflicts", "descending", "durableOnly", "activeOnly", "acceptGap", "paging"];
const view = { ...Object.fromEntries(flags.map((flag) => [flag, false])), includeDocs: true, allLeaves: true };
const scan = { route, from: "zero", limit: 1000, bytesMax: 1e7, view };
const branch = { uuid: "0123456789abcdef", node: "node0", first: 1, base: {} };
const leaf = (rev) => ({
  rev,
  deleted: false,
  ancestors: ["a"],
  writes: ["w"],
  body: '{"n":[1,"x"]}',
  attachments: [],
});
const entry = (seq) =>
  encodeEntry({ seq, time: 1, previous: 0, born: seq, channels: ["red"] }, `doc${seq}`, [leaf("2-c"), leaf("2-b")]);

let cluster;
let databases = 0;
beforeAll(async () => {
  cluster = await prepareCluster({ nodes: 1 });
  await cluster.start("node1");
});
afterAll(() => cluster.stop());

/** As a coordinator, or as the node `name`. */
function connect(name = "", requests = {}) {
  const link = new WebSocketNetwork().connect(`127.0.0.1:${cluster.portOf("node1")}`);
  return new Promise((resolve, reject) =>
    greetCallee(link, { name, secret: cluster.secret }, "node1", env, {
      done: () =>
        resolve(
          Object.assign(
            new Connection(
              { name: "node1", protocol: 2 },
              link,
              env,
              { requests, notices: { report() {}, push() {} } },
              () => {},
            ),
            { link },
          ),
        ),
      failed: (cause) => reject(new Error(cause)),
    }),
  );
}

/** On a connection of its own, which the node may close. It must not leave the caller waiting. */
async function send(act) {
  const connection = await connect();
  try {
    return await act(connection);
  } finally {
    connection.close("done");
  }
}
const call = (method, params) => send((node) => node.call(method, params));
const refused = (error) => expect(error.message).not.toMatch(/in time|fell silent/);

async function newCopy(nodes = ["node1"]) {
  const uuid = String(++databases).padStart(32, "0");
  const database = {
    name: `db${databases}`,
    uuid,
    version: 1,
    createdAt: 0,
    q: 1,
    n: nodes.length,
    nodes,
    placement: [nodes],
    settings: { revsLimit: 10 },
  };
  const membership = { version: 0, members: [], rebalancing: false };
  await call("configure", { serverUuid: "s", membership, databases: [database], created: [uuid], dropped: [] });
  return `${uuid}/0`;
}

/** How many documents the copy serves, all of which must be readable. */
async function readBack(copy) {
  await call("configure", { ...(await call("inventory", {})), databases: [], created: [] });
  const { rows } = await call("scan", { copy, ...scan });
  const ids = rows
    .split("\n")
    .filter(Boolean)
    .map((row) => JSON.parse(`{${row}`).id);
  const { entries } = await call("read", { copy, route, ids });
  for (const { body } of entries.flatMap((text) => decodeLeaves(text))) expect(JSON.parse(body)).toBeTypeOf("object");
  return ids.length;
}

test("malformed frames and damaged requests leave the node serving", { timeout: TIMEOUT_MS }, async () => {
  const random = seeded();
  const copy = await newCopy();
  const edit = (id) => ({ id, rev: "", ancestors: [], deleted: false, body: '{"channels":["red"]}', attachments: [] });
  const write = {
    route: { ...route, fresh: true },
    requestId: "r",
    offset: 0,
    edits: [edit("a")],
    blobs: [],
    newEdits: true,
    w: 1,
  };
  await call("write", { copy, ...write });
  const requests = Object.entries({
    write,
    scan,
    read: { route, ids: ["a"] },
    readReplaced: { route, id: "a", rev: "1-a" },
    readBlob: { blob: "0".repeat(64), index: 0 },
    list: {
      route,
      from: { id: "a", inclusive: true },
      descending: false,
      limit: 5,
      bytesMax: 999,
      includeDocs: true,
      conflicts: true,
    },
    channel: { route, channel: "red" },
    pull: { clock: { [branch.uuid]: 1 }, trimmed: {} },
  });
  for (let count = 0; count < 200 * ROUNDS; count++) {
    const [method, params] = random.pick(requests);
    const sound = { ...params, copy, ...(method === "write" && { edits: [edit(`d${count}`)] }) };
    await send((node) => {
      if (random.chance(0.7)) return node.call(method, mutateValue(random, sound));
      const frame = Buffer.from(encode([0, -1, method, sound]));
      frame[random.below(frame.length)] = random.below(256);
      node.link.send(frame.subarray(0, random.pick([frame.length, random.below(frame.length)])));
      return node.call("inventory", {});
    }).catch(refused);
  }
  expect(await readBack(copy)).toBeGreaterThan(0);
});

test.each([
  ["long bodies and short ids", "d", 1000, [15, 17]],
  ["short bodies and long ids", "d".repeat(1000), 0, [3, 5]],
])("with %s, a scan of rows stops at the first of its two limits", async (_, prefix, bodyLength, [least, most]) => {
  const copy = await newCopy();
  const body = JSON.stringify({ text: "x".repeat(bodyLength) });
  const entries = Array.from({ length: 40 }, (_, at) =>
    encodeEntry({ seq: at + 1, time: 1, previous: 0, born: at + 1 }, prefix + at, [{ ...leaf("2-c"), body }]),
  );
  await send(async (node) => {
    node.notify("push", { copy, branch, after: 0, entries });
    await node.call("inspect", { copy });
  });

  const limits = { bytesMax: 4000, readBytesMax: 16_000 };
  const { runs } = await call("scan", { copy, ...scan, ...limits, view: { ...view, includeDocs: false } });

  expect(runs[0].seqs.length).toBeGreaterThanOrEqual(least);
  expect(runs[0].seqs.length).toBeLessThanOrEqual(most);
});

test("a damaged push is refused, or stores what can be read", { timeout: TIMEOUT_MS }, async () => {
  const random = seeded();
  const copy = await newCopy();
  let after = 0;
  for (let count = 0; count < 200 * ROUNDS; count++) {
    const push = { copy, branch, after, entries: [entry(after + 1)] };
    const damaged = random.chance(0.8)
      ? { ...push, entries: [mutateText(random, push.entries[0])] }
      : mutateValue(random, push);
    await send(async (node) => {
      node.notify("push", damaged);
      await node.call("configure", { ...(await node.call("inventory", {})), databases: [], created: [] });
      after = (await node.call("inspect", { copy })).clock[branch.uuid] ?? 0;
    }).catch(refused);
  }
  expect(await readBack(copy)).toBeGreaterThan(0);
});

test("broken answers to a pull store nothing, and the node goes on to take a sound one", {
  timeout: TIMEOUT_MS,
}, async () => {
  const copy = await newCopy(["node1", "node0"]);
  const clock = { [branch.uuid]: 1 };
  const sound = {
    slices: [{ branch: branch.uuid, entries: [entry(1)] }],
    branches: [branch],
    reached: clock,
    held: clock,
    droppedAt: 0,
    durable: {},
    trimmed: {},
  };
  const holding = (text) => ({ ...sound, slices: [{ branch: branch.uuid, entries: [text] }] });
  const offer = async (answer, settled) => {
    let asked = 0;
    const peer = await connect("node0", {
      pull: () => ++asked && answer,
      survey: () => ({ clock, busy: false, version: 1 }),
    });
    peer.notify("report", {
      copy,
      clock,
      durable: {},
      trimmed: {},
      purged: {},
      rebuilding: false,
      voter: true,
      ask: false,
    });
    await until(() => asked > 0);
    await settled(peer);
    peer.close("done");
  };
  const held = async () => (await call("inspect", { copy })).clock;
  for (const answer of [
    holding("x"),
    holding(entry(1).replace("[1,", "[1")),
    holding(entry(2)),
    { ...sound, branches: [] },
  ]) {
    await offer(answer, (peer) => peer.call("inventory", {}).catch(refused));
    await call("configure", { ...(await call("inventory", {})), databases: [], created: [] });
    expect(await held()).toEqual({});
  }
  await offer(sound, () => until(async () => (await held())[branch.uuid] === 1));
  expect(await readBack(copy)).toBe(1);
});
