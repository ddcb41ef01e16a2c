/**
 * Reads the objects and lists in a request as pieces of JSON text, within limits. The functions named `InTurns` yield
 * to the event loop as they go, because the nodes disconnect a coordinator that is silent for 1.5 s.
 */
import { ApiError, type Env, JsonReader, readJson, stringOf, yieldToEventLoop } from "@shardfeed/core";

/** `subject` names the list in errors and `unit` its elements. `parse` checks or converts each element's JSON. */
interface ListRules {
  readonly subject: string;
  readonly lengthMax: number;
  readonly unit?: string;
  readonly parse?: (json: string) => string;
}

type Visit<T> = (item: T) => unknown;

const TURN_MS = 50;

/** The JSON of each member that `keep` accepts. `keep` is told how many are kept so far, and may throw. */
export function parseMembers(body: string, keep: (name: string, kept: number) => boolean): Map<string, string> {
  const members = new Map<string, string>();
  readJson(body, "The body", (reader) =>
    reader.members("The body", (name) => {
      if (keep(name, members.size)) members.set(name, reader.value());
      else reader.value();
    }),
  );
  return members;
}

export function parseList(json: string, rules: ListRules): string[] {
  return readJson(json, rules.subject, (reader) => readList(reader, rules));
}

export function readList(reader: JsonReader, rules: ListRules): string[] {
  const items: string[] = [];
  reader.elements(rules.subject, () => addItem(items, reader.value(), rules));
  return items;
}

export async function parseListInTurns(env: Env, json: string, rules: ListRules): Promise<string[]> {
  const items: string[] = [];
  const reader = new JsonReader(json, rules.subject);
  await elementsInTurns(env, reader, rules.subject, () => addItem(items, reader.value(), rules));
  reader.end();
  return items;
}

function addItem(items: string[], json: string, { subject, lengthMax, unit = "items", parse }: ListRules): void {
  if (items.push(parse ? parse(json) : json) <= lengthMax) return;
  throw new ApiError("too_large", `${subject} may hold at most ${lengthMax} ${unit}.`);
}

export function membersInTurns(env: Env, reader: JsonReader, subject: string, visit: Visit<string>): Promise<void> {
  const visitMember = (): unknown => visit(stringOf(reader.name()) as string);
  return inTurns(env, reader.open("{", subject), visitMember, () => reader.next("}"));
}

export function elementsInTurns(env: Env, reader: JsonReader, subject: string, visit: Visit<void>): Promise<void> {
  return inTurns(env, reader.open("[", subject), visit, () => reader.next("]"));
}

async function inTurns(env: Env, hasItems: boolean, visit: Visit<void>, next: () => boolean): Promise<void> {
  for (let [more, turnEnd] = [hasItems, env.now() + TURN_MS]; more; more = next()) {
    await visit();
    if (env.now() < turnEnd) continue;
    await yieldToEventLoop(env);
    turnEnd = env.now() + TURN_MS;
  }
}
