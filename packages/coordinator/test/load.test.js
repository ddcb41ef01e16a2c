// The rules by which heavy requests share a coordinator, on a clock that the tests move.
import { LIMITS } from "@shardfeed/core";
import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Turns } from "../../http/dist/server/turns.js";
import { WideWrites } from "../dist/documents/wide-writes.js";
import { chunkAt } from "../dist/documents/write-chunk.js";
import { FairQueue, LEASE_MS } from "../dist/routing/fair-queue.js";
import { ReadBudget } from "../dist/routing/read-budget.js";
import { CROWD_READERS, ReadQueue } from "../dist/routing/read-queue.js";
import { env as realEnv } from "./env.js";

const MIB = 1024 * 1024;
const env = { ...realEnv, now: () => Date.now() };
const pass = (ms = 1) => vi.advanceTimersByTimeAsync(ms);
const never = () => new Promise(() => {});
const recipient = (begun = false) => ({ headersSent: () => begun, cut: vi.fn() });

beforeEach(() => vi.useFakeTimers());
afterEach(() => vi.useRealTimers());

/** Opens accounts of `bytes` each until no more fit. */
function fill(budget, group, bytes, need = "next") {
  const accounts = [];
  for (;;) {
    const account = budget.open(group, recipient());
    if (!account.tryTake(bytes, need)) return accounts;
    accounts.push(account);
  }
}

/** The order in which claims, each `[group, client]`, get through a queue that was full when they came. */
async function admissionOrder(claims) {
  const queue = new FairQueue(env, 1);
  const release = await queue.enter({ group: "first", client: {}, cost: () => 1 });
  const order = [];
  const served = claims.map(async ([group, client]) => {
    const done = await queue.enter({ group, client, cost: () => 1 });
    order.push(client);
    done();
  });
  release();
  await Promise.all(served);
  return order;
}

test("a queue serves a newcomer early, whether the burst before it is of its own group or not", async () => {
  const burst = Array.from({ length: 100 }, (_, index) => ["heavy", `reader${index}`]);
  const order = await admissionOrder([...burst, ["other", "outsider"], ["heavy", "neighbour"]]);
  expect(order.slice(0, 3)).toEqual(["reader0", "outsider", "neighbour"]);
  expect(new Set(order).size).toBe(102);
});

test("work that hangs loses its place in a queue, and cannot give it back twice", async () => {
  const queue = new FairQueue(env, 1);
  const admitted = [];
  for (let index = 0; index < 3; index++)
    void queue.enter({ group: "a", client: {}, cost: () => 1 }).then((release) => admitted.push(release));
  await pass(LEASE_MS - 1);
  expect(admitted).toHaveLength(1);
  await pass(1);
  admitted[0]();
  await pass();
  expect(admitted).toHaveLength(2);
});

test("requests get one turn each, and a burst of one kind does not hold up another", async () => {
  const due = [];
  const turns = new Turns({ soon: (action) => due.push(action) });
  const served = [];
  for (const kind of ["a", "a", "a", "b"]) void turns.next(kind).then(() => served.push(kind));
  for (const expected of ["a", "ab", "aba", "abaa"]) {
    for (const action of due.splice(0)) action();
    await pass();
    expect(served.join("")).toBe(expected);
  }
});

test("large answers leave room for smaller ones of their group, and a group leaves room for others", () => {
  const budget = new ReadBudget(env);
  expect(fill(budget, "heavy", 8 * MIB).length).toBeGreaterThan(1);
  expect(fill(budget, "heavy", MIB).length).toBeGreaterThan(1);
  expect(fill(budget, "heavy", 32 * 1024).length).toBeGreaterThan(300);
  expect(fill(budget, "other", MIB).length).toBeGreaterThan(1);
  expect(budget.bytes).toBeLessThan(LIMITS.readBytesMax);
});

test("the longest entry fits once it is alone, and a closed account holds nothing", async () => {
  const budget = new ReadBudget(env);
  const others = fill(budget, "a", 8 * MIB);
  const account = budget.open("a", recipient());
  const taken = vi.fn();
  void account.take(LIMITS.entryBytesMax, "next").then(taken);
  await pass();
  expect(taken).not.toHaveBeenCalled();
  for (const other of others) other.close();
  await pass();
  expect(budget.bytes).toBe(LIMITS.entryBytesMax);
  account.close();
  account.release(LIMITS.entryBytesMax);
  expect(budget.bytes).toBe(0);
});

