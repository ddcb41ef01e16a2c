// `shardfeed verify` names a copy whose store has been changed behind its back, and rebuilds it when that is safe.
import { afterAll, beforeAll, expect, test } from "vitest";
import { startCluster, until } from "../support/cluster.js";
import { createDatabase } from "../support/database.js";
import { useProcess } from "../support/fixtures.js";
import { shardfeed } from "../support/processes.js";
import { tamper } from "../support/tampering.js";

const remove = (letter, part) => async (copy) => copy.set((await copy.find(letter, part))[0], undefined);
const rewrite = (letter, part, change) => async (copy) => {
  const [key, value] = await copy.find(letter, part);
  await copy.set(key, change(value));
};
const changeBody = rewrite("e", "crimson", (text) => text.replace("crimson", "scarlet"));

/** By the name of its database, each harm that node3 suffers, and the kinds of finding that it must give. */
const HARMS = {
  "changed-body": [changeBody, ["differs"]],
  "changed-large-body": [rewrite("t", "long", (text) => text.replace("long", "lung")), ["differs"]],
  "lost-entry": [remove("e", "crimson"), ["record", "entry", "channel", "differs"]],
  "lost-rest": [remove("t"), ["record", "entry", "differs"]],
  "malformed-entry": [rewrite("e", "crimson", () => "nonsense"), ["record", "entry", "channel", "differs"]],
  "wrong-record": [rewrite("d", "apple", (text) => text.replace('"1-', '"2-')), ["record"]],
  "lost-record": [remove("d", "apple"), ["counts", "record"]],
  "malformed-record": [rewrite("d", "apple", () => "{"), ["record", "entry"]],
  "lost-bitmap": [remove("h"), ["heads", "differs"]],
  "lost-posting": [remove("n", "fruit"), ["channel"]],
  "lost-removal": [remove("n", "former"), ["channel"]],
  "lost-channel-clock": [remove("k", "fruit"), ["channel"]],
  "stray-posting": [
    async (copy) => {
      const [key, block] = await copy.find("n", "fruit");
      await copy.set(key.replace("fruit", "other"), block);
    },
    ["channel"],
  ],
  "changed-blob": [rewrite("c", "", () => Buffer.from("hullo")), ["attachment"]],
  "lost-chunk": [remove("c"), ["attachment"]],
  "lost-blob": [remove("b"), ["attachment"]],
  "wrong-count": [(copy) => copy.setState({ documents: 9 }), ["counts"]],
};
const OTHERS = { sound: 3, command: 3, local: 3, twice: 3, pair: 2, waiting: 3 };

let cluster;
const dbs = {};

async function fill(name, n) {
  const db = await createDatabase(cluster.http, name, { q: 1, n });
  await db.write([
    { _id: "apple", colour: "crimson", channels: ["fruit"] },
    { _id: "large", text: "long ".repeat(1000) },
    { _id: "file", _attachments: { "a.txt": { content_type: "text/plain", data: btoa("hello") } } },
    { _id: "mover", channels: ["former"] },
    { _id: "gone", _deleted: true },
  ]);
  await db.replace(["mover"], {});
  await cluster.http.put(`/${name}/_local/note`, { colour: "crimson" });
  await db.untilReplicated();
  dbs[name] = db;
}

const verify = async (name, body = {}) => (await cluster.http.post(`/${name}/_verify`, body)).body;
/** Nodes that have just started may not have met yet, and until they have, no copy is rebuilt. */
const repair = (name) =>
  until(async () => {
    const answer = await verify(name, { repair: true });
    return answer.logs.some(({ copies }) => copies.some(({ repaired }) => repaired)) && answer;
  });
const statuses = ({ copies }) => Object.fromEntries(copies.map(({ node, status }) => [node, status]));
const copyOn = ({ copies }, name) => copies.find(({ node }) => node === name);

async function run(...args) {
  const child = useProcess(shardfeed(["verify", ...args, "--url", cluster.url]));
  const { code } = await child.ended();
  return { code, stdout: child.stdout, stderr: child.stderr };
}

