import { expect, test } from "vitest";
import { leadsTo } from "../dist/machine.js";

test.each([
  ["127.0.0.1:7001", "127.0.0.1:7001", true],
  ["localhost:7001", "127.0.0.1:7001", true],
  ["127.0.0.1:7001", "0.0.0.0:7001", true],
  ["127.0.0.1:7001", "[::]:7001", true],
  ["127.0.0.1:7001", "127.0.0.1:7002", false],
  ["127.0.0.1:7001", "127.0.0.2:7001", false],
  ["[::1]:7001", "0.0.0.0:7001", false],
  ["203.0.113.9:7001", "0.0.0.0:7001", false],
])("whether a call to %s arrives at a listener on %s: %s", async (address, listening, expected) => {
  expect(await leadsTo(address, listening)).toBe(expected);
});
