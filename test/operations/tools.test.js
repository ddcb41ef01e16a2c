// `tail`, `load`, `status`, `token` and `demo`, as real processes.
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text as readText } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useDir, useProcess } from "../support/fixtures.js";
import { BIN, Process, shardfeed } from "../support/processes.js";
import { hasProgram } from "../support/programs.js";
import { sharedCluster } from "../support/shared-cluster.js";

const withBash = test.runIf(hasProgram("bash", "the tests of the tools in a pipeline"));
const BIG = '"n":12345678901234567890,"s":"é😀"';

let cluster;
let http;
let env;
beforeAll(async () => {
  cluster = await sharedCluster();
  http = cluster.http;
  env = { SHARDFEED_URL: cluster.url.replace("//", "//admin:secret@") };
});

const start = (...args) => useProcess(shardfeed(args, { env }));
const run = (...args) => start(...args).ended();
const shell = (script) =>
  useProcess(new Process("bash", ["-o", "pipefail", "-c", script, process.execPath, BIN], { env })).ended();
const linesOf = ({ stdout }) =>
  stdout
    .split("\n")
    .filter(Boolean)
    .map((line) => JSON.parse(line));
const tokenIn = (file) => (existsSync(file) ? readFileSync(file, "utf8").trim() : "");

function useFile(content) {
  const file = join(useDir(), "file");
  if (content !== undefined) writeFileSync(file, content);
  return file;
}

withBash.each([
  ["lines", `\ufeff{"_id":"a",${BIG}}\r\n\r\n{"b":1}\r\n`],
  ["array", gzipSync(Buffer.from(`\ufeff[{"_id":"a",${BIG}},{"b":1}]`, "utf16le"))],
  ["body", Buffer.from(`{"docs":[{"_id":"a","_rev":"3-x",${BIG}},{"b":1}]}`, "utf16le").swap16()],
])("load reads the shape %s from standard input", async (name, content) => {
  const result = await shell(`cat ${useFile(content)} | "$0" "$1" load ${name}`);
  expect(result).toMatchObject({ code: 0, stdout: `Loaded 2 documents into ${name}.\n` });
  expect((await http.get(`/${name}/a`)).text).toContain(BIG);
});

test("load drops a dump's revisions, keeps them, or updates from them", async () => {
  const db = await createDatabase(http, "source");
  const [{ rev: first }] = await db.write(["a"]);
  const [{ rev }] = await db.write([{ _id: "a", _rev: first }]);
  const dump = useFile((await http.get("/source/_all_docs", { include_docs: true })).text);

  await Promise.all([run("load", "dropped", dump), run("load", "kept", dump, "--keep-revs")]);
  await run("load", "source", dump, "--update");
  const revs = await Promise.all(
    ["dropped", "kept", "source"].map(async (name) => (await http.read(`/${name}/a`))._rev),
  );
  expect(revs).toEqual([first, rev, expect.stringMatching(/^3-/)]);

  const bare = useFile((await http.get("/source/_all_docs")).text);
  expect(await run("load", "kept", bare)).toMatchObject({ code: 1, stderr: expect.stringContaining("include_docs") });
});

test("load reports bad records and conflicts with their lines, and goes on", async () => {
  const result = await run("load", "bad", useFile('{"_id":"a"}\n{"x":\n\n{"_id":"a"}\n{"_id":"b"}\n'), "--json");
  expect(result.code).toBe(4);
  expect(linesOf(result)).toMatchObject([
    { line: 2, error: "bad_request" },
    { line: 4, id: "a", error: "conflict" },
    { loaded: 2, failed: 2 },
  ]);
});

withBash("load streams a line that is larger than its heap", async () => {
  const file = useFile(
    gzipSync(
      `{"docs":[${Array(6000)
        .fill(`{"a":"${"x".repeat(8000)}"}`)
        .join()}]}`,
      { level: 1 },
    ),
  );
  const result = await shell(`"$0" --max-old-space-size=32 "$1" load huge ${file} --dry-run`);
  expect(result).toMatchObject({ code: 0, stdout: "Would load 6,000 documents into huge.\n" });
});

