// Most tests share a cluster. All but the last of them leave three nodes with copies, and one that has none.
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { Client, COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useProcess } from "../support/fixtures.js";
import { copiesOf, startWithSpares } from "../support/members.js";

const ADMIN = "admin:p@ss/word";

describe("with a node to spare", () => {
  let cluster, http, db, nodes, begin, start, named, addressOf;
  const written = [];

  async function write(count) {
    const ids = makeIds(`from${written.length}-`, count);
    await db.write(ids);
    written.push(...ids);
    return ids;
  }
  const status = () => http.read("/_cluster");
  const untilStatus = (holds) => until(async () => [await status()].find(holds));

  async function roles() {
    const all = (await status()).nodes;
    const [source, bystander] = all.filter(({ copies }) => copies > 0).map(({ name }) => name);
    return { source, bystander, target: all.find(({ copies }) => copies === 0).name };
  }

  /** Begins a move that cannot end, since a copy that must confirm it is frozen. The new copy fills meanwhile. */
  async function holdMove({ source, bystander }) {
    cluster.freeze(bystander);
    onTestFinished(() => cluster.thaw(bystander));
    expect((await http.post(`/_cluster/nodes/${source}/drain`, {})).status).toBe(202);
    return (await untilStatus(({ move, waiting_for }) => move?.seq > 0 && waiting_for)).move;
  }

  const activate = (node) => http.put(`/_cluster/nodes/${node}`, { address: addressOf(node) });

  beforeAll(async () => {
    ({ cluster, nodes, begin, start, named, addressOf } = await startWithSpares({ nodes: 5, given: 3, admin: ADMIN }));
    http = cluster.http;
    db = await createDatabase(http, "db", { q: 2, n: 3 });
    await write(3000);
    expect(copiesOf(await nodes("add", named("node4")))).toEqual({ node1: 2, node2: 2, node3: 2, node4: 0 });
  });
  afterAll(() => cluster?.stop());

  test.each([
    ["PUT", "nodes/.x", { address: "127.0.0.1:1" }, 400, /A name has/],
    ["PUT", "nodes/x", {}, 400, /HOST:PORT/],
    ["PUT", "nodes/x", { address: "127.0.0.1:65536" }, 400, /HOST:PORT/],
    ["PUT", "nodes/x", { address: "127.0.0.1:1/path" }, 400, /HOST:PORT/],
    ["PUT", "nodes/x", { adress: "127.0.0.1:1" }, 400, /adress/],
    ["PUT", "nodes/x", "[", 400, /The body/],
    ["DELETE", "nodes/constructor", undefined, 404, /no node constructor/],
    ["POST", "nodes/node1/drain", undefined, 415, /Content-Type/],
    ["POST", "nodes/node1/replace", {}, 409, /is connected/],
    ["POST", "nodes/node1/replace", { name: "x" }, 400, /HOST:PORT/],
    ["POST", "nodes/node1/replace", { accept_loss: "yes" }, 400, /true or false/],
  ])("%s /_cluster/%s with %j gets %i, and changes nothing", async (method, path, body, code, reason) => {
    const before = await status();
    const answer = await http.request(method, `/_cluster/${path}`, { body });
    expect([answer.status, answer.body.reason]).toEqual([code, expect.stringMatching(reason)]);
    expect(await status()).toEqual(before);
  });

  test("an address that is taken, or that a --node flag would override, is refused", async () => {
    const put = async (node, at) => (await http.put(`/_cluster/nodes/${node}`, { address: addressOf(at) })).body.reason;
    expect(await put("x", "node1")).toMatch(/node1 already has/);
    expect(await put("node1", "node5")).toMatch(/started with --node node1=/);
    expect((await new Client(cluster.url).delete("/_cluster/nodes/node4")).status).toBe(401);
  });

  test("the command takes credentials from the URL, and tells a refusal from an outage", async () => {
    const ended = (args, env) => useProcess(begin(args, env)).ended();
    const url = cluster.url.replace("//", `//admin:${encodeURIComponent("p@ss/word")}@`);
    const [listed, anonymous, misspelt, closed] = await Promise.all([
      ended(["list", "--url", url], { SHARDFEED_ADMIN: undefined }),
      ended(["list"], { SHARDFEED_ADMIN: undefined }),
      ended(["drain", "node1", "nod2"]),
      // The server has no TLS, so the connection fails.
      ended(["list", "--url", url.replace("http:", "https:")]),
    ]);
    expect(listed).toMatchObject({ code: 0, stdout: expect.stringMatching(/^node4 +127\S+ +- +active +yes +0$/m) });
    expect(anonymous).toMatchObject({ code: 1, stderr: expect.stringMatching(/Set SHARDFEED_ADMIN/) });
    expect(misspelt).toMatchObject({ code: 1, stderr: "shardfeed: There is no node nod2.\n" });
    expect(closed).toMatchObject({ code: 2, stderr: expect.stringMatching(/No answer from https:\/\/127/) });
    expect((await status()).nodes.map(({ state }) => state)).toEqual(Array(4).fill("active"));
  });

  test.each(["source", "target", COORDINATOR])("a move survives kill -9 of the %s", async (role) => {
    const { source, target, bystander } = await roles();
    const victim = { source, target }[role] ?? COORDINATOR;
    const { last_seq } = await db.changes({ since: "now" });
    const move = await holdMove({ source, bystander });
    expect(move).toMatchObject({ database: "db", from: source, to: target, phase: "copying" });
    expect((await db.ranges())[move.range].copies[target]).toMatchObject({ live: true, moving: "joining" });
    const waiting = useProcess(begin(["wait"]));
    await until(() => waiting.stderr.includes(`Waiting for ${bystander} to connect`));

    await cluster.kill(victim);
    cluster.thaw(bystander);
    const awaited = victim === COORDINATOR ? "the server" : `${victim} to connect`;
    await until(() => waiting.stderr.includes(`Waiting for ${awaited}`));
    const during = victim === COORDINATOR ? [] : await write(50);
    await start(victim);

    expect((await waiting.ended()).code).toBe(0);
    expect(copiesOf(await status())).toMatchObject({ [source]: 0, [target]: 2 });
    const after = await write(50);
    expect(idsOf((await db.changes({ since: last_seq })).results)).toEqual([...during, ...after].sort());
    await db.untilReplicated();
    await activate(source);
  });

  test("removing the target calls its move off, and a wait can run out", async () => {
    const { source, target, bystander } = await roles();
    await holdMove({ source, bystander });
    const late = await useProcess(begin(["wait", "--timeout", 1])).ended();
    expect(late).toMatchObject({ code: 3, stderr: expect.stringMatching(/Not done after 1 s.*to connect/) });
    const refused = await http.delete(`/_cluster/nodes/${target}`);
    expect([refused.status, refused.body.reason]).toEqual([409, expect.stringMatching(/db keeps 3 copies/)]);

    await activate(source);
    await http.delete(`/_cluster/nodes/${target}`);
    const after = await untilStatus(({ busy }) => !busy);
    expect(Object.values(copiesOf(after))).toEqual([2, 2, 2]);
    expect(copiesOf(after)).not.toHaveProperty(target);
    cluster.thaw(bystander);
    await activate(target);
    await cluster.untilLive(cluster.nodes.slice(0, 4));
  });

  test("a node that is gone for good is replaced, but its last copies are not given up unasked", async () => {
    const { source: lost, target: spare, bystander } = await roles();
    await nodes("remove", spare);
    const single = await createDatabase(http, "single", { q: 3, n: 1 });
    await single.write(makeIds("doc", 30));
    const { last_seq } = await db.changes({ since: "now" });
    await cluster.wipe(lost);
    const during = await write(50);

    await expect(nodes("replace", lost)).rejects.toThrow(/would leave 2 active nodes/);
    await expect(nodes("replace", lost, named("node5"))).rejects.toThrow(/last copy of a range of single/);
    expect(copiesOf(await status())).not.toHaveProperty("node5");
    await cluster.kill(bystander);
    expect((await nodes("replace", lost, named("node5"), "--accept-loss", "--no-wait")).busy).toBe(true);
    const { all_nodes, cluster_nodes } = await http.read("/_membership");
    expect([all_nodes.includes(lost), cluster_nodes.includes(lost)]).toEqual([false, true]);
    await start(bystander);

    const copies = copiesOf(await nodes("wait"));
    expect([Object.values(copies), copies.node5]).toEqual([[3, 3, 3], 3]);
    expect((await http.read("/_membership")).cluster_nodes).not.toContain(lost);
    await single.write(makeIds("new", 30));
    expect(idsOf((await single.changes()).results)).toEqual(expect.arrayContaining(makeIds("new", 30)));
    await db.untilReplicated();
    await Promise.all(Object.keys(copies).flatMap((node) => (node === "node5" ? [] : cluster.kill(node))));
    expect(idsOf((await db.changes({ since: last_seq })).results)).toEqual(during);
    expect(idsOf((await db.changes()).results)).toEqual(written.toSorted());
  });
});

