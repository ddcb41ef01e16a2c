/**
 * The state machine of a copy. `step` takes a state and an event, and returns the next state. Nothing else changes a
 * copy's clocks, so this file is the whole list of the ways in which they can move.
 *
 * A failed assertion here is a bug in the caller. The node then stops before its next commit.
 */
import { assert } from "../errors.js";
import type { Clock, Position } from "../log/clock.js";
import type { Branch } from "../log/failover-log.js";
import { lastSeqOn } from "./branching.js";
import { awaitsEntries, maySweep } from "./skipping.js";
import type { ReplicaState } from "./state.js";
import { addToTrimHistory } from "./trimming.js";

export type ReplicaEvent =
  /** This copy wrote an entry on its own branch. */
  | { readonly kind: "append"; readonly branch: Branch; readonly seq: number }
  /** The owner sent the entries of its branch that follow `after`, up to `last`. */
  | { readonly kind: "push"; readonly branch: Branch; readonly after: number; readonly last: number }
  /** A pull has added branches to the log. */
  | { readonly kind: "branches" }
  /** A peer answered a pull. The other members are that peer's state, which this copy inherits with its entries. */
  | ({ readonly kind: "batch"; readonly reached: Clock } & Pick<ReplicaState, "durable" | "trimmed" | "newestPurgedAt">)
  /** Someone knows these entries to be durable or trimmed: a peer, a count of reports, or a reader's token. */
  | { readonly kind: "report"; readonly durable?: Clock; readonly trimmed?: Clock }
  /** A commit has ended. `clock` is what was applied when it began. */
  | { readonly kind: "sync"; readonly clock: Clock }
  /** The entries that `clock` replaces have been deleted (rule 4). */
  | { readonly kind: "sweep"; readonly clock: Clock }
  /** A trimmed tombstone or removal has been deleted (rule 9). `born` is the first seq of its document. */
  | { readonly kind: "purgeEntry"; readonly position: Position; readonly born: number; readonly time: number }
  /** Every trimmed tombstone up to `position` has been deleted. */
  | { readonly kind: "purge"; readonly position: Position }
  /** Every copy has answered, and together they hold only `exists`, which is less than this one waits for (rule 8). */
  | { readonly kind: "loss"; readonly exists: Clock }
  /** After a loss, the entries that were skipped because of `expected` have been fetched from the peers again. */
  | { readonly kind: "refill"; readonly expected: Clock }
  /** The copy has caught up after beginning empty (rule 10). */
  | { readonly kind: "rebuilt" }
  /** The copy holds a whole backup, whose original had trimmed up to here. `time` is that of the newest such deletion. */
  | { readonly kind: "inheritTrim"; readonly trimmed: Clock; readonly time: number }
  /** A child of a split has been given its parent's notes of all the trims that it inherited. */
  | ({ readonly kind: "adoptTrims" } & Pick<ReplicaState, "inheritedTrim" | "trimHistory" | "newestPurgedAt">)
  /** Entries were found on disk beyond the stored clock. Only a stop of release 0.1.0 leaves any. */
  | { readonly kind: "recoverEntries"; readonly clock: Clock }
  /** Such a stop may also have lost part of `trimHistory`, so the copy can no longer tell what it purged. */
  | { readonly kind: "forgetTrimHistory"; readonly time: number };

/** A report that teaches the copy nothing returns `state` itself. */
export function step(state: ReplicaState, event: ReplicaEvent): ReplicaState {
  const next = transition(state, event);
  const { log } = state;
  const grows = (clock: "applied" | "synced" | "durable" | "trimmed" | "purged"): boolean =>
    next[clock] === state[clock] || log.includes(next[clock], state[clock]);
  assert(grows("applied") && grows("synced") && grows("purged"), "a copy never forgets an entry or a purge");
  assert(grows("trimmed") || event.kind === "loss", "only a loss takes back a trim");
  assert(grows("durable") || event.kind === "refill", "only a loss takes back what was durable");
  assert(log.includes(next.applied, next.synced), "a copy syncs only what it has applied");
  return next;
}

/** Whether entries that follow `after` on a branch would leave no gap behind what the copy holds. */
export function followsOn({ log, applied }: ReplicaState, branch: Branch, after: number): boolean {
  return after < branch.first ? log.includes(applied, branch.base) : log.covers(applied, branch.uuid, after);
}

/** Shortens the clocks to frontiers again, which is possible once the log has a branch that they already named. */
export function refold(state: ReplicaState): ReplicaState {
  const folded = { ...state };
  for (const clock of ["applied", "durable", "trimmed", "purged", "inheritedTrim"] as const)
    folded[clock] = state.log.frontier(state[clock]);
  return folded;
}