test("load retries a 429, and a 503 that was stored, without a duplicate or a false conflict", async () => {
  const db = await createDatabase(http, "retried");
  await db.write([{ _id: "taken", v: 0 }]);
  const statuses = [429, 503];
  const proxy = createServer(async (req, res) => {
    const body = (await readText(req)) || undefined;
    const forced = req.url.endsWith("_bulk_docs") ? statuses.shift() : undefined;
    const answer = forced === 429 ? undefined : await http.request(req.method, req.url, { body });
    res.writeHead(forced ?? answer.status).end(forced ? '{"error":"busy","reason":"Busy."}' : answer.text);
  }).listen(0, "127.0.0.1");
  onTestFinished(() => proxy.close());
  await once(proxy, "listening");

  const file = useFile(`{${BIG}}\n{"_id":"named"}\n{"_id":"taken","v":1}`);
  const result = await run("load", "retried", file, "--json", "--url", `http://127.0.0.1:${proxy.address().port}`);
  expect(statuses).toEqual([]);
  expect(linesOf(result)).toMatchObject([
    { line: 3, error: "conflict" },
    { loaded: 2, failed: 1 },
  ]);
  expect((await http.read("/retried")).doc_count).toBe(3);
});

test("tail resumes from its checkpoint, filters, and leaves documents as they are", async () => {
  const db = await createDatabase(http, "tailed");
  await db.write(makeIds("doc", 9));
  await http.put("/tailed/big", `{${BIG},"channels":["x"]}`);
  const file = useFile();
  const first = linesOf(await run("tail", "tailed", "--checkpoint", file, "--limit", 4));
  const rest = linesOf(await run("tail", "tailed", "--checkpoint", file, "--no-follow"));
  expect(first).toHaveLength(4);
  expect(idsOf([...first, ...rest])).toEqual(["big", ...makeIds("doc", 9)]);

  for (const filter of [
    ["--channels", "x,y"],
    ["--selector", '{"s":"é😀"}'],
    ["--id", "big"],
  ]) {
    const result = await run("tail", "tailed", "--no-follow", "--docs", ...filter);
    expect(idsOf(linesOf(result))).toEqual(["big"]);
    expect(result).toMatchObject({ code: 0, stdout: expect.stringContaining(BIG) });
  }
});

test("tail checkpoints a feed that shows nothing, and outlives the coordinator", async () => {
  const db = await createDatabase(http, "quiet");
  await db.write([{ _id: "before", channels: "x" }]);
  const file = useFile();
  const tail = start("tail", "quiet", "--since", "now", "--channels", "x", "--checkpoint", file);
  await until(() => tokenIn(file));
  await db.write(makeIds("other", 5));
  await until(async () => (await db.changes({ since: tokenIn(file) })).results.length === 0);

  await cluster.restart(COORDINATOR);
  await db.write([{ _id: "after", channels: "x" }]);
  await tail.printed(/after/);
  tail.signal("SIGTERM");
  const result = await tail.ended();
  expect(result).toMatchObject({ code: 0, stderr: expect.stringContaining("Trying again") });
  expect(idsOf(linesOf(result))).toEqual(["after"]);
  expect((await db.changes({ since: tokenIn(file) })).results).toEqual([]);
});

withBash("tail ends quietly on a closed pipe, and saves no row that it could not write", async () => {
  const db = await createDatabase(http, "piped");
  await db.load(makeIds("doc", 3000));
  const file = useFile();
  expect(await shell(`"$0" "$1" tail piped --checkpoint ${file} | true`)).toMatchObject({ code: 0, stderr: "" });
  expect(tokenIn(file)).toBe("0");
  expect(await shell(`"$0" "$1" tail piped | head -1`)).toMatchObject({ code: 0, stderr: "" });
});

