/** `shardfeed nodes`. The coordinators do the work, so a command that is interrupted only stops watching. */
import { setTimeout as sleep } from "node:timers/promises";
import type { Member } from "@shardfeed/core";
import { type Client, isUnavailable } from "../client/client.js";
import { type ClientOptions, clientFor } from "../client/options.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { Progress, sayJson } from "../terminal/output.js";
import { progressOf, type Status, sayStatus } from "./status.js";

const POLL_MS = 200;
const POLL_SILENCE_MS = 10_000;
/** Long enough for a coordinator to restart. */
const OUTAGE_MS_MAX = 60_000;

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
  /** Another operator may call the change off by making these active again. */
  readonly retired?: readonly string[];
  readonly ignoreMoves?: boolean;
}

const pathOf = (node: string): string => `/_cluster/nodes/${encodeURIComponent(node)}`;

export async function list(options: ClientOptions): Promise<void> {
  print(await statusOf(clientFor(options)), options);
}

export async function add(members: readonly Member[], options: ChangeOptions): Promise<void> {
  const client = clientFor(options);
  for (const { name, address } of members) await client.json("PUT", pathOf(name), { body: { address } });
  if (options.rebalance) await client.json("POST", "/_cluster/rebalance");
  await finish(client, options, { connected: members, ignoreMoves: !options.rebalance });
}

export function drain(names: readonly string[], options: ChangeOptions): Promise<void> {
  return retire(names, options, "POST", "/drain");
}

export function remove(names: readonly string[], options: ChangeOptions): Promise<void> {
  return retire(names, options, "DELETE", "");
}

export async function replace(name: string, successor: Member | undefined, options: ChangeOptions): Promise<void> {
  const client = clientFor(options);
  await client.json("POST", `${pathOf(name)}/replace`, { body: { ...successor, accept_loss: options.acceptLoss } });
  await finish(client, options, { connected: successor ? [successor] : [] });
}

export async function rebalance(options: ChangeOptions): Promise<void> {
  const client = clientFor(options);
  await client.json(options.stop ? "DELETE" : "POST", "/_cluster/rebalance");
  await finish(client, options, { ignoreMoves: options.stop === true });
}

export function wait(options: ChangeOptions): Promise<void> {
  return finish(clientFor(options), options, {});
}

async function retire(names: readonly string[], options: ChangeOptions, method: string, verb: string): Promise<void> {
  const client = clientFor(options);
  // A misspelt name must not leave the change half made.
  for (const name of names) await client.json("GET", pathOf(name));
  for (const [index, name] of names.entries()) {
    await client.json(method, pathOf(name) + verb).catch((error: CommandError) => {
      if (index === 0) throw error;
      const begun = names.slice(0, index).join(", ");
      throw new CommandError(error.exitCode, `${name}: ${error.message} The moves off ${begun} go on.`);
    });
  }
  await finish(client, options, { retired: names });
}

async function finish(client: Client, options: ChangeOptions, goal: Goal): Promise<void> {
  const first = await statusOf(client);
  if (options.wait === false) return print(first, options);
  const { status, pending } = await watch(client, first, goal, options.timeout ?? Number.POSITIVE_INFINITY);
  print(status, options);
  if (pending) throw new CommandError(EXIT.timedOut, `Not done after ${options.timeout} s, and going on. ${pending}`);
  const kept = status.nodes.find(({ name, state }) => state === "active" && goal.retired?.includes(name));
  if (kept) throw new CommandError(EXIT.failed, `${kept.name} was made active again meanwhile.`);
}

async function watch(
  client: Client,
  first: Status,
  goal: Goal,
  timeoutSeconds: number,
): Promise<{ status: Status; pending: string | undefined }> {
  const progress = new Progress();
  let status = first;
  let heardAt = performance.now();
  const deadline = heardAt + timeoutSeconds * 1000;
  let outage: string | undefined;
  try {
    for (;;) {
      const pending = outage ?? pendingOf(status, goal);
      if (!pending || performance.now() > deadline) return { status, pending };
      progress.show(pending, outage ?? status.waiting_for ?? "moving");
      await sleep(POLL_MS);
      try {
        status = await statusOf(client);
        [heardAt, outage] = [performance.now(), undefined];
      } catch (error) {
        if (!isUnavailable(error) || performance.now() - heardAt > OUTAGE_MS_MAX) throw error;
        outage = `Waiting for the server. ${error.message}`;
      }
    }
  } finally {
    progress.clear();
  }
}

function pendingOf(status: Status, { connected = [], ignoreMoves }: Goal): string | undefined {
  const away = status.nodes.filter(({ name, live }) => !live && connected.some((member) => member.name === name));
  if (away.length > 0)
    return `Waiting for ${away.map(({ name, address }) => `${name} at ${address}`).join(", ")} to connect`;
  return status.busy && !ignoreMoves ? progressOf(status) : undefined;
}

function statusOf(client: Client): Promise<Status> {
  return client.json<Status>("GET", "/_cluster", { silenceMs: POLL_SILENCE_MS });
}

function print(status: Status, { json }: ClientOptions): void {
  if (json) sayJson(status);
  else sayStatus(status);
}