function transition(state: ReplicaState, event: ReplicaEvent): ReplicaState {
  const { log, applied, durable, trimmed } = state;
  switch (event.kind) {
    case "append":
      assert(event.seq === lastSeqOn(state, event.branch) + 1, "a branch uses each seq once, and skips none");
      return { ...state, applied: log.join(applied, { [event.branch.uuid]: event.seq }) };
    case "push":
      assert(followsOn(state, event.branch, event.after), "a copy holds every entry that its clock covers");
      return { ...state, applied: log.join(applied, { [event.branch.uuid]: event.last }) };
    case "branches":
      return refold(state);
    case "batch":
      return onBatch(state, event);
    case "report":
      return onReport(state, event);
    case "sync":
      return { ...state, synced: event.clock };
    case "sweep":
      assert(maySweep(state, event.clock), "an entry is deleted only once its replacement is durable");
      return { ...state, sweptFor: log.join(state.sweptFor, event.clock) };
    case "purgeEntry": {
      assert(log.covers(trimmed, ...event.position), "a tombstone is deleted only once it has been trimmed");
      const trimHistory = addToTrimHistory(state.trimHistory, event.position, event.born);
      return { ...state, trimHistory, newestPurgedAt: Math.max(state.newestPurgedAt, event.time) };
    }
    case "purge": {
      const [branch, seq] = event.position;
      assert(log.covers(trimmed, branch, seq), "a purge stays within the trim");
      return {
        ...state,
        purged: log.join(state.purged, { [branch]: seq }),
        sweptFor: log.join(state.sweptFor, trimmed),
      };
    }
    case "loss":
      return {
        ...state,
        trimmed: log.meet(trimmed, event.exists),
        inheritedTrim: log.meet(state.inheritedTrim, event.exists),
      };
    case "refill":
      // What became durable during the refill, beyond `expected`, is not lost and is still to come.
      return {
        ...state,
        durable: log.join(log.meet(durable, applied), log.beyond(log.unfold(durable), event.expected)),
      };
    case "rebuilt":
      assert(!awaitsEntries(state), "a rebuilt copy has every entry that it knows to be durable");
      return { ...state, rebuilding: false };
    case "inheritTrim":
      assert(log.includes(applied, event.trimmed), "a backup reaches as far as its trims");
      return {
        ...state,
        durable: log.join(durable, event.trimmed),
        trimmed: log.join(trimmed, event.trimmed),
        inheritedTrim: log.join(state.inheritedTrim, event.trimmed),
        newestPurgedAt: Math.max(state.newestPurgedAt, event.time),
      };
    case "adoptTrims": {
      const { inheritedTrim, trimHistory, newestPurgedAt } = event;
      return { ...state, inheritedTrim, trimHistory, newestPurgedAt };
    }
    case "recoverEntries":
      return { ...state, applied: log.join(applied, event.clock) };
    case "forgetTrimHistory":
      return { ...state, inheritedTrim: log.join(state.inheritedTrim, trimmed), newestPurgedAt: event.time };
  }
}

/**
 * The peer's scan skipped the entries that its `durable` replaces, and the tombstones that its `trimmed` covers. So
 * this copy takes both clocks even if they are ahead of it, and is not current until it has caught up with them.
 */
function onBatch(state: ReplicaState, batch: Extract<ReplicaEvent, { kind: "batch" }>): ReplicaState {
  const { log } = state;
  const isInherited = !log.includes(log.join(state.applied, state.trimmed), batch.trimmed);
  return {
    ...state,
    applied: log.join(state.applied, batch.reached),
    durable: log.join(state.durable, log.join(batch.durable, batch.trimmed)),
    trimmed: log.join(state.trimmed, batch.trimmed),
    ...(isInherited && {
      inheritedTrim: log.join(state.inheritedTrim, batch.trimmed),
      newestPurgedAt: Math.max(state.newestPurgedAt, batch.newestPurgedAt),
    }),
  };
}

/**
 * Unlike a pull, a report skips no entries, so it counts only as far as the copy has synced. A copy that lags a little
 * therefore stays current, and can still serve if it turns out to be the only survivor.
 */
function onReport(state: ReplicaState, report: Extract<ReplicaEvent, { kind: "report" }>): ReplicaState {
  const { log, synced } = state;
  let { durable, trimmed } = state;
  if (report.durable) durable = log.join(durable, log.meet(report.durable, synced));
  if (report.trimmed && log.includes(synced, report.trimmed)) trimmed = log.join(trimmed, report.trimmed);
  // A trim needs every copy, so whatever it covers is durable too.
  if (trimmed !== state.trimmed) durable = log.join(durable, log.meet(trimmed, synced));
  return durable === state.durable && trimmed === state.trimmed ? state : { ...state, durable, trimmed };
}