test("a rollback and a 410 have exit codes of their own, and leave the checkpoint", async () => {
  const db = await createDatabase(http, "lost");
  const [{ rev }] = await db.write(["gone", "kept"]);
  const { last_seq: old } = await db.changes();
  const file = useFile(old);
  await (await createDatabase(http, "other")).write(["new"]);
  const tailOther = (...flags) => run("tail", "other", "--no-follow", "--checkpoint", file, ...flags);
  expect(await tailOther()).toMatchObject({ code: 5, stdout: "", stderr: expect.stringContaining("Rollback") });

  await db.write([{ _id: "gone", _rev: rev, _deleted: true }]);
  await db.untilReplicated();
  await http.post("/lost/_trim", { through: "now" });
  await until(async () => (await http.get("/lost/_changes", { since: old })).status === 410);
  expect(await run("tail", "lost", "--checkpoint", file)).toMatchObject({ code: 6, stdout: "" });
  expect((await run("token", "lost", old)).code).toBe(6);
  expect(tokenIn(file)).toBe(old);

  expect(await tailOther("--accept-rollback")).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('"id":"new"'),
  });
});

test("token shows the vector and how far behind it is", async () => {
  const db = await createDatabase(http, "behind", { q: 1 });
  await db.write(["a", "b"]);
  const { last_seq } = await db.changes();
  const [{ rev }] = await db.write(["c", "d"]);
  await db.write([{ _id: "c", _rev: rev }]);
  expect(linesOf(await run("token", "behind", last_seq, "--json"))).toMatchObject([
    { ranges: [{ seq: 2, head: 5, behind: 3 }], behind: 3, pending: 2 },
  ]);
  expect((await run("token", "behind", `"${last_seq}"`)).stdout).toContain("Writes behind: 3. Rows to read: 2.");
  expect(await run("token", "behind", "1-x")).toMatchObject({ code: 1, stderr: expect.stringContaining("damaged") });
});

test("tail and token keep to the ranges that they are given", async () => {
  const db = await createDatabase(http, "shared", { q: 2 });
  await db.write(makeIds("doc", 20));
  const file = useFile();
  const rows = linesOf(await run("tail", "shared", "--no-follow", "--ranges", "1", "--checkpoint", file));
  expect(idsOf(rows)).toEqual(idsOf((await db.changes({ ranges: "1" })).results));

  const [own, other, unknown] = await Promise.all(
    ["80000000-FFFFFFFF", "0", "2"].map((ranges) => run("token", "shared", tokenIn(file), "--ranges", ranges)),
  );
  expect(own.stdout).toContain("It is up to date.");
  expect(other.stdout).toContain(`Writes behind: ${20 - rows.length}. Rows to read: ${20 - rows.length}.`);
  expect(unknown).toMatchObject({ code: 1, stdout: "", stderr: expect.stringContaining("from 0 to 1") });
});

test("status shows owners, watermarks, and the lag of a node that is down", async () => {
  const db = await createDatabase(http, "watched", { q: 1 });
  await db.write(["a"]);
  await db.untilReplicated();
  expect(await run("status")).toMatchObject({
    code: 0,
    stdout: expect.stringMatching(/^watched +00000000-ffffffff +node\d +1 +2 +1 /m),
  });

  const [{ owner }] = Object.values(await db.ranges());
  const victim = cluster.nodes.find((node) => node !== owner);
  await cluster.kill(victim);
  await cluster.untilLive();
  await db.write(["b", "c"]);
  const result = await run("status", "watched", "--json");
  expect(result.code).toBe(4);
  expect(linesOf(result)[0].ranges).toMatchObject([
    { owner, copies: { [owner]: { high: 4, lag: 0 }, [victim]: { live: false, lag: 2 } } },
  ]);
  await cluster.kill(COORDINATOR);
  expect((await run("status")).code).toBe(2);
});

test("demo misses and repeats nothing, and leaves nothing behind", async () => {
  const dir = useDir();
  const result = await useProcess(shardfeed(["demo", "--json"], { env: { TMPDIR: dir } })).ended();
  expect(result).toMatchObject({ code: 0, stderr: "" });
  expect(linesOf(result)).toMatchObject([200, 400, 600, 800, 1000].map((read) => ({ read, missed: 0, repeated: 0 })));
  expect(readdirSync(dir)).toEqual([]);
});
