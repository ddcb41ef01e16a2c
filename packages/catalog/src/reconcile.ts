/** Compares the catalog in etcd (`shared`) with a coordinator's own copy (`known`), to find what etcd has lost. */
import { type DatabaseRecord, excerpt, higherFloor, isLaterRecord, OperatorError } from "@shardfeed/core";
import { CATALOG_VERSION, DATABASE, DROP, FLOOR, MEMBERS, SERVER, VERSION } from "./keys.js";
import type { Entries } from "./store.js";
import { floorEntries, readFloor, versionProblem } from "./version.js";

/** A key and its new value, or undefined to delete it. */
export type Change = readonly [key: string, value: string | undefined];

/** The shared catalog is not one that this coordinator may use. */
export class ForeignCatalog extends OperatorError {}

/**
 * The changes that give `shared` what it lacks of `known`. There are none unless it is new, emptied or restored. It is
 * safe to stop after any of them. The server's uuid comes last, because it marks the catalog as complete.
 */
export function planRepairs(shared: Entries, known: Entries): Change[] {
  const floor = higherFloor(readFloor(shared), readFloor(known));
  checkUsable(shared, known, floor);
  const repairs: Change[] = [];
  if (floor) repairs.push(...floorEntries(floor).filter(([key, value]) => shared.get(key) !== value));
  else if (!shared.has(VERSION)) repairs.push([VERSION, String(CATALOG_VERSION)]);
  for (const [key, value] of known) if (key.startsWith(DROP) && !shared.has(key)) repairs.push([key, value]);

  const unlessDropped = (text: string | undefined): DatabaseRecord | undefined => {
    const record = text === undefined ? undefined : (JSON.parse(text) as DatabaseRecord);
    return record && !shared.has(DROP + record.uuid) && !known.has(DROP + record.uuid) ? record : undefined;
  };
  for (const key of new Set([...shared.keys(), ...known.keys()])) {
    if (!key.startsWith(DATABASE)) continue;
    const [theirs, ours] = [unlessDropped(shared.get(key)), unlessDropped(known.get(key))];
    if (ours && (!theirs || isNewer(ours, theirs))) repairs.push([key, known.get(key)]);
    else if (!theirs && shared.has(key)) repairs.push([key, undefined]);
  }

  if (membersVersion(known) > membersVersion(shared)) repairs.push([MEMBERS, known.get(MEMBERS)]);
  if (known.has(SERVER) && !shared.has(SERVER)) repairs.push([SERVER, known.get(SERVER)]);
  return repairs;
}

function checkUsable(shared: Entries, known: Entries, floor: number | undefined): void {
  const problem = versionProblem(shared, floor) ?? versionProblem(known, floor);
  if (problem) throw new ForeignCatalog(problem);
  const [theirs, ours] = [shared.get(SERVER), known.get(SERVER)];
  if (theirs && ours && theirs !== ours) {
    throw new ForeignCatalog(
      `it holds the catalog of cluster ${excerpt(theirs)}, and this coordinator's directory is of cluster ${ours}. ` +
        "Give each cluster an --etcd-prefix of its own",
    );
  }
  for (const [key, text] of shared) {
    if (!isWellFormed(key, text)) throw new ForeignCatalog(`its key ${excerpt(key)} is damaged. Delete that key`);
  }
}

function isWellFormed(key: string, text: string): boolean {
  try {
    if (key.startsWith(DATABASE)) return Array.isArray(JSON.parse(text).placement);
    if (key === FLOOR) return Number.isSafeInteger(JSON.parse(text));
    if (key === MEMBERS) return Array.isArray(JSON.parse(text).members);
    return !key.startsWith(DROP) || Array.isArray(JSON.parse(text));
  } catch {
    return false;
  }
}

function isNewer(one: DatabaseRecord, other: DatabaseRecord): boolean {
  return one.uuid === other.uuid ? isLaterRecord(one, other) : one.createdAt > other.createdAt;
}

function membersVersion(entries: Entries): number {
  return (JSON.parse(entries.get(MEMBERS) ?? "null") as { version: number } | null)?.version ?? -1;
}
