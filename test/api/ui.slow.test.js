// The page, in a real browser. With SCREENSHOTS=DIR it leaves pictures there.
import { join } from "node:path";
import { afterAll, afterEach, beforeAll, describe, expect, test } from "vitest";
import { hasChromium, startBrowser } from "../support/browser.js";
import { Client } from "../support/cluster.js";
import { sharedCluster } from "../support/shared-cluster.js";

const MARKUP = '<img src=x onerror="document.title=1"><b id=injected>';
const eventually = (read) => expect.poll(read, { interval: 100 });

let cluster;
beforeAll(async () => {
  cluster = await sharedCluster();
});

test("the page is refused to a stranger, has a strict policy, and serves only its own files", async () => {
  const stranger = new Client(cluster.url);
  expect((await stranger.get("/_ui")).status).toBe(401);
  const { status, headers } = await cluster.http.get("/_ui/");
  expect([status, headers["content-type"]]).toEqual([200, "text/html; charset=utf-8"]);
  expect(headers["content-security-policy"]).toMatch(/^default-src 'none'; script-src 'self';/);
  for (const name of ["missing.js", "..%2Fdist%2Findex.js", "%00.js", "constructor"]) {
    expect((await stranger.get(`/_ui/${name}`)).status).toBe(404);
  }
});