test("a range's copies go to different zones: by a rebalance, in a new database, and by a drain", async () => {
  const zones = ["east", "east", "west", "west"];
  const { cluster, nodes, named } = await startWithSpares({ nodes: 4, given: 2, zones });
  onTestFinished(() => cluster.stop());
  const spreadOf = async (db) =>
    Object.values((await cluster.http.read(`/${db}/_shards`)).shards).map((holders) =>
      holders
        .map((node) => zones[cluster.nodes.indexOf(node)])
        .sort()
        .join(),
    );
  await createDatabase(cluster.http, "old", { q: 2, n: 2 });
  expect((await nodes("add", named("node3"), named("node4"))).nodes.map(({ zone }) => zone)).toEqual(zones);
  expect(await spreadOf("old")).toEqual(Array(2).fill("east,east"));

  expect(Object.values(copiesOf(await nodes("rebalance")))).toEqual([1, 1, 1, 1]);
  await createDatabase(cluster.http, "new", { q: 4, n: 2 });
  expect(await spreadOf("new")).toEqual(Array(4).fill("east,west"));
  expect(copiesOf(await nodes("drain", "node1"))).toEqual({ node1: 0, node2: 6, node3: 3, node4: 3 });
  expect([...(await spreadOf("old")), ...(await spreadOf("new"))]).toEqual(Array(6).fill("east,west"));
});
