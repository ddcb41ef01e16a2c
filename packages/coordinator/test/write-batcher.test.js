// Single writes that arrive while others are in flight are sent together.
import { expect, test } from "vitest";
import { isBatchable, LINGER_MS, WriteBatcher } from "../dist/documents/write-batcher.js";

const settled = () => new Promise(setImmediate);

function arrange() {
  const sent = [];
  const timers = new Set();
  const env = {
    after(delayMs, action) {
      expect(delayMs).toBe(LINGER_MS);
      timers.add(action);
      return () => timers.delete(action);
    },
  };
  const subject = new WriteBatcher(env, (_target, edits) => {
    const ids = edits.map(({ id }) => id);
    return new Promise((resolve, reject) => {
      sent.push({ ids, reject, answer: (quorum = true) => resolve({ results: ids.map((id) => `1-${id}`), quorum }) });
    });
  });
  const write = (id, { uuid = "u", range = 0, local = false, ...options } = {}) =>
    subject
      .write({ db: { uuid }, range, local }, { id }, { newEdits: true, ...options })
      .catch(({ message }) => message);
  return { write, sent, timers, messages: () => sent.map(({ ids }) => ids.join()) };
}

test("a lone write goes at once, and those behind it go together when it is answered", async () => {
  const { write, sent, timers, messages } = arrange();
  const [a, b, c] = [write("a"), write("b"), write("c")];
  expect(messages()).toEqual(["a"]);
  sent[0].answer();
  expect(await a).toEqual({ results: ["1-a"], quorum: true });
  expect(messages()).toEqual(["a", "b,c"]);
  sent[1].answer(false);
  expect([await b, await c]).toEqual([
    { results: ["1-b"], quorum: false },
    { results: ["1-c"], quorum: false },
  ]);
  expect(timers.size).toBe(0);
});

test("writes share a message only with those of the same copy, `w` and `new_edits`", async () => {
  const { write, sent, messages } = arrange();
  void write("first");
  const kinds = [{}, { uuid: "v" }, { range: 1 }, { local: true }, { w: 3 }, { newEdits: false }];
  for (const [index, kind] of [...kinds.entries(), ...kinds.entries()]) void write(String(index), kind);
  sent[0].answer();
  await settled();
  expect(messages().slice(1)).toEqual(["0,0", "1,1", "2,2", "3,3", "4,4", "5,5"]);
});

test("a stuck write holds others up once, and a failure reaches only its own group", async () => {
  const { write, sent, timers, messages } = arrange();
  const [stuck, b] = [write("stuck"), write("b", { uuid: "v" })];
  for (const fire of [...timers]) fire();
  sent[1].answer();
  await b;
  const c = write("c", { uuid: "v" });
  expect(messages()).toEqual(["stuck", "b", "c"]);
  sent[0].reject(new Error("lost"));
  sent[2].answer();
  expect([await stuck, await c]).toEqual(["lost", { results: ["1-c"], quorum: true }]);
});

test("large documents and attachments travel alone", () => {
  expect(isBatchable({ body: "{}", attachments: [] })).toBe(true);
  expect(isBatchable({ body: "x".repeat(20_000), attachments: [] })).toBe(false);
  expect(isBatchable({ body: "{}", attachments: [{}] })).toBe(false);
});
