/** `consume --exec`: runs a shell command for each batch, with the rows on its standard input. */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as delay } from "node:timers/promises";
import { type Batch, SinkUnavailableError } from "@shardfeed/client";
import { messageOf } from "@shardfeed/core";
import { rowTexts, type Source } from "./delivery.js";

/** EX_TEMPFAIL of sysexits.h. */
const TRY_LATER = 75;
/** The shell's statuses for a command that it may not run, or cannot find. */
const NOT_STARTED = [126, 127];
const KILL_AFTER_MS = 5000;
/** A process that the command left running may keep its stderr open for ever. */
const STDERR_WAIT_MS_MAX = 200;
const STDERR_KEPT_LENGTH_MAX = 1000;

export class NotStartedError extends SinkUnavailableError {}

export async function execBatch(command: string, source: Source, batch: Batch, timeoutMs: number): Promise<void> {
  const env = {
    ...process.env,
    SHARDFEED_DB: source.db,
    SHARDFEED_CONSUMER: source.consumer,
    SHARDFEED_RANGE: batch.range,
    SHARDFEED_FENCE: String(batch.fence),
    SHARDFEED_ATTEMPT: String(batch.attempt),
  };
  const input = `${rowTexts(batch).join("\n")}\n`;
  // In a process group of its own, the command is spared a Ctrl-C, and can be ended with all that it started.
  const child = spawn(command, { shell: true, detached: true, env, stdio: ["pipe", "inherit", "pipe"] });
  await once(child, "spawn").catch((error) => {
    throw new NotStartedError(`The command could not be started: ${messageOf(error)}.`);
  });
  // A command may exit without reading its input. Its status alone decides.
  child.stdin.on("error", () => {}).end(input);
  let stderr = "";
  child.stderr.setEncoding("utf8").on("data", (text: string) => {
    process.stderr.write(text);
    stderr = (stderr + text).slice(-STDERR_KEPT_LENGTH_MAX);
  });
  const closed = once(child, "close");

  const interruption = await waitForExit(child, batch.signal, timeoutMs);
  child.stdin.destroy();
  await Promise.race([closed, delay(STDERR_WAIT_MS_MAX)]);
  // A command that was told to end may exit with 0 although its work is not done.
  if (interruption) throw new Error(`The command was ended, because ${interruption}.`);
  const { exitCode, signalCode } = child;
  if (exitCode === 0) return;
  const lastLine = stderr.trim().split("\n").at(-1);
  const ending = signalCode ? `was killed by ${signalCode}` : `exited with status ${exitCode}`;
  const message = `The command ${ending}${lastLine ? `: ${lastLine}` : "."}`;
  if (NOT_STARTED.includes(exitCode ?? 0)) throw new NotStartedError(message);
  throw exitCode === TRY_LATER ? new SinkUnavailableError(message) : new Error(message);
}

/** Ends the command if its lease is lost or its time is up, and then resolves with the reason. */
async function waitForExit(
  child: ChildProcess,
  leaseLost: AbortSignal,
  timeoutMs: number,
): Promise<string | undefined> {
  let interruption: string | undefined;
  const timers = [setTimeout(() => interrupt(`it ran for ${timeoutMs / 1000} s`), timeoutMs)];
  const interrupt = (reason: string): void => {
    interruption ??= reason;
    signalGroup(child, "SIGTERM");
    timers.push(setTimeout(() => signalGroup(child, "SIGKILL"), KILL_AFTER_MS));
  };
  const onLeaseLost = (): void => interrupt("the lease was lost");
  leaseLost.addEventListener("abort", onLeaseLost);
  await once(child, "exit");
  leaseLost.removeEventListener("abort", onLeaseLost);
  for (const timer of timers) clearTimeout(timer);
  // The shell may have ended before its children, which must not work on beside the next attempt.
  if (interruption) signalGroup(child, "SIGKILL");
  return interruption;
}

function signalGroup({ pid }: ChildProcess, signal: NodeJS.Signals): void {
  try {
    if (pid !== undefined) process.kill(-pid, signal);
  } catch {
    // The whole group has ended already.
  }
}
