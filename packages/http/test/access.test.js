// Tests the parts of access control that need a fake clock, a second client address or a second coordinator.
import { expect, test, vi } from "vitest";
import { Cookies } from "../dist/auth/cookies.js";
import { RevocationWatcher } from "../dist/auth/revocation.js";
import { Throttle } from "../dist/auth/throttle.js";

function fakeEnv() {
  const env = { ms: 1e12, now: () => env.ms, date: () => env.ms };
  return env;
}

test("a cookie is renewed as it ages, expires, and is good only with the same secret", () => {
  const env = fakeEnv();
  const cookies = new Cookies(env, { secret: "secret" }, false);
  const account = { name: "a", roles: [], stamp: "s" };
  const res = { req: { headers: {}, socket: {} }, setHeader: vi.fn() };
  cookies.issue(res, account);
  const req = { headers: { cookie: `other=1; ${res.setHeader.mock.lastCall[1].split(";")[0]}` } };
  const acceptedBy = (verifier) => verifier.accept(res, verifier.parse(req), account);
  expect(acceptedBy(new Cookies(env, { secret: "secret" }, false))).toBe(true);
  expect(acceptedBy(new Cookies(env, { secret: "another" }, false))).toBe(false);
  expect(res.setHeader).toHaveBeenCalledTimes(1);
  env.ms += 599_000;
  expect(acceptedBy(cookies)).toBe(true);
  expect(res.setHeader).toHaveBeenCalledTimes(2);
  env.ms += 1000;
  expect(cookies.parse(req)).toBeUndefined();
});

test("a cookie that is issued during a rotation is good on a coordinator that has only one of the secrets", () => {
  const account = { name: "a", roles: [], stamp: "s" };
  const res = { req: { headers: {}, socket: {} }, setHeader: vi.fn() };
  new Cookies(fakeEnv(), { secret: "new", previousSecret: "old" }, false).issue(res, account);
  const req = { headers: { cookie: res.setHeader.mock.lastCall[1] } };
  const others = ["old", "new", "another"].map((secret) => new Cookies(fakeEnv(), { secret }, false));
  expect(others.map((other) => other.accept(res, other.parse(req), account))).toEqual([true, true, false]);
});

test("failures hold back only their own address, and only for a while", () => {
  const env = fakeEnv();
  const throttle = new Throttle(env);
  const attempt = { name: "a", address: "here", isAdmin: false };
  for (let count = 0; count < 10; count++) {
    throttle.check(attempt);
    throttle.failed(attempt);
  }
  expect(() => throttle.check(attempt)).toThrow("5 s");
  expect(() => throttle.check({ ...attempt, address: "there" })).not.toThrow();
  env.ms += 5000;
  expect(() => throttle.check(attempt)).not.toThrow();
  for (let count = 0; count < 100; count++) throttle.failed({ ...attempt, name: `n${count}` });
  expect(() => throttle.check({ ...attempt, name: "new" })).toThrow("Too many");
  expect(() => throttle.check({ ...attempt, name: "root", isAdmin: true })).not.toThrow();
});

test("a user deleted through another coordinator loses their live feed, by way of the feed of _users", async () => {
  const key = "0".repeat(40);
  const leaf = { body: JSON.stringify({ password_scheme: "pbkdf2", iterations: 1, salt: "s", derived_key: key }) };
  const rows = [];
  let wake;
  const feed = {
    async read(sink) {
      for (const row of rows.splice(0)) sink(null, row);
      return false;
    },
    wait: () =>
      new Promise((resolve) => {
        wake = resolve;
      }),
    close: vi.fn(),
  };
  const service = {
    databases: { onChange() {}, get: async (name) => ({ name, settings: { security: "{}" } }) },
    documents: { read: async () => [[leaf]] },
    feeds: { open: async () => feed },
  };
  const onRevoked = vi.fn();
  const user = { name: "a", roles: [] };
  new RevocationWatcher(service, fakeEnv()).add({
    database: "db",
    audience: "member",
    user,
    stamp: `${key}:s`,
    onRevoked,
    onChecked() {},
  });
  await vi.waitUntil(() => wake);
  expect(onRevoked).not.toHaveBeenCalled();
  leaf.deleted = true;
  rows.push('{"id":"org.couchdb.user:a"}');
  wake();
  await vi.waitFor(() => expect(onRevoked).toHaveBeenCalledWith(expect.objectContaining({ code: "unauthorized" })));
  expect(feed.close).toHaveBeenCalled();
});

test("a slow read of an account does not give a live feed back a role that a later read took away", async () => {
  const hash = { password_scheme: "pbkdf2", iterations: 1, salt: "s", derived_key: "0".repeat(40) };
  const reads = [];
  const answer = (index, roles) => reads[index]([[{ body: JSON.stringify({ ...hash, roles }) }]]);
  const service = {
    databases: { onChange() {}, get: async (name) => ({ name, settings: { security: "{}" } }) },
    documents: { read: () => new Promise((resolve) => reads.push(resolve)) },
    feeds: { open: () => new Promise(() => {}) },
  };
  const watcher = new RevocationWatcher(service, fakeEnv());
  const user = { name: "a", roles: ["team"] };
  const reader = { database: "db", audience: "member", user, stamp: `${hash.derived_key}:s`, onChecked() {} };
  watcher.add(reader);
  const [earlier, later] = [0, 1].map(() => watcher.checkUsers(["org.couchdb.user:a"]));
  await vi.waitUntil(() => reads.length === 2);
  answer(1, []);
  await later;
  answer(0, ["team"]);
  await earlier;
  expect(reader.user.roles).toEqual([]);
});
