/** The answer of `GET /_cluster`, put into words. */
import type { ClusterStatus } from "@shardfeed/coordinator";
import { printable, sayTable } from "./output.js";
import { say } from "./terminal.js";

export interface Status extends Pick<ClusterStatus, "nodes" | "busy" | "rebalancing"> {
  readonly move: NonNullable<ClusterStatus["move"]> | null;
  readonly waiting_for: string | null;
}

export function sayStatus(status: Status): void {
  const rows = status.nodes.map(({ name, address, zone, state, live, copies }) => [
    name,
    address,
    zone || "-",
    state,
    live ? "yes" : "no",
    copies,
  ]);
  sayTable([["NODE", "ADDRESS", "ZONE", "STATE", "LIVE", "COPIES"], ...rows]);
  if (status.busy) say(printable(progressOf(status)));
}

/** The most useful part comes first, since a terminal cuts the line. */
export function progressOf(status: Status): string {
  const { move, waiting_for } = status;
  const left = movesLeft(status);
  const parts = [
    waiting_for && `Waiting for ${waiting_for}`,
    left > 0 && `${status.rebalancing ? "About " : ""}${left} to move`,
    move && `${move.from} -> ${move.to}, ${move.phase}, seq ${move.seq} of ${move.of}: ${move.database} ${move.range}`,
  ];
  return parts.filter(Boolean).join(". ") || "Planning the next move";
}

/** Exact, but for a rebalance, where zones may call for more moves or allow fewer. */
function movesLeft({ nodes, rebalancing }: Status): number {
  const sum = (counts: number[]): number => counts.reduce((total, count) => total + Math.max(0, count), 0);
  const active = nodes.filter(({ state }) => state === "active").map(({ copies }) => copies);
  const all = sum(nodes.map(({ copies }) => copies));
  const retiring = all - sum(active);
  if (!rebalancing) return retiring;
  const share = all / active.length;
  const surplus = sum(active.map((copies) => copies - Math.ceil(share)));
  return Math.max(retiring + surplus, sum(active.map((copies) => Math.floor(share) - copies)));
}
