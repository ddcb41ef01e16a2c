/**
 * A survey asks the range's other copies what they hold at this moment, and waits briefly for this copy to hold it too.
 * Reports can be out of date. A survey cannot, so it is used wherever an answer must reflect every acknowledged write.
 */
import { type Clock, holdsEverything, type SurveyResult } from "@shardfeed/core";
import { type Connection, Refusal, Unanswered } from "@shardfeed/wire";
import type { Replica } from "../copy/replica.js";
import type { Quorum } from "./quorum.js";

export interface SurveyParts {
  readonly replica: Replica;
  readonly quorum: Quorum;
  readonly replicator: { readonly isFetchingPush: boolean; hurry(): void };
}

export interface Survey extends SurveyResult {
  /** The nodes whose copies answered. */
  readonly answered: readonly string[];
  /** Some copy is still connected, and did not answer. */
  readonly unanswered: boolean;
  /** Every other copy answered, and this one has now synced all that exists. */
  readonly complete: boolean;
  /** This copy now holds all that the peers which are still connected held when they were asked. */
  readonly caughtUp: boolean;
  /** A copy that comes earlier in the placement is taking over at the same moment. */
  readonly busy: boolean;
}

const ANSWER_TIMEOUT_MS = 2500;
const CATCH_UP_TIMEOUT_MS = 1500;

/** For a takeover, the peers also give up the range. Writes can then begin at once, so no sync is waited for. */
export async function survey(
  { replica, quorum, replicator }: SurveyParts,
  purpose: "look" | "takeOver",
): Promise<Survey> {
  const takeOver = purpose === "takeOver";
  const held = new Map<Connection, Clock>();
  const silent: Connection[] = [];
  const { database, log } = replica;
  let busy = false;
  let isPartial = false;
  await Promise.all(
    quorum.connections.map(async (connection) => {
      try {
        const answer = await connection.call("survey", { copy: replica.name, takeOver }, ANSWER_TIMEOUT_MS);
        held.set(connection, answer.clock);
        busy ||= answer.busy;
        // A newer record may name a copy that was not asked, and a stalled copy leaves out what it has not synced.
        isPartial ||= answer.version > database.version || answer.stalled === true;
      } catch (error) {
        if (error instanceof Unanswered) silent.push(connection);
        else if (!(error instanceof Refusal)) throw error;
      }
    }),
  );
  const hasAll = (): boolean =>
    [...held].every(([peer, clock]) => replica.hasApplied(clock) || !peer.open) &&
    !(takeOver && replicator.isFetchingPush);
  if (!hasAll()) replicator.hurry();
  const caughtUp = !busy && (await replica.until(hasAll, CATCH_UP_TIMEOUT_MS));
  const exists = [...held.values()].reduce(
    (all, clock) => log.join(all, clock),
    takeOver ? replica.synced : replica.applied,
  );
  if (!takeOver) await quorum.untilSynced(replica.applied);
  const allAnswered = !isPartial && replica.database === database && held.size === quorum.peers.length;
  const found = { allAnswered, exists };
  return {
    ...found,
    answered: [...held.keys()].map(({ peer }) => peer),
    unanswered: silent.some(({ open }) => open),
    complete: holdsEverything(replica, found),
    caughtUp,
    busy,
  };
}