test("a response that finds no room gets 429, or if it has begun waits until stalled clients are cut off", async () => {
  const budget = new ReadBudget(env);
  const [stalled, slow] = fill(budget, "a", 8 * MIB);
  stalled.stalledAt = env.now();
  stalled.recipient.cut.mockImplementation(() => stalled.close());
  const outcomes = [];
  for (const begun of [false, true]) {
    const taking = budget.open("a", recipient(begun)).take(8 * MIB, "next");
    taking
      .then(() => "room")
      .then(
        (outcome) => outcomes.push(outcome),
        ({ code }) => outcomes.push(code),
      );
  }
  await pass(LIMITS.readWaitMsMax);
  expect(outcomes).toEqual(["too_many_requests"]);
  await pass(LIMITS.readStallMsMax);
  expect(outcomes).toEqual(["too_many_requests", "room"]);
  expect(slow.recipient.cut).not.toHaveBeenCalled();
});

test("a reader that gives room back queues behind those that were waiting for it", async () => {
  const budget = new ReadBudget(env);
  const [steady] = fill(budget, "a", MIB, "finish");
  const served = [];
  void budget
    .open("a", recipient())
    .take(MIB, "finish")
    .then(() => served.push("newcomer"));
  steady.release(MIB);
  void steady.take(MIB, "finish").then(() => served.push("steady"));
  await pass();
  expect(served).toEqual(["newcomer"]);
});

test("responses that hold rows can always finish them, however many there are", () => {
  const [first] = fill(new ReadBudget(env), "a", LIMITS.smallReadBytesMax);
  expect(first.tryTake(MIB / 2, "finish")).toBe(true);
});

test("a paused client that holds little is not cut off for another group, nor a slow one at once", async () => {
  const budget = new ReadBudget(env);
  const paused = budget.open("other", recipient(true));
  paused.tryTake(1024, "next");
  paused.stalledAt = env.now();
  const [slow] = fill(budget, "a", 8 * MIB);
  slow.markFullySent(8 * MIB, env.now());
  budget
    .open("a", recipient(true))
    .take(8 * MIB, "next")
    .catch(() => {});
  await pass(2 * LIMITS.readStallMsMax);
  expect([paused, slow].map((account) => account.recipient.cut.mock.calls.length)).toEqual([0, 0]);
});

test("a crowd's reads wait outside the router, and another database's read passes them", async () => {
  const budget = new ReadBudget(env);
  const answers = [];
  const router = { send: vi.fn((_, attempt) => attempt()) };
  const queue = new ReadQueue(router, env, () => true);
  const read = (group, attempt) =>
    queue.send({
      account: budget.open(group, recipient()),
      target: { db: { placement: [["a"]] }, range: 0 },
      bytes: 1024,
      unbounded: true,
      lengthOf: () => 1024,
      attempt,
    });
  for (let index = 0; index < 3 * CROWD_READERS; index++)
    void read("heavy", () => new Promise((end) => answers.push(end)));
  const other = vi.fn(never);
  void read("other", other);
  await pass();
  expect(queue.crowded).toBe(true);
  expect(router.send).toHaveBeenCalledTimes(4);
  for (let round = 0; round < 2; round++) {
    for (const answer of answers.splice(0)) answer();
    await pass();
  }
  expect(other).toHaveBeenCalled();
  expect(router.send.mock.calls.length).toBeLessThan(10);
});

test("a chunk of writes is cut by its channels", () => {
  const editsOf = (count) => {
    const body = JSON.stringify({ channels: Array.from({ length: count }, (_, index) => `c${index}`), more: [1, 2] });
    return Array.from({ length: 2000 }, (_, index) => ({ id: `${index}`, body, attachments: [] }));
  };
  const chunks = [1, 9, 1000].map((count) => chunkAt(editsOf(count), 0, { newEdits: true }));
  expect(chunks.map(({ edits, isWide }) => [edits.length, isWide])).toEqual([
    [1000, false],
    [200, false],
    [2, true],
  ]);
});

test.each([
  [true, [0, 27, 54]],
  [false, [0, 12, 24]],
])("wide writes go one at a time, with other writes about (%s) at %j ms", async (hasOthers, expected) => {
  const wide = new WideWrites(env, () => hasOthers);
  const began = env.now();
  const times = [];
  const write = () => new Promise((resolve) => times.push(env.now() - began) && env.after(12, resolve));
  for (let index = 0; index < 3; index++) void wide.send({ uuid: "db" }, {}, write);
  await pass(100);
  expect(times).toEqual(expected);
});
