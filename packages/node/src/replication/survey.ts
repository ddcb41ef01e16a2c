/** Asks a range's other copies what they hold at this moment, and waits briefly to hold it too. */
import type { Clock } from "@shardfeed/core";
import { type Connection, Refusal, Unanswered } from "@shardfeed/wire";
import type { Copy } from "../copy/copy.js";

export interface Survey {
  /** Every other copy said all that it has. One whose disk is stalled does not. */
  readonly allAnswered: boolean;
  /** Some copy is still connected, and did not answer. */
  readonly unanswered: boolean;
  /** Every other copy answered, and this one has now synced all that exists. */
  readonly complete: boolean;
  /** This copy now has all that those which are still connected had when they were asked. */
  readonly caughtUp: boolean;
  readonly busy: boolean;
  /** All that this copy and those that answered hold. */
  readonly exists: Clock;
}

const ANSWER_TIMEOUT_MS = 2500;
const CATCH_UP_TIMEOUT_MS = 1500;

/** With `takeOver` the others let go of the range. Writes can then go on at once, so this copy's sync is not awaited. */
export async function survey(copy: Copy, takeOver: boolean): Promise<Survey> {
  const held = new Map<Connection, Clock>();
  const silent: Connection[] = [];
  const { database, state, replication, log } = copy;
  let busy = false;
  let partial = false;
  await Promise.all(
    copy.quorum.connections.map(async (connection) => {
      try {
        const answer = await connection.call("survey", { copy: copy.name, takeOver }, ANSWER_TIMEOUT_MS);
        held.set(connection, answer.clock);
        busy ||= answer.busy;
        // Under a newer record there may be a copy that was not asked.
        partial ||= answer.version > database.version || answer.stalled === true;
      } catch (error) {
        if (error instanceof Unanswered) silent.push(connection);
        else if (!(error instanceof Refusal)) throw error;
      }
    }),
  );
  const hasAll = (): boolean =>
    [...held].every(([from, clock]) => log.includes(state.applied, clock) || !from.open) &&
    !(takeOver && replication.fetchingPush);
  if (!hasAll()) replication.hurry();
  const caughtUp = !busy && (await copy.changes.until(() => copy.closed || hasAll(), CATCH_UP_TIMEOUT_MS));
  copy.checkOpen();
  const exists = [...held.values()].reduce((all, clock) => log.join(all, clock), takeOver ? copy.clock : state.applied);
  if (!takeOver) await copy.ownership.untilSynced(state.applied);
  const allAnswered = !partial && copy.database === database && held.size === copy.quorum.peers.length;
  const unanswered = silent.some(({ open }) => open);
  return { allAnswered, unanswered, complete: allAnswered && log.includes(copy.clock, exists), caughtUp, busy, exists };
}
