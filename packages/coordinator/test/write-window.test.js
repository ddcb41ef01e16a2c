// Bulk writes wait in the coordinator for room on their node, and small writes do not.
import { expect, test } from "vitest";
import { Documents } from "../dist/documents/documents.js";
import { RangeWriter } from "../dist/documents/range-writer.js";
import { WAITING_EDITS_MAX, WriteWindow } from "../dist/documents/write-window.js";
import { env } from "./env.js";

const settled = () => new Promise(setImmediate);

test("a node gets a few bulk writes at a time, and a long queue turns further ones away", async () => {
  const window = new WriteWindow();
  const answers = [];
  const call = () => new Promise((resolve, reject) => answers.push({ resolve, reject }));
  const writes = Array.from({ length: 2 + WAITING_EDITS_MAX / 1000 }, () =>
    window.send("a", 1000, call).catch(() => "failed"),
  );
  await settled();
  expect(answers).toHaveLength(2);
  expect(() => window.checkRoom()).toThrow(expect.objectContaining({ code: "too_many_requests" }));

  expect(await window.send("b", 1000, async () => "elsewhere")).toBe("elsewhere");

  answers[0].reject(new Error("lost"));
  expect(await writes[0]).toBe("failed");
  await settled();
  expect(answers).toHaveLength(3);
  window.checkRoom();
});

test("small writes bypass a full window, while a bulk write is refused before any of it is sent", async () => {
  const db = { uuid: "u", q: 1, n: 1 };
  const sent = [];
  const node = {
    peer: "a",
    call(_method, { edits }) {
      sent.push(edits.length);
      return edits.length > 10 ? new Promise(() => {}) : { results: edits.map(() => "1-a"), quorum: true };
    },
  };
  const router = { send: async (_target, attempt) => attempt(node, {}) };
  const writer = new RangeWriter(router, { ...env, randomHex: (bytes) => "00".repeat(bytes) }, () => {});
  const documents = new Documents(router, undefined, writer, env);
  const write = (length) => {
    const edits = Array.from({ length }, (_, index) => ({ id: `${index}`, rev: "", body: "{}", attachments: [] }));
    return documents.write(db, edits, { newEdits: true });
  };
  for (let count = 0; count < 2 + WAITING_EDITS_MAX / 1000; count++) void write(1000);
  await settled();

  await expect(write(11)).rejects.toMatchObject({ code: "too_many_requests" });
  for (const length of [1, 10]) expect((await write(length)).results).toHaveLength(length);
  expect(sent).toEqual([1000, 1000, 1, 10]);
});
