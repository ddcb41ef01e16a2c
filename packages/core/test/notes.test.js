import { notesDue } from "@shardfeed/core";
import { expect, test } from "vitest";

const [a, b] = [{ uuid: "a" }, { uuid: "b" }];
const at = (note, writes) => ({ ...note, writes });

test.each([
  ["a new database", {}, at(a, 0), {}, "created a"],
  ["no news", { created: a, updated: at(a, 2) }, at(a, 2), {}, ""],
  ["an unseen write", { created: a, updated: at(a, 2) }, at(a, 3), {}, "updated a"],
  ["a write that is not yet counted", { created: a }, at(a, 0), { written: "a" }, "updated a"],
  ["an unseen deletion", { created: a }, undefined, {}, "deleted a"],
  ["a noted deletion", { created: a, deleted: a }, undefined, { dropped: "a" }, ""],
  ["a short life", {}, undefined, { written: "a", dropped: "a" }, "created a,updated a,deleted a"],
  ["a name used again", { created: a, updated: at(a, 2) }, at(b, 2), {}, "deleted a,created b,updated b"],
])("the notes due for %s", (_, noted, present, seen, expected) => {
  const due = notesDue(noted, present, seen);
  expect(due.map(([type, { uuid }]) => `${type} ${uuid}`).join()).toBe(expected);
  expect(notesDue({ ...noted, ...Object.fromEntries(due) }, present, {})).toEqual([]);
});