beforeAll(async () => {
  cluster = await startCluster();
  const shapes = [...Object.keys(HARMS).map((name) => [name, 3]), ...Object.entries(OTHERS)];
  await Promise.all(shapes.map(([name, n]) => fill(name, n)));
  // The first of these waits until every copy of the `_local` log has its entry, and the second until it has synced it.
  for (const name of ["local", "local"]) expect(await verify(name)).toMatchObject({ ok: true });
  const [{ placement }] = Object.values(await dbs.pair.ranges());
  const ofPair = placement.includes("node3") ? "node3" : "node2";
  await tamper(cluster, "node3", async (copyOf) => {
    for (const [name, [harm]] of Object.entries(HARMS)) await harm(copyOf(name));
    for (const name of ["command", "waiting"]) await changeBody(copyOf(name));
    await changeBody(copyOf("local", true));
    await remove("e", "crimson")(copyOf("twice"));
    if (ofPair === "node3") await changeBody(copyOf("pair"));
  });
  await tamper(cluster, "node2", async (copyOf) => {
    await remove("e", "crimson")(copyOf("twice"));
    if (ofPair === "node2") await changeBody(copyOf("pair"));
  });
});
afterAll(() => cluster.stop());

test.each(Object.keys(HARMS))("%s is found on its copy alone, and repaired", async (name) => {
  const { ok, logs } = await verify(name);
  expect(ok).toBe(false);
  expect(statuses(logs[0])).toEqual({ node1: "ok", node2: "ok", node3: "damaged" });
  expect(new Set(copyOn(logs[0], "node3").findings.map(({ kind }) => kind))).toEqual(new Set(HARMS[name][1]));

  const repaired = await repair(name);
  expect(copyOn(repaired.logs[0], "node3")).toMatchObject({ status: "ok", repaired: true });
  expect(await verify(name)).toMatchObject({ ok: true, logs: [{ entries: 5 }, { entries: 1 }] });
});

test("the log of _local documents is compared too", async () => {
  const { logs } = await repair("local");
  expect(logs.map((log) => [log.local, copyOn(log, "node3").repaired])).toEqual([
    [false, undefined],
    [true, true],
  ]);
});

test("two copies that have lost the same entry do not outvote the third, and neither is rebuilt", async () => {
  const [log] = (await verify("twice", { repair: true })).logs;
  expect(statuses(log)).toEqual({ node1: "ok", node2: "damaged", node3: "damaged" });
  expect(copyOn(log, "node2").reason).toBe("not repaired: the copy on node3 is damaged");
});

test("of two copies that differ and pass their own checks, neither is rebuilt", async () => {
  const [log] = (await verify("pair", { repair: true })).logs;
  expect(log.copies.map(({ status, repaired }) => [status, repaired])).toEqual(Array(2).fill(["disputed", undefined]));
});

test("the command names the copy and the document, and tells the outcome by its status", async () => {
  expect(await run("command")).toMatchObject({
    code: 4,
    stdout: expect.stringMatching(
      /^00000000-ffffffff on node3: damaged\n {2}entry \w+:1 of "apple" is not the same as/,
    ),
    stderr: expect.stringContaining("--repair"),
  });
  expect(await run("command", "--repair")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/has been rebuilt.*Every copy of command is right: 1 range, 6 heads compared/s),
  });
  expect(JSON.parse((await run("sound", "--json")).stdout)).toMatchObject({ ok: true, logs: [{}, { local: true }] });
});

test.each([[{ range: 1 }], [{ range: "0" }], [{ repair: "yes" }], [{ fix: true }], [[]]])(
  "the body %j is refused",
  async (body) => {
    expect((await cluster.http.post("/sound/_verify", body)).status).toBe(400);
  },
);

test("a copy that is down is not checked, and nothing is rebuilt without it", async () => {
  await cluster.kill("node1");
  await cluster.untilLive();
  expect(await run("sound")).toMatchObject({
    code: 2,
    stdout: expect.stringContaining("on node1: not checked (node1 is down)"),
  });
  const [log] = (await verify("waiting", { repair: true })).logs;
  expect(statuses(log)).toEqual({ node1: "unchecked", node2: "disputed", node3: "disputed" });
});
