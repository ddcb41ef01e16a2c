/** Prints the answer of `GET /_cluster` for people: the nodes, the moves of copies between them, and the reshards. */
import type { ClusterStatus } from "@shardfeed/coordinator";
import { describeReshard, type ReshardState } from "../reshard/state.js";
import { print, printable, printTable } from "../terminal/output.js";

type Move = NonNullable<ClusterStatus["move"]>;

export interface Status extends Pick<ClusterStatus, "nodes" | "busy" | "rebalancing"> {
  readonly move: Move | null;
  /** Missing from the answer of a coordinator of release 0.1.0, which reports only `move`. */
  readonly moves?: readonly (Move & { readonly waiting_for: string | null })[];
  readonly waiting_for: string | null;
  /** Missing from the answer of a coordinator of release 0.1.0. */
  readonly reshards?: readonly (ReshardState & { readonly database: string })[];
  readonly clock_skew_ms?: number;
}

export function printStatus(status: Status): void {
  const rows = status.nodes.map(({ name, address, zone, state, live, copies }) => {
    return [name, address, zone || "-", state, live ? "yes" : "no", copies];
  });
  printTable([["NODE", "ADDRESS", "ZONE", "STATE", "LIVE", "COPIES"], ...rows]);
  for (const { name, stalled } of status.nodes)
    if (stalled)
      print(printable(`The disk of ${name} is stalled: its syncs are overdue, so other copies serve in its place.`));
  for (const { name, clock_skew_ms: ms } of [...status.nodes, { ...status, name: "the coordinator" }])
    if (ms)
      print(printable(`Clock skew: ${name} is ${Math.round(Math.abs(ms) / 1000)} s ${ms > 0 ? "ahead" : "behind"}.`));
  if (status.busy) print(printable(describeProgress(status)));
  for (const move of status.moves?.slice(1) ?? [])
    print(printable(`Also ${describeMove(move)}${move.waiting_for ? `. Waiting for ${move.waiting_for}` : ""}`));
  for (const reshard of status.reshards ?? []) print(printable(describeReshard(reshard.database, reshard)));
}

/** Describes the moves in one line. The most useful part comes first, because a terminal cuts off the end. */
export function describeProgress(status: Status): string {
  const { move, moves = [], waiting_for } = status;
  const left = movesLeft(status);
  const parts = [
    waiting_for && `Waiting for ${waiting_for}`,
    left > 0 && `${status.rebalancing ? "About " : ""}${left} to move`,
    moves.length > 1 && `${moves.length} moves under way`,
    move && describeMove(move),
  ];
  return parts.filter(Boolean).join(". ") || "Planning the next move";
}

function describeMove({ from, to, phase, seq, of, database, range }: Move): string {
  const ends =
    from === null ? `adding a copy on ${to}` : to === null ? `removing the copy on ${from}` : `${from} -> ${to}`;
  return `${ends}, ${phase}, seq ${seq} of ${of}: ${database} ${range}`;
}

/** The count is exact, except during a rebalance, where zones may call for more moves or allow fewer. */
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
