/** `shardfeed verify`: has the server verify a database range by range, and prints each copy that is not right. */
import type { CopyReport, LogReport } from "@shardfeed/coordinator";
import { rangeName } from "@shardfeed/core";
import { type Client, databasePath, hasStatus } from "../client/client.js";
import { type ClientOptions, createClient } from "../client/options.js";
import { type Watched, watch } from "../client/watch.js";
import { describeReshard, fetchReshard, type ReshardState } from "../reshard/state.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { Progress, pluralize, print, printable, printError, printJson } from "../terminal/output.js";

export interface VerifyOptions extends ClientOptions {
  readonly repair?: boolean;
}

/** A node that is away holds up the end of a switch. Its copies are then reported as not checked. */
const SWITCH_SECONDS_MAX = 10;

const STATUS_WORDS: Record<CopyReport["status"], string> = {
  ok: "ok",
  damaged: "damaged",
  disputed: "differs, and nothing tells which copy is right",
  unchecked: "not checked",
};

export async function verify(db: string, options: VerifyOptions): Promise<void> {
  const [q, logs] = await verifyAcrossSplits(createClient(options), db, options);
  const copies = logs.flatMap((log) => log.copies);
  const count = (status: CopyReport["status"]): number => copies.filter((copy) => copy.status === status).length;
  const ok = count("ok") === copies.length;
  if (options.json) printJson({ ok, logs });
  if (count("damaged") + count("disputed") > 0) {
    const advice = count("damaged") > 0 && !options.repair ? " --repair rebuilds a damaged copy from the others." : "";
    throw new CommandError(EXIT.problemsFound, `Not every copy is right.${advice}`);
  }
  if (!ok)
    throw new CommandError(EXIT.unavailable, "Not every copy could be checked. No damage was found in the rest.");
  const entries = logs.reduce((sum, log) => sum + log.entries, 0);
  if (!options.json)
    print(`Every copy of ${printable(db)} is right: ${pluralize(q, "range")}, ${pluralize(entries, "head")} compared.`);
}

/** Starts again after a split. Each at least doubles `q`, so that can happen only a few times. */
async function verifyAcrossSplits(client: Client, db: string, options: VerifyOptions): Promise<[number, LogReport[]]> {
  const watched: Watched<ReshardState> = {
    fetch: () => fetchReshard(client, db),
    describePending: (state) => (state.phase === "switching" ? describeReshard(db, state) : undefined),
    topicOf: () => "switching",
  };
  const [{ q }] = await watch(watched, await watched.fetch(), SWITCH_SECONDS_MAX);
  const isSplit = async (): Promise<boolean> => (await watched.fetch()).q > q;
  try {
    const logs = await verifyRanges(client, db, q, options);
    if (!(await isSplit())) return [q, logs];
  } catch (error) {
    // A long answer has sent its status already, so the server can only break it off.
    const maySplitExplain = hasStatus(error, 409) || (error instanceof CommandError && error.transient);
    if (!maySplitExplain || !(await isSplit().catch(() => false))) throw error;
  }
  printError(`The ranges of ${printable(db)} were split meanwhile. Starting again.`);
  return verifyAcrossSplits(client, db, options);
}

async function verifyRanges(client: Client, db: string, q: number, options: VerifyOptions): Promise<LogReport[]> {
  const progress = new Progress();
  const logs: LogReport[] = [];
  for (let range = 0; range < q; range++) {
    if (!options.json) progress.show(`Verifying range ${range + 1} of ${q}`);
    const body = { range, repair: options.repair === true };
    const answer = await client
      .json<{ logs: LogReport[] }>("POST", `${databasePath(db)}/_verify`, { body })
      .finally(() => progress.clear());
    if (answer.logs.some((log) => log.range !== rangeName(range, q)))
      throw new CommandError(EXIT.unavailable, "The server verified another range than it was asked to. Try again.");
    logs.push(...answer.logs);
    if (!options.json) for (const log of answer.logs) printProblems(log);
  }
  return logs;
}

function printProblems({ range, local, copies }: LogReport): void {
  for (const { node, status, reason, repaired, findings, unlisted } of copies) {
    if (status === "ok" && !repaired) continue;
    const verdict = `${repaired ? "was damaged, has been rebuilt, and is " : ""}${STATUS_WORDS[status]}`;
    print(printable(`${range}${local ? " (_local)" : ""} on ${node}: ${verdict}${reason ? ` (${reason})` : ""}`));
    for (const { detail } of findings) print(`  ${printable(detail)}`);
    if (unlisted > 0) print(`  and ${pluralize(unlisted, "more finding")}`);
  }
}
