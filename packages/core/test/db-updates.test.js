// Which events `_db_updates` needs, given those that it has and the state of the database.
import { missingDbEvents } from "@shardfeed/core";
import { expect, test } from "vitest";

const [a, b] = [{ uuid: "a" }, { uuid: "b" }];
const at = (event, writes) => ({ ...event, writes });

test.each([
  ["a new database", {}, at(a, 0), {}, "created a"],
  ["no news", { created: a, updated: at(a, 2) }, at(a, 2), {}, ""],
  ["an unseen write", { created: a, updated: at(a, 2) }, at(a, 3), {}, "updated a"],
  ["a write that is not yet counted", { created: a }, at(a, 0), { written: "a" }, "updated a"],
  ["an unseen deletion", { created: a }, undefined, {}, "deleted a"],
  ["a recorded deletion", { created: a, deleted: a }, undefined, { dropped: "a" }, ""],
  ["a short life", {}, undefined, { written: "a", dropped: "a" }, "created a,updated a,deleted a"],
  ["a name used again", { created: a, updated: at(a, 2) }, at(b, 2), {}, "deleted a,created b,updated b"],
])("the events missing after %s", (_, recorded, present, seen, expected) => {
  const due = missingDbEvents(recorded, present, seen);
  expect(due.map(([type, { uuid }]) => `${type} ${uuid}`).join()).toBe(expected);
  expect(missingDbEvents({ ...recorded, ...Object.fromEntries(due) }, present, {})).toEqual([]);
});
