import { parseDuration, parseTime } from "@shardfeed/core";
import { expect, test } from "vitest";

const NINE = Date.UTC(2030, 0, 31, 9);

test.each([
  ["2030-01-31T09:00:00Z", NINE],
  ["2030-01-31t09:00:00.5z", NINE + 500],
  ["2030-01-31T09:00:00.123999Z", NINE + 123],
  ["2030-01-31T10:30:00+01:30", NINE],
  ["2030-01-31 10:30:00 01:30", NINE],
  ["2030-01-30T23:00:00-10:00", NINE],
  ["2030-01-31T08:59:60Z", NINE - 1000],
  ["2030-kgHF", undefined],
])("the time %s is %s", (text, time) => {
  expect(parseTime(text)).toBe(time);
});

test.each([
  "2030-01-31",
  "2030-01-31T09:00:00",
  "2030-02-30T09:00:00Z",
  "2030-13-01T09:00:00Z",
  "2030-01-00T09:00:00Z",
  "2030-01-31T25:00:00Z",
  "2030-01-31T09:00:00+25:00",
])("%s is no time", (text) => {
  expect(() => parseTime(text)).toThrow("RFC 3339");
});

test("a duration is seconds, or a count and a unit", () => {
  const given = [45, "45s", "90m", "12 hours", "30d", "1 week"];
  expect(given.map(parseDuration)).toEqual([45, 45, 5400, 43_200, 2_592_000, 604_800]);
  for (const bad of [0, -1, 1.5, 1e21, "0d", "30", "1y", "1ms", "", null, ["1d"]])
    expect(() => parseDuration(bad)).toThrow("duration");
});
