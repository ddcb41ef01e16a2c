/** `shardfeed token`. */
import type { Client } from "../client/client.js";
import { type ClientOptions, clientFor } from "../client/options.js";
import { isRefusal, pathOf } from "../client/requests.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { sayJson, sayTable } from "../terminal/output.js";
import { say } from "../terminal/terminal.js";

interface Vector {
  readonly consistent: boolean;
  readonly ranges: readonly {
    readonly range: string;
    readonly node: string | null;
    readonly seq: number;
    readonly positions: readonly { readonly branch: string; readonly seq: number }[];
  }[];
}

export interface Standing extends Vector {
  readonly ranges: readonly (Vector["ranges"][number] & { readonly head: number; readonly behind: number })[];
  /** In seqs, over all ranges. */
  readonly behind: number;
}

/** What a feed from the token would say. */
interface Outlook {
  readonly pending: number | null;
  readonly rollback?: Readonly<Record<string, number>>;
  readonly trimmed?: true;
}

export async function token(db: string, given: string, options: ClientOptions): Promise<void> {
  const client = clientFor(options);
  const standing = await standingOf(client, db, given);
  const { pending, rollback, trimmed } = await client
    .json<Outlook>("GET", `${pathOf(db)}/_changes`, { query: { since: given, limit: "0" } })
    .catch((error): Outlook => {
      if (isRefusal(error, 410)) return { pending: null, trimmed: true };
      throw error;
    });
  if (options.json) sayJson({ ...standing, pending, rollback: rollback ?? null, trimmed: trimmed ?? false });
  else {
    sayStanding(standing);
    if (pending === 0 && standing.behind === 0 && !rollback) say("It is up to date.");
    else if (pending !== null) say(`Writes behind: ${standing.behind}. Rows to read: ${pending}.`);
  }
  if (trimmed) throw new CommandError(EXIT.trimmed, `${db} was trimmed past this token. A feed from it gets 410.`);
  if (rollback)
    throw new CommandError(
      EXIT.rolledBack,
      `The token names lost writes. A feed from it rolls back to ${JSON.stringify(rollback)}.`,
    );
}

export async function standingOf(client: Client, db: string, given: string): Promise<Standing> {
  const vectorOf = (text: string): Promise<Vector> =>
    client.json("GET", `${pathOf(db)}/_seq/${encodeURIComponent(text)}`);
  const { consistent, ranges } = await vectorOf(given);
  const now = await vectorOf("now");
  const placed = ranges.map((range, index) => {
    const head = now.ranges[index]?.seq ?? 0;
    return { ...range, head, behind: Math.max(0, head - range.seq) };
  });
  return { consistent, ranges: placed, behind: placed.reduce((sum, { behind }) => sum + behind, 0) };
}

export function sayStanding({ ranges }: Standing): void {
  const rows = ranges.map(({ range, node, positions, seq, head, behind }) => {
    const branches = positions.map(({ branch }) => branch).join(" ");
    return [range, node ?? "-", branches || "-", seq, head, behind];
  });
  sayTable([["RANGE", "NODE", "BRANCH", "SEQ", "HEAD", "BEHIND"], ...rows]);
}
