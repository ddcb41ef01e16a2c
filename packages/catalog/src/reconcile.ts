import { type DatabaseRecord, excerpt, higherFloor, OperatorError } from "@shardfeed/core";
import { CATALOG_VERSION, DATABASE, DROP, FLOOR, MEMBERS, SERVER, VERSION } from "./keys.js";
import { floorEntries, floorOf, versionFault } from "./version.js";

type Entries = ReadonlyMap<string, string>;
/** A key and its new value, or undefined to delete it. */
export type Change = readonly [key: string, value: string | undefined];

/** The shared catalog is not one that this coordinator may use. */
export class ForeignCatalog extends OperatorError {}

/**
 * What a shared catalog lacks of what this coordinator knows: nothing, unless it is new, was emptied or was restored.
 * Making any first part of the changes is safe. The server's uuid is last, since it says that the catalog is whole.
 */
export function repairsFor(shared: Entries, known: Entries): Change[] {
  const floor = higherFloor(floorOf(shared), floorOf(known));
  checkOurs(shared, known, floor);
  const repairs: Change[] = [];
  if (floor) repairs.push(...floorEntries(floor).filter(([key, value]) => shared.get(key) !== value));
  else if (!shared.has(VERSION)) repairs.push([VERSION, String(CATALOG_VERSION)]);
  for (const [key, value] of known) if (key.startsWith(DROP) && !shared.has(key)) repairs.push([key, value]);

  const living = (text: string | undefined): DatabaseRecord | undefined => {
    const record = text === undefined ? undefined : (JSON.parse(text) as DatabaseRecord);
    return record && !shared.has(DROP + record.uuid) && !known.has(DROP + record.uuid) ? record : undefined;
  };
  for (const key of new Set([...shared.keys(), ...known.keys()])) {
    if (!key.startsWith(DATABASE)) continue;
    const [theirs, ours] = [living(shared.get(key)), living(known.get(key))];
    if (ours && (!theirs || isNewer(ours, theirs))) repairs.push([key, known.get(key)]);
    else if (!theirs && shared.has(key)) repairs.push([key, undefined]);
  }

  if (membersVersion(known) > membersVersion(shared)) repairs.push([MEMBERS, known.get(MEMBERS)]);
  if (known.has(SERVER) && !shared.has(SERVER)) repairs.push([SERVER, known.get(SERVER)]);
  return repairs;
}

function checkOurs(shared: Entries, known: Entries, floor: number | undefined): void {
  const fault = versionFault(shared, floor) ?? versionFault(known, floor);
  if (fault) throw new ForeignCatalog(fault);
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
  return one.uuid === other.uuid ? one.version > other.version : one.createdAt > other.createdAt;
}

function membersVersion(entries: Entries): number {
  return (JSON.parse(entries.get(MEMBERS) ?? "null") as { version: number } | null)?.version ?? -1;
}
