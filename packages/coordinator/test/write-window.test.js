import { expect, test } from "vitest";
import { WAITING_EDITS_MAX, WriteWindow } from "../dist/documents/write-window.js";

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
