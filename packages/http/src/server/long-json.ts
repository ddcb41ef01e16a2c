/** Walks the lists of a large body in turns. A coordinator that is silent for 1.5 s loses its nodes. */
import { type Env, type JsonReader, nextTurn, stringOf } from "@shardfeed/core";

type Visit<T> = (item: T) => unknown;

const TURN_MS = 50;

/** As `reader.members`. */
export function membersInTurns(env: Env, reader: JsonReader, subject: string, visit: Visit<string>): Promise<void> {
  return inTurns(
    env,
    reader.open("{", subject),
    () => visit(stringOf(reader.name()) as string),
    () => reader.next("}"),
  );
}

/** As `reader.elements`. */
export function elementsInTurns(env: Env, reader: JsonReader, subject: string, visit: Visit<void>): Promise<void> {
  return inTurns(env, reader.open("[", subject), visit, () => reader.next("]"));
}

async function inTurns(env: Env, any: boolean, visit: Visit<void>, next: () => boolean): Promise<void> {
  for (let [more, turnEnd] = [any, env.now() + TURN_MS]; more; more = next()) {
    await visit();
    if (env.now() < turnEnd) continue;
    await nextTurn(env);
    turnEnd = env.now() + TURN_MS;
  }
}
