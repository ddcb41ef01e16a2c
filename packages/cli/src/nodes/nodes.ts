/** `shardfeed nodes`. The coordinators do the work, so a command that is interrupted only stops watching. */
import type { Member } from "@shardfeed/core";
import type { Client } from "../client/client.js";
import { type ClientOptions, createClient } from "../client/options.js";
import { POLL_SILENCE_MS, type Watched, watch } from "../client/watch.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { printJson } from "../terminal/output.js";
import { describeProgress, printStatus, type Status } from "./status.js";

export interface ChangeOptions extends ClientOptions {
  readonly wait?: boolean;
  readonly timeout?: number;
  readonly rebalance?: boolean;
  readonly acceptLoss?: boolean;
  readonly stop?: boolean;
}

/** What a command waits for, besides the end of the moves. */
interface Goal {
  readonly connected?: readonly Member[];
  /** The nodes being drained or removed. Another operator may cancel the change by making them active again. */
  readonly retired?: readonly string[];
  readonly ignoreMoves?: boolean;
}

const nodePath = (node: string): string => `/_cluster/nodes/${encodeURIComponent(node)}`;

export async function list(options: ClientOptions): Promise<void> {
  show(await fetchStatus(createClient(options)), options);
}

export async function add(members: readonly Member[], options: ChangeOptions): Promise<void> {
  const client = createClient(options);
  for (const { name, address } of members) await client.json("PUT", nodePath(name), { body: { address } });
  if (options.rebalance) await client.json("POST", "/_cluster/rebalance");
  await waitAndReport(client, options, { connected: members, ignoreMoves: !options.rebalance });
}

export async function replace(name: string, successor: Member | undefined, options: ChangeOptions): Promise<void> {
  const client = createClient(options);
  await client.json("POST", `${nodePath(name)}/replace`, { body: { ...successor, accept_loss: options.acceptLoss } });
  await waitAndReport(client, options, { connected: successor ? [successor] : [] });
}

export async function rebalance(options: ChangeOptions): Promise<void> {
  const client = createClient(options);
  await client.json(options.stop ? "DELETE" : "POST", "/_cluster/rebalance");
  await waitAndReport(client, options, { ignoreMoves: options.stop === true });
}

export function wait(options: ChangeOptions): Promise<void> {
  return waitAndReport(createClient(options), options, {});
}

/** Moves every copy off the nodes. Drained nodes stay members of the cluster, and removed ones leave it. */
export async function retire(how: "drain" | "remove", names: readonly string[], options: ChangeOptions): Promise<void> {
  const [method, suffix] = how === "drain" ? ["POST", "/drain"] : ["DELETE", ""];
  const client = createClient(options);
  // Every name is looked up first, so that a misspelt one does not leave the change half made.
  for (const name of names) await client.json("GET", nodePath(name));
  for (const [index, name] of names.entries()) {
    await client.json(method, nodePath(name) + suffix).catch((error: CommandError) => {
      if (index === 0) throw error;
      const begun = names.slice(0, index).join(", ");
      throw new CommandError(error.exitCode, `${name}: ${error.message} The moves off ${begun} go on.`);
    });
  }
  await waitAndReport(client, options, { retired: names });
}

async function waitAndReport(client: Client, options: ChangeOptions, goal: Goal): Promise<void> {
  const first = await fetchStatus(client);
  if (options.wait === false) return show(first, options);
  const watched: Watched<Status> = {
    fetch: () => fetchStatus(client),
    describePending: (status) => describePending(status, goal),
    topicOf: (status) => status.waiting_for ?? "moving",
  };
  const [status, pending] = await watch(watched, first, options.timeout);
  show(status, options);
  if (pending) throw new CommandError(EXIT.timedOut, `Not done after ${options.timeout} s, and going on. ${pending}`);
  const kept = status.nodes.find(({ name, state }) => state === "active" && goal.retired?.includes(name));
  if (kept) throw new CommandError(EXIT.failed, `${kept.name} was made active again meanwhile.`);
}

function describePending(status: Status, { connected = [], ignoreMoves }: Goal): string | undefined {
  const disconnected = status.nodes.filter(
    ({ name, live }) => !live && connected.some((member) => member.name === name),
  );
  if (disconnected.length > 0)
    return `Waiting for ${disconnected.map(({ name, address }) => `${name} at ${address}`).join(", ")} to connect`;
  return status.busy && !ignoreMoves ? describeProgress(status) : undefined;
}

function fetchStatus(client: Client): Promise<Status> {
  return client.json<Status>("GET", "/_cluster", { silenceMs: POLL_SILENCE_MS });
}

function show(status: Status, { json }: ClientOptions): void {
  if (json) printJson(status);
  else printStatus(status);
}
