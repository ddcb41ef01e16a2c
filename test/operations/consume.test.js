// `consume`, `consumers` and the examples of the consumers' guide, as real processes.
import { once } from "node:events";
import { mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { text as readText } from "node:stream/consumers";
import Sqlite from "libsql";
import { Shardfeed } from "shardfeed/client";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import { until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useDir, useProcess } from "../support/fixtures.js";
import { BIN, Process, ROOT, shardfeed } from "../support/processes.js";
import { hasProgram } from "../support/programs.js";
import { sharedCluster } from "../support/shared-cluster.js";

const GUIDE = readFileSync(join(ROOT, "docs/guides/consumers.md"), "utf8");
const GUIDE_URL = "http://127.0.0.1:5984";
const BIG = '"n":12345678901234567890,"s":"é😀"';
const hasShellTools = ["bash", "curl"].every((program) => hasProgram(program, "the commands of the consumers' guide"));

let http;
let url;
beforeAll(async () => {
  const cluster = await sharedCluster();
  http = cluster.http;
  url = cluster.url.replace("//", "//admin:secret@");
});

const start = (args, { cwd, env } = {}) => useProcess(shardfeed(args, { cwd, env: { SHARDFEED_URL: url, ...env } }));
const run = (...args) => start(args).ended();
const blocksOf = (language) =>
  [...GUIDE.matchAll(/^```(\w*)\n(.*?)^```/gms)].filter((match) => match[1] === language).map((match) => match[2]);

/** A database of one range, with the consumer "c". */
async function prepare(name, docs, settings) {
  const db = await createDatabase(http, name, { q: 1 });
  await db.write(docs);
  const consumer = new Shardfeed(url).database(name).consumer("c");
  await consumer.create({ includeDocs: true, ...settings });
  return consumer;
}

test("a command gets rows unaltered, and a poison row is parked with its reason until it is retried", async () => {
  const consumer = await prepare("poisoned", ["poison"], { maxAttempts: 1 });
  await http.put("/poisoned/big", `{${BIG}}`);
  const script = 'rows=$(cat); case $rows in *poison*) echo "Bad row" >&2; exit 1;; esac; echo "$SHARDFEED_DB $rows"';
  const { code, stdout } = await run("consume", "poisoned", "c", "--no-follow", "--exec", script);
  expect(code).toBe(0);
  expect(stdout).toMatch(/^poisoned \{"seq":.*"id":"big".*\}\n$/);
  expect(stdout).toContain(BIG);
  expect((await run("consumers", "show", "poisoned", "c")).stdout).toMatch(/^poison +.*status 1: Bad row$/m);

  expect((await run("consumers", "retry", "poisoned", "c")).stdout).toBe("1 document will be delivered again.\n");
  const again = [];
  await consumer.run(({ rows }) => again.push(...rows), { follow: false });
  expect(idsOf(again)).toEqual(["poison"]);
  expect((await run("consumers", "delete", "poisoned", "c")).code).toBe(0);
  await expect(consumer.info()).rejects.toMatchObject({ status: 404 });
});

test("a missing command parks nothing, a broken one parks a few, and one that reads nothing is acked", async () => {
  const docs = makeIds("doc", 4).map((_id) => ({ _id, text: "x".repeat(200_000) }));
  const consumer = await prepare("broken", docs, { maxAttempts: 1 });
  const consume = (...flags) => start(["consume", "broken", "c", "--no-follow", ...flags]);
  expect(await consume("--exec", "./missing").ended()).toMatchObject({ code: 1, stderr: expect.stringMatching(/127/) });
  expect(await consumer.info()).toMatchObject({ pending: 4, parked: 0, leased: 0 });

  const broken = consume("--exec", "exit 1", "--batch-size", 1, "--park-streak", 1);
  await until(() => broken.stderr.includes("no more is parked"));
  broken.signal("SIGTERM");
  await broken.ended();
  expect(await consumer.info()).toMatchObject({ pending: 3, parked: 1 });

  expect(await consume("--exec", "true").ended()).toMatchObject({ code: 0, stderr: "" });
  expect(await consumer.info()).toMatchObject({ pending: 0, parked: 1 });
});

test("Ctrl-C lets the command finish, and its batch is acked", async () => {
  const consumer = await prepare("stopped", ["a"]);
  const cwd = useDir();
  const worker = start(["consume", "stopped", "c", "--exec", "echo began; until [ -e go ]; do sleep 0.05; done"], {
    cwd,
  });
  await worker.printed(/began/);
  worker.signal("SIGINT", { group: true });
  writeFileSync(join(cwd, "go"), "");
  expect(await worker.ended()).toMatchObject({ code: 0, stderr: "" });
  expect(await consumer.info()).toMatchObject({ pending: 0, leased: 0 });
});

test("a command that outruns its time is ended, and is not acked even if it exits with 0", async () => {
  const consumer = await prepare("hung", ["a"], { maxAttempts: 1 });
  await run("consume", "hung", "c", "--no-follow", "--timeout", 1, "--exec", "trap 'exit 0' TERM; sleep 600 & wait");
  expect(await consumer.parked()).toEqual([{ id: "a", reason: "The command was ended, because it ran for 1 s." }]);
});

test("posts are signed, and an endpoint parks only the rows that it blames", async () => {
  const consumer = await prepare("posted", ["refused", "named"], { maxAttempts: 1 });
  await http.put("/posted/big", `{${BIG}}`);
  const { isGenuine } = await import(`data:text/javascript,${encodeURIComponent(blocksOf("js")[0])}`);
  const posts = [];
  const outages = { named: ["reset", 500], big: [401, 404, 429] };
  const endpoint = createServer(async (req, res) => {
    const body = await readText(req);
    posts.push({ body, headers: req.headers, path: req.url });
    const [{ id }] = JSON.parse(body).results;
    const status = id === "refused" ? 422 : (outages[id].shift() ?? 200);
    if (status === "reset") req.socket.destroy();
    else res.writeHead(status).end(id === "named" ? '{"failed":[{"id":"named","reason":"No."}]}' : "");
  }).listen(0, "127.0.0.1");
  onTestFinished(() => endpoint.close());
  await once(endpoint, "listening");

  const target = `http://127.0.0.1:${endpoint.address().port}/hook/?key=hidden`;
  const args = ["consume", "posted", "c", "--no-follow", "--batch-size", 1, "--post", target];
  const result = await start(args, { env: { SHARDFEED_POST_SECRET: "s3cret" } }).ended();
  expect(result).toMatchObject({ code: 0, stderr: expect.not.stringContaining("hidden") });
  expect(idsOf(await consumer.parked())).toEqual(["named", "refused"]);
  expect(outages).toEqual({ named: [], big: [] });
  const { body, headers, path } = posts.at(-1);
  expect(body).toContain(BIG);
  expect(JSON.parse(body)).toMatchObject({ db: "posted", consumer: "c", fence: expect.any(Number) });
  expect([path, headers.authorization]).toEqual(["/hook/?key=hidden", undefined]);
  expect([isGenuine(headers, body, "s3cret"), isGenuine(headers, `${body} `, "s3cret")]).toEqual([true, false]);
});

test.runIf(hasShellTools)("the guide's commands do what it says", async () => {
  const cwd = useDir();
  const script = `shardfeed() { "$0" "${BIN}" "$@"; }\n${blocksOf("sh").join("").replace(GUIDE_URL, url)}`;
  const options = { cwd, env: { SHARDFEED_URL: url, no_proxy: "127.0.0.1" } };
  const result = await useProcess(new Process("bash", ["-euc", script, process.execPath], options)).ended();
  expect(result).toMatchObject({ code: 0, stderr: "", stdout: expect.not.stringContaining('"error"') });
  expect(JSON.parse(readFileSync(join(cwd, "archive.jsonl"), "utf8")).doc.title).toBe("Emma");
  expect(result.stdout).toMatch(/^archive +1 .* behind$/m);
  expect(result.stdout).toMatch(/^mail +0 .* caught up$/m);
  await http.delete("/books");
});

test("the guide's workers keep a search table equal to the database, and respect a later fence", async () => {
  const cwd = useDir();
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(ROOT, join(cwd, "node_modules/shardfeed"));
  symlinkSync(join(ROOT, "node_modules/libsql"), join(cwd, "node_modules/libsql"));
  writeFileSync(join(cwd, "worker.mjs"), blocksOf("js")[1].replace(GUIDE_URL, url));
  const db = await createDatabase(http, "books");
  const written = await db.write(makeIds("book", 60).map((_id) => ({ _id, title: "first edition" })));
  const workers = [1, 2, 3].map(() => useProcess(new Process(process.execPath, ["worker.mjs"], { cwd })));
  const untilCaughtUp = () =>
    until(async () => {
      expect(workers.filter(({ exit }) => exit).map(({ output }) => output)).toEqual([]);
      return JSON.parse((await http.get("/books/_consumers/search")).text).pending === 0;
    });
  await untilCaughtUp();

  const sql = new Sqlite(join(cwd, "search.db"));
  onTestFinished(() => sql.close());
  // To this document, every worker is one that woke up late.
  sql.exec("PRAGMA busy_timeout = 60000; UPDATE fences SET fence = fence * 2 WHERE id = 'book1'");
  const edit = ({ id, rev }, index) => ({ _id: id, _rev: rev, title: "second edition", _deleted: index >= 40 });
  await db.write([...written.map(edit), { _id: "untitled" }]);
  await untilCaughtUp();

  const search = (word) => idsOf(sql.prepare("SELECT id FROM search WHERE search MATCH ?").all(word));
  expect(search("first")).toEqual(["book1"]);
  expect(search("second")).toEqual(idsOf(written.slice(1, 40)));
  expect((await http.read("/books/_consumers/search/_parked")).results).toEqual([
    { id: "untitled", reason: "It has no title." },
  ]);
});
