import { expect, test } from "vitest";
import { clockSkewMs } from "../dist/connection.js";

test.each([
  [[1000, 1500], 0],
  [[90_000, 1500], 0],
  [[90_000, 90_000], -89_000],
])("beside peers at %j, a clock that ticks at every reading is %i ms ahead", (dates, expected) => {
  let date = 1000;
  const peers = dates.map((peerDate) => ({ peerDate }));
  expect(clockSkewMs({ date: () => date++ }, peers)).toBe(expected);
});
