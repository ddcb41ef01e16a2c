/** `shardfeed verify`: has the server verify a database range by range, and prints each copy that is not right. */
import type { CopyReport, LogReport } from "@shardfeed/coordinator";
import { databasePath } from "../client/client.js";
import { type ClientOptions, createClient } from "../client/options.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { Progress, pluralize, print, printable, printJson } from "../terminal/output.js";

export interface VerifyOptions extends ClientOptions {
  readonly repair?: boolean;
}

const STATUS_WORDS: Record<CopyReport["status"], string> = {
  ok: "ok",
  damaged: "damaged",
  disputed: "differs, and nothing tells which copy is right",
  unchecked: "not checked",
};

export async function verify(db: string, options: VerifyOptions): Promise<void> {
  const client = createClient(options);
  const path = databasePath(db);
  const { ranges } = await client.json<{ ranges: object }>("GET", `${path}/_ranges`);
  const q = Object.keys(ranges).length;
  const progress = new Progress();
  const logs: LogReport[] = [];
  for (let range = 0; range < q; range++) {
    if (!options.json) progress.show(`Verifying range ${range + 1} of ${q}`);
    const body = { range, repair: options.repair === true };
    const answer = await client
      .json<{ logs: LogReport[] }>("POST", `${path}/_verify`, { body })
      .finally(() => progress.clear());
    logs.push(...answer.logs);
    if (!options.json) for (const log of answer.logs) printProblems(log);
  }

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

function printProblems({ range, local, copies }: LogReport): void {
  for (const { node, status, reason, repaired, findings, unlisted } of copies) {
    if (status === "ok" && !repaired) continue;
    const verdict = `${repaired ? "was damaged, has been rebuilt, and is " : ""}${STATUS_WORDS[status]}`;
    print(printable(`${range}${local ? " (_local)" : ""} on ${node}: ${verdict}${reason ? ` (${reason})` : ""}`));
    for (const { detail } of findings) print(`  ${printable(detail)}`);
    if (unlisted > 0) print(`  and ${pluralize(unlisted, "more finding")}`);
  }
}
