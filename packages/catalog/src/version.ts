/** Decides whether this program may use a catalog: it must know the format, and speak the protocol of the floor. */
import { excerpt, floorViolation, higherFloor, PROTOCOL } from "@shardfeed/core";
import { CATALOG_VERSION, CATALOG_VERSION_WITH_FLOOR, FLOOR, VERSION } from "./keys.js";
import type { Entries } from "./store.js";

export function readFloor(entries: Entries): number | undefined {
  return higherFloor(Number(entries.get(FLOOR) ?? 0), undefined);
}

/** The entries that record a floor. They are always written together. */
export function floorEntries(floor: number): [key: string, value: string][] {
  return [
    [VERSION, String(CATALOG_VERSION_WITH_FLOOR)],
    [FLOOR, String(floor)],
  ];
}

/** The reason why this program may not use the catalog, if any. Pass `floor` if another copy of it has a higher one. */
export function versionProblem(entries: Entries, floor = readFloor(entries)): string | undefined {
  const version = entries.get(VERSION) ?? String(CATALOG_VERSION);
  const newest = floor ? CATALOG_VERSION_WITH_FLOOR : CATALOG_VERSION;
  if (Number(version) !== CATALOG_VERSION && Number(version) !== newest) {
    return `the catalog has version ${excerpt(version)}, and this program reads version ${newest}`;
  }
  return floorViolation("this program", PROTOCOL, floor);
}
