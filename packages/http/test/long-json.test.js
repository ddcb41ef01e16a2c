import { JsonReader } from "@shardfeed/core";
import { expect, test } from "vitest";
import { elementsInTurns, membersInTurns } from "../dist/server/long-json.js";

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
