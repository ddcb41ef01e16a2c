/** The record that says which node's data a store holds, and which programs may open it. Each start rewrites it. */
import { floorViolation, OperatorError, PROTOCOL } from "@shardfeed/core";
import type { GroupCommit } from "./group-commit.js";
import { NODE_KEYS, STORAGE_VERSION, STORAGE_VERSION_WITH_FLOOR } from "./keys.js";

export interface Identity {
  readonly version: number;
  readonly name: string;
  /** Absent if release 0.1.0, whose last commit may be incomplete, used the store last. The name is a stored one. */
  readonly stopsWhole?: boolean;
  readonly floor?: number | undefined;
}

/** Reads the identity, and throws unless this program may use the store as node `name`. A new store suits any node. */
export function loadIdentity(disk: GroupCommit, name: string): Identity {
  const stored = disk.get(NODE_KEYS.identity);
  const found = stored === undefined ? newIdentity(name, undefined) : (JSON.parse(stored) as Identity);
  const { version } = newIdentity(name, found.floor);
  if (found.version !== version) {
    throw new OperatorError(`the data has storage version ${found.version}, and this program reads version ${version}`);
  }
  const violation = floorViolation("this program", PROTOCOL, found.floor);
  if (violation) throw new OperatorError(violation);
  if (found.name !== name) throw new OperatorError(`the directory holds the data of ${found.name}, not of ${name}`);
  return found;
}

export function putIdentity(disk: GroupCommit, name: string, floor: number | undefined): void {
  disk.put(NODE_KEYS.identity, JSON.stringify(newIdentity(name, floor)));
}

function newIdentity(name: string, floor: number | undefined): Identity {
  return { version: floor ? STORAGE_VERSION_WITH_FLOOR : STORAGE_VERSION, name, stopsWhole: true, floor };
}
