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

  const isInView = (selector) =>
    page
      .locator(selector)
      .first()
      .evaluate((element) => {
        const { left, right } = element.getBoundingClientRect();
        return left >= 0 && right <= innerWidth && element.scrollWidth <= element.clientWidth;
      });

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

  async function untilAllIsUnknown() {
    await eventually(() => texts("#nodes li")).toEqual(cluster.nodes.map((node) => `? ${node} unknown`));
    await eventually(() => text("#problem")).toContain("does not answer");
    for (const part of ["#summary", "#verdict"]) await eventually(() => text(part)).toContain("unknown");
    await eventually(() => texts("#consumers dd")).toEqual(new Array(5).fill("unknown"));
  }

  test("it shows nothing before a sign-in, and then waits for a first database", async () => {
    await cluster.http.put("/_users");
    await cluster.http.put("/_users/org.couchdb.user:ann", { name: "ann", type: "user", roles: [], password: "pw" });
    await page.goto(`${cluster.url}/_ui`);
    await signIn("wrong");
    await eventually(() => text("#refusal")).toMatch(/incorrect/);
    expect(await page.content()).not.toContain("node1");
    await shoot("sign-in");
    await signIn("secret");
    await page.getByText("There is no database yet").waitFor();
    await eventually(() => texts("#nodes li")).toEqual(["✓ node1", "✓ node2", "✓ node3"]);

    await page.getByLabel("Database").selectOption("_users");
    await eventually(() => texts("#feed .id")).toContain("org.couchdb.user:ann");
    expect(await page.content()).not.toMatch(/derived_key|salt/);

    await page.goto(`${cluster.url}/_ui`);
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
    await cluster.http.put("/orders/_consumers/search", {});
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

  test("stand-ins follow the placement through two kills, and a lost majority is never called caught up", async () => {
    await cluster.http.put("/outage", undefined, { q: 1 });
    await write("outage", 1, 3);
    const [[first, second, third]] = Object.values((await cluster.http.read("/outage/_shards")).shards);
    await eventually(async () => Object.values((await cluster.http.read("/outage/_ranges")).ranges)[0].stable).toBe(3);
    const { last_seq: token } = await cluster.http.read("/outage/_changes");
    await cluster.kill(first);
    await open("outage");
    await eventually(() => texts("#grid .stand-in small")).toEqual([`lag 0 · for ${first}`]);
    await eventually(() => text("#stand-ins")).toBe(`${second} stands in for ${first} in 00000000-ffffffff.`);

    await cluster.kill(second);
    await eventually(() => text("#stand-ins")).toBe(`${third} stands in for ${first} in 00000000-ffffffff.`);
    await eventually(() => texts("#grid .stand-in small")).toEqual([`lag 0 · for ${first}`]);
    await eventually(() => text("#summary.bad")).toContain("The majority is lost in 1 range");
    await place(token);
    await eventually(() => text("#verdict")).toContain("How far it is behind is unknown. The majority is lost");
    for (const id of ["a", "b", "c", "d"]) expect((await cluster.http.put(`/outage/${id}`, {})).status).toBe(202);
    await eventually(() => text("#verdict")).toContain("It is at least 4 writes behind");
    await shoot("no-majority");

    await cluster.startAll();
    await eventually(() => text("#verdict")).toContain("It is 4 writes behind");
    await eventually(() => text("#stand-ins")).toBe("");
  });

  test("a placed token that a trim overtakes is said to get 410", async () => {
    await cluster.http.put("/trimmed", undefined, { q: 1 });
    const { rev } = (await cluster.http.put("/trimmed/a", {})).body;
    await open("trimmed");
    await place((await cluster.http.read("/trimmed/_changes")).last_seq);
    await cluster.http.delete(`/trimmed/a?rev=${rev}`);
    await eventually(() => text("#verdict")).toContain("1 write behind");
    await eventually(async () => (await cluster.http.post("/trimmed/_trim", { through: "now" })).status).toBe(200);
    await eventually(() => text("#verdict")).toBe("✕ The database was trimmed past it. A feed from it gets 410.");
  });

  test("a reshard is shown while it waits, and a placed token follows the split", async () => {
    await cluster.http.put("/split", undefined, { q: 1 });
    await write("split", 0, 4);
    await open("split");
    await place((await cluster.http.read("/split/_changes")).last_seq);
    await write("split", 4, 5);
    await eventually(() => text("#verdict")).toContain("5 writes behind");
    await cluster.kill("node3");
    await cluster.http.post("/split/_reshard", { q: 3 });
    await eventually(() => text("#reshard")).toMatch(/to 3 ranges with 3 copies each: preparing.*node3 to connect/);
    await shoot("reshard");
    await cluster.start("node3");

    await eventually(() => text("#moves")).toContain("The ranges were split, from 1 into 3.");
    await eventually(() => text("#reshard")).toBe("");
    await eventually(() => text("#verdict")).toBe("◆ It has 5 rows to read.");
    expect(await countOf("#grid .named")).toBe(3);
  });

  test("a large database opens on its newest rows, and one that is created again loses the old ones", async () => {
    await cluster.http.put("/again", undefined, { q: 1 });
    for (let from = 1; from < 1000; from += 250) await write("again", from, 250);
    await open("again");
    await eventually(() => texts("#feed .id")).toEqual(Array.from({ length: 50 }, (_, age) => `order-${1000 - age}`));
    expect(await text("#feed")).toContain("about 950 older rows");
    await page.locator("#feed button").first().click();
    await eventually(() => text("#verdict")).toContain("caught up");

    // A poll is held back, so that none sees the database missing.
    let heldPoll;
    await page.route(/_membership/, (route) => {
      if (heldPoll) return route.continue();
      heldPoll = route;
    });
    await eventually(() => heldPoll).toBeDefined();
    await cluster.http.delete("/again");
    await cluster.http.put("/again", undefined, { q: 1 });
    await cluster.http.put("/again/fresh", {});
    await heldPoll.continue();
    await eventually(() => texts("#feed .id")).toEqual(["fresh"]);
    await eventually(() => text("#verdict")).toBe("");
    await page.unrouteAll({ behavior: "wait" });
  });

  test("on a phone, long ids and range names stay in view, and the token box is a few Tab presses away", async () => {
    const id = `invoice:${"0123456789abcdef".repeat(6)}:end`;
    await cluster.http.put(`/again/${id}`, { note: "long ".repeat(40) });
    await open("again");
    await eventually(() => text("#feed .id")).toContain(id);
    const stops = [];
    while (stops.length < 3) {
      await page.keyboard.press("Tab");
      stops.push(await page.evaluate(() => document.activeElement.id));
    }
    expect(stops).toEqual(["databases", "sign-out", "token"]);

    for (const width of [375, 1280]) {
      await page.setViewportSize({ width, height: 860 });
      await page.locator("#grid").evaluate((grid) => grid.parentElement.scrollTo(grid.scrollWidth, 0));
      for (const part of ["html", "#feed .id", "#grid tbody th"]) expect(await isInView(part), part).toBe(true);
      await shoot(`long-id-${width}`);
    }
  });

  const figures = async () => {
    const [titles, values] = [await texts("#consumers dt"), await texts("#consumers dd")];
    return Object.fromEntries(titles.map((title, index) => [title, values[index]]));
  };

  test("a consumer shows its lag, its leases and its parked rows, whose ids and reasons are text", async () => {
    await cluster.http.put("/jobs", undefined, { q: 1 });
    await cluster.http.put(`/jobs/${encodeURIComponent(MARKUP)}`, {});
    await write("jobs", 1, 9);
    await open("jobs");
    await eventually(() => text("#consumers-state")).toBe("This database has none.");
    await cluster.http.put("/jobs/_consumers/search", { lease: "30m" });
    await eventually(figures).toMatchObject({ Pending: "10", Leases: "0", Parked: "0" });

    const take = async (body) => (await cluster.http.post("/jobs/_consumers/search/_take", body)).body.batch;
    await page.getByText("Leases and parked rows").press("Enter");
    const failed = [{ id: MARKUP, reason: `No: ${MARKUP}` }];
    const batch = await take({ limit: 100, ack: { batch: await take({ limit: 4 }), failed } });
    await eventually(figures).toMatchObject({ Pending: "6", Leases: "1", Parked: "1" });
    await eventually(() => text(".leases tbody")).toMatch(/6 rows, attempt 1, \d+ min left/);
    await eventually(() => texts(".parked tbody :is(th, td)")).toEqual([MARKUP, `No: ${MARKUP}`]);
    await eventually(() => text("#consumer-alert")).toBe("▲ Consumers that need attention: search.");
    expect(await countOf("#injected, img[src=x]")).toBe(0);
    expect(await countOf("#consumers summary:focus")).toBe(1);
    for (const width of [375, 1280]) {
      await page.setViewportSize({ width, height: 860 });
      for (const part of ["html", ".parked tbody th", ".parked td"]) expect(await isInView(part), part).toBe(true);
      await shoot(`consumer-${width}`);
    }

    await cluster.http.post("/jobs/_consumers/search/_ack", { batch });
    await cluster.http.post("/jobs/_consumers/search/_retry", {});
    await cluster.http.post("/jobs/_consumers/search/_ack", { batch: await take({}) });
    await eventually(() => text("#consumers .state")).toBe("✓ It is caught up.");
    await eventually(() => text("#consumer-alert")).toBe("");
  });

  test("a consumer's lag is unknown without a majority, and one that is halted says why", async () => {
    await Promise.all(cluster.nodes.slice(1).map((node) => cluster.kill(node)));
    await eventually(figures).toMatchObject({ Pending: "unknown", Lag: "unknown" });
    await eventually(() => text("#consumers .state")).toMatch(/unknown/i);
    await shoot("consumer-unknown");
    await cluster.startAll();
    await eventually(figures).toMatchObject({ Pending: "0", Lag: "0 s" });

    const { _rev } = await cluster.http.read("/jobs/order-1");
    await cluster.http.delete(`/jobs/order-1?rev=${_rev}`);
    await eventually(figures).toMatchObject({ Pending: "1" });
    const trim = async () => (await cluster.http.post("/jobs/_trim", { through: "now", force: true })).status;
    await eventually(trim).toBe(200);
    await eventually(() => text("#consumers .state.bad")).toMatch(/^✕ Halted until it is reset \(since_trimmed\)\. \w/);
    await shoot("consumer-halted");
  });

  test("256 ranges and a flood of rows stay bounded", async () => {
    await cluster.http.put("/wide", undefined, { q: 256 });
    await write("wide", 1, 400);
    await page.emulateMedia({ colorScheme: "dark" });
    await open("wide");
    await eventually(() => countOf("#grid tbody tr")).toBe(256);
    await eventually(() => text("#feed")).toContain("about 350 older rows");
    await shoot("wide");

    await open("orders");
    await eventually(() => text("#feed-state")).toContain("newest first");
    await write("orders", 53, 70);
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
    await eventually(figures).toMatchObject({ Pending: "122" });
    await cluster.kill("coordinator");
    await untilAllIsUnknown();
    await shoot("no-coordinator");
    await place("0");
    await cluster.start("coordinator");
    await write("orders", 123, 1);
    await eventually(() => text("#feed tbody tr:first-child .id")).toBe("order-123");
    await eventually(() => text("#problem")).toBe("");

    await eventually(() => text("#verdict")).toContain("That is no token");
    await eventually(() => text("#feed-state")).toContain("newest first");

    cluster.freeze("coordinator");
    await untilAllIsUnknown();
    await page.getByRole("button", { name: "Sign out" }).click();
    expect(await page.content()).not.toMatch(/node1|order-/);
    await eventually(() => text("#problem")).toContain("You are not signed out yet");
    cluster.thaw("coordinator");
    await page.getByLabel("Password").waitFor();
  });

  test("a page that opens in an outage recovers, and so does the sign-in form", async () => {
    await page.route(/_session/, (route) => route.abort());
    await eventually(() => text("#problem")).toContain("does not answer");
    await signIn("secret");
    await eventually(() => text("#sign-in")).toContain("does not answer");
    await page.unrouteAll({ behavior: "wait" });
    await eventually(() => text("body")).not.toContain("does not answer");

    await page.route(/_session/, (route) => route.abort());
    await page.reload();
    await eventually(() => text("#problem")).toContain("does not answer");
    await page.unrouteAll({ behavior: "wait" });
    await page.getByLabel("Password").waitFor();
    await eventually(() => text("#problem")).toBe("");
  });
});
