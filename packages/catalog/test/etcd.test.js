// The etcd store on a real etcd: lost answers, broken watches, outages, restores, TLS and authentication.
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer, request } from "node:http";
import { Catalog } from "@shardfeed/catalog";
import { afterAll, beforeAll, beforeEach, describe, expect, onTestFinished, test } from "vitest";
import { base64, hasEtcd, startEtcd } from "../../../test/support/etcd.js";
import { usePorts } from "../../../test/support/fixtures.js";
import { until } from "../../../test/support/until.js";
import { recordOf, set, useEtcdStore } from "./stores.js";

const UNAVAILABLE = { code: "service_unavailable" };

describe.skipIf(!hasEtcd("the etcd store under failures"))("the etcd store", () => {
  let etcd;
  let prefix;
  beforeAll(async () => {
    etcd = await startEtcd();
  });
  beforeEach(() => {
    prefix = `/${randomUUID()}`;
  });
  afterAll(() => etcd?.stop());

  const open = (options) => useEtcdStore({ urls: [etcd.url], prefix, ...options });
  const untilReachable = async (store) => {
    await until(() => store.refresh().then(() => store.sharing.reachable));
  };

  /** A proxy to etcd. `failure` may return "refuse", "hang" or "lose" (the answer). `mute` silences the last watch. */
  async function useProxy() {
    const proxy = { requests: [], failure: () => undefined, mute: () => {} };
    const server = createServer((req, res) => {
      const path = req.url.slice("/v3/".length);
      proxy.requests.push(path);
      const failure = proxy.failure(path);
      if (failure === "refuse") return res.destroy();
      if (failure === "hang") return;
      const upstream = request(etcd.url + req.url, { method: "POST", agent: false }, (answer) => {
        if (failure === "lose") return res.destroy();
        answer.on("error", () => res.destroy()).pipe(res.writeHead(answer.statusCode));
        if (path === "watch") proxy.mute = () => answer.unpipe(res);
      });
      res.on("close", () => upstream.destroy());
      req.pipe(upstream.on("error", () => res.destroy()));
    });
    await once(server.listen(0, "127.0.0.1"), "listening");
    onTestFinished(() => server.close().closeAllConnections());
    return Object.assign(proxy, {
      url: `http://127.0.0.1:${server.address().port}`,
      cut() {
        proxy.failure = () => "refuse";
        server.closeAllConnections();
      },
      heal() {
        proxy.failure = () => undefined;
      },
    });
  }

  test("a refresh sees what another process did before it, and callers share reads", async () => {
    const proxy = await useProxy();
    const [writer, reader] = [await open(), await open({ urls: [proxy.url] })];
    const nested = await open({ prefix: `${prefix}/nested` });
    await set(nested, "other", "1");
    // Nothing comes by the watch, so only a real read can find the change.
    proxy.mute();
    await set(writer, "a", "1");
    await reader.refresh();
    expect(Object.fromEntries(reader.entries)).toEqual({ version: "1", a: "1" });

    proxy.requests.length = 0;
    await Promise.all(Array.from({ length: 200 }, () => reader.refresh()));
    expect(proxy.requests.length).toBeLessThan(5);

    proxy.mute();
    await set(writer, "a", "2");
    await writer.sharing.untilVisibleToAll();
    await reader.sharing.catchUp();
    expect(reader.entries.get("a")).toBe("2");
  });

  test("two processes that race lose no update", async () => {
    const catalogs = [await Catalog.open(await open()), await Catalog.open(await open())];
    const raise = async (catalog) => {
      for (let round = 0; round < 15; round++)
        await catalog.update("db", (now) => recordOf("db", (now?.version ?? 0) + 1));
    };
    await Promise.all(catalogs.map(raise));
    await catalogs[0].refresh();
    expect(catalogs[0].databases.get("db").version).toBe(30);
  });

  test("a watch resumes, and after a compaction reads afresh, without a deleted database coming back", async () => {
    const proxy = await useProxy();
    const writer = await Catalog.open(await open());
    const reader = await Catalog.open(await open({ urls: [proxy.url] }));
    const notified = [];
    reader.onDatabase((_before, after) => notified.push(after?.version));

    proxy.cut();
    for (const version of [1, 2]) await writer.update("db", () => recordOf("db", version));
    proxy.heal();
    await until(() => notified.length === 2);

    proxy.cut();
    await writer.update("db", () => recordOf("db", 3));
    await writer.drop(recordOf("db"));
    const { header } = await etcd.call("kv/range", { key: base64("any") });
    await etcd.call("kv/compaction", { revision: header.revision });
    proxy.heal();
    await until(() => notified.length === 3);
    expect(notified).toEqual([1, 2, undefined]);
  });

  test("a swap whose answer is lost is made once, and reported as made", async () => {
    const proxy = await useProxy();
    const store = await open({ urls: [proxy.url] });
    const failures = ["lose"];
    proxy.failure = (path) => path === "kv/txn" && failures.shift();
    await set(store, "a", "1");
    expect(failures).toEqual([]);

    proxy.failure = (path) => path === "kv/txn" && "lose";
    await expect(set(store, "a", "2")).rejects.toMatchObject({
      ...UNAVAILABLE,
      message: expect.stringMatching(/may or may not/),
    });
    await until(() => store.entries.get("a") === "2");
  });

  test("a member that is dead or silent is skipped", async () => {
    const proxy = await useProxy();
    const [dead] = await usePorts(1);
    const [writer, store] = [await open(), await open({ urls: [`http://127.0.0.1:${dead}`, proxy.url, etcd.url] })];
    proxy.mute();
    proxy.failure = () => "hang";
    await set(writer, "a", "1");
    await until(() => store.entries.get("a") === "1");
    await set(store, "a", "2");
  });

  test("a frozen etcd is noticed by the heartbeat, and then nothing waits for it", async () => {
    const store = await open();
    etcd.freeze();
    try {
      await until(() => !store.sharing.reachable);
      expect(store.sharing.catchUp()).toBeUndefined();
      expect(
        await Promise.race([store.refresh(), new Promise((resolve) => setImmediate(resolve, "waited"))]),
      ).toBeUndefined();
      await expect(set(store, "a", "1")).rejects.toMatchObject(UNAVAILABLE);
    } finally {
      etcd.thaw();
    }
    await untilReachable(store);
    await set(store, "a", "1");
  });

  test("thousands of databases move to etcd, also if that is interrupted, and load again", async () => {
    const names = Array.from({ length: 3000 }, (_, index) => `db${index}`);
    const embedded = new Map(names.map((name) => [`database/${name}`, JSON.stringify(recordOf(name))]));
    embedded.set("version", "1").set("server", "ours");
    const proxy = await useProxy();
    let batches = 0;
    proxy.failure = (path) => (batches > 3 || (path === "kv/txn" && ++batches > 3)) && "refuse";
    const disk = new Map(embedded);
    await (await open({ urls: [proxy.url], disk })).close();
    const partial = await open();
    expect(disk).toEqual(embedded);
    expect(partial.entries.size).toBeGreaterThan(100);
    expect(partial.entries.has("server")).toBe(false);

    await open({ disk });
    expect((await open()).entries).toEqual(embedded);
    await expect(open({ disk: new Map([["server", "theirs"]]) })).rejects.toThrow(/cluster ours.*cluster theirs/);
  });

  test("an etcd that is restored or emptied is repaired, and no listener sees old values", async () => {
    const store = await open();
    const catalog = await Catalog.open(store);
    await catalog.setServerUuid("ours");
    for (const name of ["changed", "gone"]) await catalog.update(name, () => recordOf(name));
    const restore = await etcd.backUp();
    await untilReachable(store);
    await catalog.update("changed", () => recordOf("changed", 2));
    await catalog.update("new", () => recordOf("new"));
    await catalog.updateMembership(() => ({ members: [], rebalancing: true }));
    await catalog.drop(recordOf("gone"));
    const expected = new Map(store.entries);
    const notified = [];
    catalog.onDatabase((...change) => notified.push(change));

    const everything = { key: base64(`${prefix}/`), range_end: base64(`${prefix}0`) };
    const losses = [
      () => restore().then(() => etcd.start()),
      () => etcd.wipe().then(() => etcd.start()),
      () => etcd.call("kv/deleterange", everything),
    ];
    for (const lose of losses) {
      store.logged.length = 0;
      await lose();
      await until(() => store.logged.some((message) => message.includes("what it lacks")));
      await untilReachable(store);
      const freshStore = await open();
      await freshStore.close();
      expect(freshStore.entries).toEqual(expected);
    }
    expect(notified).toEqual([]);
  });

  test.each([
    ["version", "2", /has version 2/],
    ["database/db", "{", /database\/db is damaged/],
  ])("a catalog whose %s is %s is refused", async (key, value, message) => {
    await etcd.call("kv/put", { key: base64(`${prefix}/catalog/${key}`), value: base64(value) });
    await expect(open()).rejects.toThrow(message);
  });

  test("with TLS and authentication, wrong settings are named, and a token is renewed", async () => {
    const secure = await startEtcd({ tls: true, flags: ["--bcrypt-cost=4"] });
    onTestFinished(() => secure.stop());
    const user = { name: "feed", password: "open sesame" };
    await secure.requireUser(user.name, user.password, prefix);
    const good = { urls: [secure.url], tls: secure.tls, user };

    for (const [wrong, message] of [
      [{ tls: {} }, /self.signed certificate/],
      [{ tls: { ca: secure.tls.ca } }, /certificate/],
      [{ user: undefined }, /asks for a user/],
      [{ user: { ...user, password: "wrong" } }, /authentication failed/],
      [{ prefix: "/elsewhere" }, /permission denied/],
    ]) {
      await expect(open({ ...good, ...wrong })).rejects.toThrow(message);
    }

    const store = await open(good);
    await set(store, "a", "1");
    // A new password ends the user's tokens.
    const { token } = await secure.call("auth/authenticate", { ...user, name: "root" });
    await secure.call("auth/user/changepw", user, token);
    await set(store, "a", "2");
    await secure.kill();
    await secure.start();
    await untilReachable(store);
    await set(store, "a", "3");
  });
});
