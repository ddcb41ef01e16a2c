import { type Clock, includes, join } from "@shardfeed/core";
import { type Connection, Refusal, Unanswered } from "@shardfeed/wire";
import type { Copy } from "./copy.js";

export interface Survey {
  readonly allAnswered: boolean;
  /** Every other copy answered, and this one now holds all that exists. */
  readonly complete: boolean;
  /** This copy now holds all that those which are still connected held when they were asked. */
  readonly caughtUp: boolean;
  readonly busy: boolean;
  /** All that this copy and those that answered hold. */
  readonly exists: Clock;
}

const ANSWER_TIMEOUT_MS = 2500;
const CATCH_UP_TIMEOUT_MS = 1500;

/** Asks the reachable copies what they hold at this moment, and waits briefly to hold it too. */
export async function survey(copy: Copy, takeOver: boolean): Promise<Survey> {
  const held = new Map<Connection, Clock>();
  const { database } = copy;
  let busy = false;
  let outdated = false;
  await Promise.all(
    copy.quorum.connections.map(async (connection) => {
      try {
        const answer = await connection.call("survey", { copy: copy.name, takeOver }, ANSWER_TIMEOUT_MS);
        held.set(connection, answer.clock);
        busy ||= answer.busy;
        outdated ||= answer.version > database.version;
      } catch (error) {
        if (!(error instanceof Refusal || error instanceof Unanswered)) throw error;
      }
    }),
  );
  const isGone = (connection: Connection): boolean => copy.host.peers.get(connection.peer) !== connection;
  const holdsAll = (): boolean => [...held].every(([from, clock]) => includes(copy.clock, clock) || isGone(from));
  if (!holdsAll()) copy.replication.hurry();
  const caughtUp = !busy && (await copy.changes.until(() => copy.closed || holdsAll(), CATCH_UP_TIMEOUT_MS));
  copy.checkOpen();
  const exists = [...held.values()].reduce(join, copy.clock);
  // Under a newer record there may be a copy that was not asked.
  const allAnswered = !outdated && copy.database === database && held.size === copy.quorum.peers.length;
  return { allAnswered, complete: allAnswered && includes(copy.clock, exists), caughtUp, busy, exists };
}