describe.skipIf(!hasChromium("the tests of /_ui"))("in Chromium", () => {
  let browser;
  let page;
  const faults = [];
  beforeAll(async () => {
    browser = await startBrowser();
    page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => /Content.Security|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith(`${cluster.url}/`) || faults.push(request.url()));
  });
  afterEach(() => expect(faults.splice(0)).toEqual([]));
  afterAll(() => browser?.close());

  const texts = (selector) => page.locator(selector).allTextContents();
  const text = async (selector) => (await texts(selector)).join("\n");
  const countOf = (selector) => page.locator(selector).count();
  const open = (db) => page.goto(`${cluster.url}/_ui?${new URLSearchParams({ db })}`);
  const shoot = (name) =>
    process.env.SCREENSHOTS && page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage: true });

  async function write(db, from, length) {
    const orderOf = (n) => ({ _id: `order-${n}`, item: ["tea", "rice", "figs"][n % 3], quantity: (n % 7) + 1 });
    const docs = Array.from({ length }, (_, index) => orderOf(from + index));
    expect((await cluster.http.post(`/${db}/_bulk_docs`, { docs })).status).toBe(201);
  }

  async function signIn(password) {
    await page.getByLabel("Name").fill("admin");
    await page.getByLabel("Password").fill(password);
    await page.getByRole("button", { name: "Sign in" }).click();
  }

  async function place(token) {
    await page.getByLabel("Place a token").fill(token);
    await page.getByRole("button", { name: "Place", exact: true }).click();
  }

  test("it shows nothing before a sign-in, and then waits for a first database", async () => {
    await page.goto(`${cluster.url}/_ui`);
    await signIn("wrong");
    await eventually(() => text("#refusal")).toMatch(/incorrect/);
    expect(await page.content()).not.toContain("node1");
    await shoot("sign-in");
    await signIn("secret");
    await page.getByText("There is no database yet").waitFor();
    expect(await texts("#nodes li")).toEqual(["✓ node1", "✓ node2", "✓ node3"]);

    await cluster.http.put("/a%2Fb", undefined, { q: 1, n: 2 });
    await eventually(() => texts("#grid tbody th")).toEqual(["00000000-ffffffff"]);
    expect(await text("#grid tbody")).toContain("no copy");
  });

  test("ids, documents and node names are text", async () => {
    const body = `{"html":${JSON.stringify(MARKUP)},"big":12345678901234567890}`;
    await cluster.http.put(`/a%2Fb/${encodeURIComponent(MARKUP)}`, body);
    await eventually(() => texts("#feed .id")).toEqual([MARKUP]);
    expect(await texts("#feed summary")).toEqual([body]);
    await shoot("one-range");

    // No real node can have such a name, so the answers are altered on their way.
    await page.route(/_ranges|_membership|_seq/, async (route) => {
      const answer = await cluster.http.get(new URL(route.request().url()).pathname);
      await route.fulfill({ body: answer.text.replaceAll(/node(?=\d)/g, JSON.stringify(MARKUP).slice(1, -1)) });
    });
    await page.reload();
    for (const part of ["#nodes", "#grid thead", "#grid .branch text", "#feed .served"]) {
      await eventually(() => text(part)).toContain(MARKUP);
    }
    expect(await countOf("#injected, img[src=x]")).toBe(0);
    await page.unrouteAll({ behavior: "wait" });
  });

  test("when a node is killed, its ranges move, and the feed goes on from other copies", async () => {
    await cluster.http.put("/orders", undefined, { q: 4 });
    await write("orders", 1, 40);
    await page.getByLabel("Database", { exact: false }).selectOption("orders");
    await eventually(() => countOf("#feed .id")).toBe(40);
    const { last_seq: token } = await cluster.http.read("/orders/_changes");
    const rangesNow = async () => Object.entries((await cluster.http.read("/orders/_ranges")).ranges);
    const [name, { owner: victim }] = (await rangesNow())[0];
    const cellOf = (node) => text(`#grid tbody tr:first-child td:nth-of-type(${cluster.nodes.indexOf(node) + 1})`);
    await eventually(() => cellOf(victim)).toBe("★ ownerlag 0");

    await cluster.kill(victim);
    await write("orders", 41, 12);
    const [, { owner: heir, durable, copies }] = (await rangesNow())[0];
    await eventually(() => text("#moves")).toMatch(new RegExp(`${name}.* from ${victim}, which is down, to ${heir}`));
    await eventually(() => cellOf(heir)).toBe(`★ ownerlag 0 · for ${victim}`);
    await eventually(() => cellOf(victim)).toBe(`✕ downlag ${durable + 1 - copies[victim].high}`);
    await eventually(() => texts("#grid tbody tr:first-child .branch text")).toEqual([victim, heir]);
    expect(await countOf("#grid tbody tr:first-child .fork")).toBe(1);
    await eventually(() => countOf("#feed .id")).toBe(52);
    expect(new Set(await texts("#feed .id")).size).toBe(52);
    const served = await texts("#feed .served");
    expect(served.slice(12)).toContain(victim);
    expect(served.slice(0, 12)).not.toContain(victim);
    expect(served.slice(0, 12)).toContain(`${heir} was ${victim}`);

    await place(token);
    await eventually(() => text("#verdict")).toMatch(new RegExp(`12 writes behind.* stands in for ${victim}`));
    expect(await countOf("#grid .token:not(.adrift)")).toBe(4);
    await shoot("ui");

    await cluster.start(victim);
    await eventually(() => text("#moves")).toContain(`from ${heir} to ${victim}`);
    await eventually(() => text("#summary")).toContain("every copy is live and current");
  });

  test("a bad token is explained, and a row's token is placed by a click", async () => {
    await place("12-nonsense");
    await eventually(() => text("#verdict")).toMatch(/^✕ .*token/);
    expect(await countOf("#grid .token")).toBe(0);
    await page.locator("#feed button").first().click();
    await eventually(() => text("#verdict")).toContain("caught up");
  });

  test("256 ranges and a flood of rows stay bounded", async () => {
    await cluster.http.put("/wide", undefined, { q: 256 });
    await write("wide", 1, 400);
    await page.emulateMedia({ colorScheme: "dark" });
    await open("wide");
    await eventually(() => countOf("#grid tbody tr")).toBe(256);
    await eventually(() => text("#feed")).toContain("skipped about 375 rows");
    await shoot("wide");

    await write("orders", 53, 70);
    await open("orders");
    await eventually(() => text("#feed tbody tr:first-child button")).toBe("122-…");
    expect(await countOf("#feed tbody tr")).toBe(100);
  });

  test("with no node left, it does not claim to know where a token stands", async () => {
    await page.locator("#feed button").first().click();
    await eventually(() => text("#verdict")).toContain("caught up");
    await Promise.all(cluster.nodes.map((node) => cluster.kill(node)));
    await eventually(() => text("#summary")).toContain("No copy can serve 4 ranges");
    expect(await text("#verdict")).toContain("unknown");
    expect(await countOf("#grid svg")).toBe(0);
    await cluster.startAll();
  });

  test("it outlasts the coordinator, and forgets everything on signing out", async () => {
    await cluster.kill("coordinator");
    await eventually(() => text("#problem")).toContain("does not answer");
    await cluster.start("coordinator");
    await write("orders", 123, 1);
    await eventually(() => text("#feed tbody tr:first-child .id")).toBe("order-123");
    await eventually(() => text("#problem")).toBe("");

    await page.getByRole("button", { name: "Sign out" }).click();
    await page.getByLabel("Password").waitFor();
    expect(await page.content()).not.toMatch(/node1|order-/);
  });
});
