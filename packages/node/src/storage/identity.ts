/** The record that says whose data a store holds, and which programs may open it. */
import { floorViolation, OperatorError, PROTOCOL } from "@shardfeed/core";
import type { GroupCommit } from "./group-commit.js";
import { NODE_KEYS, STORAGE_VERSION, STORAGE_VERSION_WITH_FLOOR } from "./keys.js";

/** Every start writes it anew. */
export interface Identity {
  readonly version: number;
  readonly name: string;
  /** Unset if release 0.1.0 ran on the directory last. See `healTornStops`. */
  readonly stopsWhole?: boolean;
  readonly floor?: number | undefined;
}

/** Fails unless this program may run the store as node `name`. Any node may take a new store. */
export function checkedIdentity(disk: GroupCommit, name: string): Identity {
  const stored = disk.get(NODE_KEYS.identity);
  const found = stored === undefined ? identityOf(name, undefined) : (JSON.parse(stored) as Identity);
  const { version } = identityOf(name, found.floor);
  if (found.version !== version) {
    throw new OperatorError(`the data has storage version ${found.version}, and this program reads version ${version}`);
  }
  const fault = floorViolation("this program", PROTOCOL, found.floor);
  if (fault) throw new OperatorError(fault);
  if (found.name !== name) throw new OperatorError(`the directory holds the data of ${found.name}, not of ${name}`);
  return found;
}

export function putIdentity(disk: GroupCommit, name: string, floor: number | undefined): void {
  disk.put(NODE_KEYS.identity, JSON.stringify(identityOf(name, floor)));
}

function identityOf(name: string, floor: number | undefined): Identity {
  return { version: floor ? STORAGE_VERSION_WITH_FLOOR : STORAGE_VERSION, name, stopsWhole: true, floor };
}
