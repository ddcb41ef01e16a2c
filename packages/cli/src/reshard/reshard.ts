/** `shardfeed reshard`. The coordinators do the work, and the same command can be given again to go on watching. */
import type { Shape } from "@shardfeed/core";
import { type Client, databasePath, isUnavailable } from "../client/client.js";
import { type ClientOptions, createClient } from "../client/options.js";
import { type Watched, watch } from "../client/watch.js";
import type { Status } from "../nodes/status.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { print, printable, printJson } from "../terminal/output.js";
import { describeReshard, describeShape, fetchReshard, type ReshardState, reshardPath } from "./state.js";

export interface ReshardOptions extends ClientOptions, Partial<Shape> {
  readonly cancel?: boolean;
  readonly wait?: boolean;
  readonly timeout?: number;
}

export async function reshard(db: string, options: ReshardOptions): Promise<void> {
  const { q, n, cancel, json } = options;
  const client = createClient(options);
  const show = (state: ReshardState): void => (json ? printJson(state) : print(printable(describeReshard(db, state))));
  const begins = q !== undefined || n !== undefined;
  if (begins) await client.json("POST", reshardPath(db), { body: { q, n } });
  if (cancel) await client.json("DELETE", reshardPath(db));
  const first = await fetchReshard(client, db);
  if (options.wait === false || !(begins || cancel)) return show(first);

  // A cancellation is a reshard too while it puts copies back.
  const wanted = { ...(first.target ?? first), ...(q && { q }), ...(n && { n }) };
  const watched: Watched<ReshardState> = {
    fetch: () => fetchReshard(client, db),
    describePending: (state) => (state.busy && leadsTo(state, wanted) ? describeReshard(db, state) : undefined),
    topicOf: ({ phase, waiting_for }) => `${phase} ${waiting_for}`,
  };
  const [last, pending] = await watch(watched, first, options.timeout);
  show(last);
  if (pending) throw new CommandError(EXIT.timedOut, `Not done after ${options.timeout} s, and going on. ${pending}`);
  if (!leadsTo(last, wanted))
    throw new CommandError(EXIT.failed, `The reshard to ${describeShape(wanted)} was called off meanwhile.`);
  if (begins && !json) await adviseRebalance(client, db, last);
}

/** A later split may have begun before the end of this one was seen. That does not undo this one. */
function leadsTo(state: ReshardState, { q, n }: Shape): boolean {
  const aim = state.target ?? state;
  return aim.n === n && (aim.q === q || state.q % q === 0);
}

/** Children stay on their parents' nodes, so a split alone puts no other node to use. */
async function adviseRebalance(client: Client, db: string, { q, n }: Shape): Promise<void> {
  try {
    const [{ nodes }, { shards }] = await Promise.all([
      client.json<Status>("GET", "/_cluster"),
      client.json<{ shards: Record<string, string[]> }>("GET", `${databasePath(db)}/_shards`),
    ]);
    const active = nodes.filter(({ state }) => state === "active").length;
    const holders = new Set(Object.values(shards).flat()).size;
    if (holders < Math.min(active, q * n))
      print(`It is on ${holders} of ${active} active nodes. To spread it, run: shardfeed nodes rebalance`);
  } catch (error) {
    // The reshard is done, so an outage now costs only the advice.
    if (!isUnavailable(error)) throw error;
  }
}
