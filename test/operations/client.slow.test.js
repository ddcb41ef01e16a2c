// `shardfeed/client` and `consume` against a real cluster: through an outage, in a browser, and after a trim.
import { join } from "node:path";
import { Shardfeed } from "shardfeed/client";
import { expect, onTestFinished, test } from "vitest";
import { hasChromium, startBrowser } from "../support/browser.js";
import { COORDINATOR, until } from "../support/cluster.js";
import { createDatabase, idsOf, makeIds } from "../support/database.js";
import { useProcess } from "../support/fixtures.js";
import { ROOT, shardfeed } from "../support/processes.js";
import { sharedCluster } from "../support/shared-cluster.js";

const withAdmin = (url) => url.replace("//", "//admin:secret@");

test("a feed and a worker outlive the coordinator", async () => {
  const cluster = await sharedCluster();
  const db = await createDatabase(cluster.http, "outage");
  const database = new Shardfeed(withAdmin(cluster.url)).database("outage");
  const stop = new AbortController();
  onTestFinished(() => stop.abort());
  const [followed, handled] = [[], new Set()];
  await database.consumer("c").create({ lease: 2 });
  const follow = async () => {
    for await (const row of database.changes({ signal: stop.signal })) followed.push(row);
  };
  const handler = ({ rows }) => rows.map(({ id }) => handled.add(id));
  const running = [follow(), database.consumer("c").run(handler, { concurrency: 3, signal: stop.signal })];

  await db.write(makeIds("before", 20));
  await until(() => followed.length >= 20 && handled.size === 20);
  await cluster.restart(COORDINATOR);
  await db.write(makeIds("after", 20));
  await until(() => followed.length >= 40 && handled.size === 40);
  stop.abort();
  await Promise.all(running);
  expect(idsOf(followed)).toEqual([...makeIds("after", 20), ...makeIds("before", 20)]);
});

test("a reset ends the command that holds a batch, and a forced trim ends `consume`", async () => {
  const { http, url } = await sharedCluster();
  const db = await createDatabase(http, "halted", { q: 1 });
  const [{ rev }] = await db.write(["gone", "kept"]);
  const start = (...args) => useProcess(shardfeed(args, { env: { SHARDFEED_URL: withAdmin(url) } }));
  await start("consumers", "create", "halted", "c", "--lease", 2).ended();

  const worker = start("consume", "halted", "c", "--exec", "echo began; sleep 600");
  await worker.printed(/began/);
  await start("consumers", "reset", "halted", "c", "--since", "now").ended();
  await until(() => worker.stderr.includes("lost its lease"));
  worker.signal("SIGTERM");
  expect((await worker.ended()).code).toBe(0);

  await db.write([{ _id: "gone", _rev: rev, _deleted: true }]);
  await db.untilReplicated();
  await http.post("/halted/_trim", { through: "now", force: true });
  await until(async () => (await http.read("/halted/_consumers/c")).halted);
  expect((await start("consume", "halted", "c", "--exec", "true").ended()).code).toBe(6);
  expect((await start("consumers", "list", "halted").ended()).stdout).toContain("halted: since_trimmed");
});

test.runIf(hasChromium("the client in a browser"))("a browser follows a feed, and runs a worker", async () => {
  const { http, url } = await sharedCluster();
  await (await createDatabase(http, "browsed")).write(["a", "b"]);
  const browser = await startBrowser();
  onTestFinished(() => browser.close());
  const page = await browser.newPage();
  await page.route(`${url}/page`, (route) => route.fulfill({ contentType: "text/html", body: "" }));
  await page.route(`${url}/client/*`, (route) => {
    const file = route.request().url().split("/").at(-1);
    return route.fulfill({ path: join(ROOT, "packages/client/dist", file) });
  });
  await page.goto(`${url}/page`);

  // The script is text, because the test runner would rewrite the `import` in a function.
  const [followed, handled] = await page.evaluate(`(async () => {
    const { Shardfeed } = await import("/client/index.js");
    const database = new Shardfeed("${withAdmin(url)}").database("browsed");
    const [followed, handled] = [[], []];
    for await (const row of database.changes({ limit: 2 })) followed.push(row);
    await database.consumer("c").create();
    await database.consumer("c").run(({ rows }) => handled.push(...rows), { follow: false });
    return [followed, handled];
  })()`);
  expect(idsOf(followed)).toEqual(["a", "b"]);
  expect(idsOf(handled)).toEqual(["a", "b"]);
});
