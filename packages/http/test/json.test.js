// Tests the readers of long JSON lists.
import { JsonReader } from "@shardfeed/core";
import { expect, test } from "vitest";
import { elementsInTurns, membersInTurns, parseList, parseListInTurns } from "../dist/server/json.js";

test.each([
  ["at once", async (json, rules) => parseList(json, rules)],
  ["in turns", (json, rules) => parseListInTurns({ now: () => 0 }, json, rules)],
])("a list that is read %s may reach its limit but not pass it", async (_, parse) => {
  const rules = { subject: "`keys`", lengthMax: 2 };
  expect(await parse('[1, "a"]', rules)).toEqual(["1", '"a"']);
  await expect(parse("[1, 2, 3]", rules)).rejects.toThrow("`keys` may hold at most 2 items.");
  await expect(parse("[1] 2", rules)).rejects.toMatchObject({ code: "bad_request" });
});

test("a long walk lets other work in, and still visits every item in order", async () => {
  const seen = [];
  let now = 0;
  const env = {
    now: () => now,
    soon(action) {
      seen.push("turn");
      setImmediate(action);
    },
  };
  const reader = new JsonReader('{"none":[],"\\u0061":[1, 2, 3, 4, 5]}', "The text");
  await membersInTurns(env, reader, "The text", (name) =>
    elementsInTurns(env, reader, name, () => {
      seen.push(name + reader.value());
      now += 30;
    }),
  );
  reader.end();
  expect(seen).toEqual(["a1", "a2", "turn", "a3", "a4", "turn", "a5", "turn"]);
});
