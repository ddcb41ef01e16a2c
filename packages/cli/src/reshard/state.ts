/** Reads the answer of `GET /{db}/_reshard`, and puts it into words. */
import type { ReshardWork } from "@shardfeed/coordinator";
import type { Shape } from "@shardfeed/core";
import { type Client, databasePath } from "../client/client.js";
import { POLL_SILENCE_MS } from "../client/watch.js";

/** The optional members are there while it is busy. */
export interface ReshardState extends Shape, Partial<Omit<ReshardWork, "waitingFor">> {
  readonly busy: boolean;
  readonly waiting_for?: string | null;
}

export function reshardPath(db: string): string {
  return `${databasePath(db)}/_reshard`;
}

export function fetchReshard(client: Client, db: string): Promise<ReshardState> {
  return client.json<ReshardState>("GET", reshardPath(db), { silenceMs: POLL_SILENCE_MS });
}

export function describeShape({ q, n }: Shape): string {
  return `q=${q} and n=${n}`;
}

/** One line. The most useful part comes first, because a terminal cuts off the end. */
export function describeReshard(db: string, state: ReshardState): string {
  const { target, phase, progress = 0, waiting_for } = state;
  if (!target) return `${db} has ${describeShape(state)}.`;
  const work = `Resharding ${db} to ${describeShape(target)}: ${phase}, ${Math.floor(progress * 100)}%`;
  return waiting_for ? `Waiting for ${waiting_for}. ${work}` : work;
}
