/** Which programs may use a catalog: those that know its format, and speak the protocol of its floor. */
import { excerpt, floorViolation, higherFloor, PROTOCOL } from "@shardfeed/core";
import { CATALOG_VERSION, CATALOG_VERSION_WITH_FLOOR, FLOOR, VERSION } from "./keys.js";

type Entries = ReadonlyMap<string, string>;

export function floorOf(entries: Entries): number | undefined {
  return higherFloor(Number(entries.get(FLOOR) ?? 0), undefined);
}

/** The entries that record a floor. They are always written together. */
export function floorEntries(floor: number): [key: string, value: string][] {
  return [
    [VERSION, String(CATALOG_VERSION_WITH_FLOOR)],
    [FLOOR, String(floor)],
  ];
}

/** Why this program may not use the catalog, if it may not. `floor` may be known from another copy of it. */
export function versionFault(entries: Entries, floor = floorOf(entries)): string | undefined {
  const version = entries.get(VERSION) ?? String(CATALOG_VERSION);
  const newest = floor ? CATALOG_VERSION_WITH_FLOOR : CATALOG_VERSION;
  if (Number(version) !== CATALOG_VERSION && Number(version) !== newest) {
    return `the catalog has version ${excerpt(version)}, and this program reads version ${newest}`;
  }
  return floorViolation("this program", PROTOCOL, floor);
}
