// What a node does with callers that lack its secret or its version, and what can be overheard.
import { once } from "node:events";
import { connect, createServer } from "node:net";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { decodeFrame, encode } from "../../packages/wire/dist/codec.js";
import { MESSAGE_VERSION } from "../../packages/wire/dist/messages.js";
import { COORDINATOR, startCluster, until } from "../support/cluster.js";
import { createDatabase, idsOf } from "../support/database.js";
import { usePorts } from "../support/fixtures.js";

let cluster;
let db;
beforeAll(async () => {
  cluster = await startCluster({ nodes: 2, admin: "admin:a password", env: { SHARDFEED_LOG: "debug" } });
  db = await createDatabase(cluster.http, "ledger", { q: 1, n: 2 });
  await db.write(["kept"]);
});
afterAll(() => cluster?.stop());

/** Answers node1's greeting with `frames`, and resolves with all else that it says before it hangs up. */
async function answerWith(...frames) {
  const socket = new WebSocket(`ws://127.0.0.1:${cluster.portOf("node1")}`).on("error", () => {});
  await once(socket, "message");
  const heard = [];
  socket.on("message", (frame) => heard.push(...decodeFrame(frame)));
  for (const frame of frames) socket.send(encode(frame));
  await once(socket, "close");
  return heard;
}

/** Restarts the coordinator so that it finds `node` at a proxy to `target`. Resolves with what the proxy sees. */
async function divert(node, target) {
  const [port] = await usePorts(1);
  const chunks = [];
  const proxy = createServer((caller) => {
    const callee = connect(cluster.portOf(target), "127.0.0.1");
    for (const [from, to] of [
      [caller, callee],
      [callee, caller],
    ]) {
      from
        .on("data", (chunk) => chunks.push(chunk))
        .on("error", () => to.destroy())
        .pipe(to);
    }
  });
  await once(proxy.listen(port, "127.0.0.1"), "listening");
  onTestFinished(() => void proxy.close());
  await cluster.kill(COORDINATOR);
  await cluster.start(COORDINATOR, { connected: false, ports: { [node]: port } });
  return () => Buffer.concat(chunks).toString("latin1");
}

test("an unknown message version is refused by name, whatever its greeting holds and whatever follows it", async () => {
  const heard = await answerWith({ version: 99, name: { of: "a new shape" } }, "x".repeat(2000));

  const refused = `message version 99 is unknown to a process that speaks version ${MESSAGE_VERSION}`;
  expect(heard).toEqual([{ version: MESSAGE_VERSION, refused }]);
  await until(() => cluster.output("node1").includes(refused));
});

test("a caller without the secret reads nothing and changes nothing", async () => {
  const [, uuid] = /database_id="(\w+)"/.exec((await cluster.http.get("/_metrics")).text);
  const membership = { version: 0, members: [], rebalancing: false };
  const read = [0, 1, "inventory", {}];
  const drop = [0, 2, "configure", { serverUuid: "", membership, databases: [], created: [], dropped: [uuid] }];
  const greeting = { version: MESSAGE_VERSION, callee: "node1", nonce: "0" };

  const answers = await Promise.all([
    answerWith(read, drop),
    answerWith(greeting, read, drop),
    answerWith({ ...greeting, proof: "0".repeat(64) }, read, drop),
  ]);

  expect(answers.map((heard) => heard.map(({ refused }) => refused))).toEqual([
    ["it does not speak Shardfeed's protocol"],
    ["the two sides' SHARDFEED_SECRET differ"],
    ["the two sides' SHARDFEED_SECRET differ"],
  ]);
  await db.untilReplicated();
  expect(idsOf((await db.changes()).results)).toEqual(["kept"]);
});

test("without TLS documents can be overheard, but the secret cannot, and no log holds it", async () => {
  const overheard = await divert("node1", "node1");
  await cluster.untilLive();
  await cluster.kill("node2");
  await db.write([{ _id: "postcard" }], { status: 202 });

  expect(overheard()).toContain("postcard");
  for (const secret of [cluster.secret, "a password"]) {
    for (const encoding of ["utf8", "hex", "base64"]) {
      expect(overheard() + cluster.output()).not.toContain(Buffer.from(secret).toString(encoding));
    }
  }
});

test("a proof that is meant for one node does not open another", async () => {
  const overheard = await divert("node2", "node1");

  await until(() => cluster.output(COORDINATOR).includes("named node1, not node2"));

  // It is node1 that says so, rather than the caller finding out after it has been let in.
  expect(overheard()).toMatch(/refused.{1,3}the node at that address is named node1, not node2/s);
});
