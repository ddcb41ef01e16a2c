/** `shardfeed token`: decodes a sequence token, and shows how far it is behind the end of the feed in each range. */
import { majorityOf } from "@shardfeed/core";
import { type Client, databasePath, hasStatus } from "../client/client.js";
import { type ClientOptions, createClient } from "../client/options.js";
import { fetchRanges, type RangeStatus } from "../status/status.js";
import { CommandError, EXIT } from "../terminal/exit.js";
import { print, printJson, printTable } from "../terminal/output.js";

export interface TokenOptions extends ClientOptions {
  readonly ranges?: readonly string[];
}

interface DecodedToken {
  readonly consistent: boolean;
  readonly ranges: readonly {
    readonly range: string;
    readonly node: string | null;
    readonly seq: number;
    readonly positions: readonly { readonly branch: string; readonly seq: number }[];
  }[];
}

export interface TokenLag extends DecodedToken {
  readonly ranges: readonly (DecodedToken["ranges"][number] & { readonly head: number; readonly behind: number })[];
  /** How many seqs the token is behind, summed over the ranges. */
  readonly behind: number;
}

/** What a feed would answer if it were resumed from the token. */
interface FeedPreview {
  readonly pending: number | null;
  readonly rollback?: Readonly<Record<string, number>>;
  readonly trimmed?: true;
}

export async function token(db: string, given: string, options: TokenOptions): Promise<void> {
  const client = createClient(options);
  const ranges = options.ranges?.join(",");
  const lag = await fetchTokenLag(client, db, given, ranges?.split(","));
  // This request also refuses a range that the database does not have.
  const query = { since: given, limit: "0", ...(ranges && { ranges }) };
  const { pending, rollback, trimmed } = await client
    .json<FeedPreview>("GET", `${databasePath(db)}/_changes`, { query })
    .catch((error): FeedPreview => {
      if (hasStatus(error, 410)) return { pending: null, trimmed: true };
      throw error;
    });
  if (options.json) printJson({ ...lag, pending, rollback: rollback ?? null, trimmed: trimmed ?? false });
  else {
    printTokenLag(lag);
    const doubt = await findRangeWithoutMajority(client, db, lag);
    if (doubt) print(`Most copies of ${doubt} are down, so it may be further behind than this shows.`);
    if (pending === 0 && lag.behind === 0 && !rollback && !doubt) print("It is up to date.");
    else if (pending !== null) print(`Writes behind: ${lag.behind}. Rows to read: ${pending}.`);
  }
  if (trimmed) throw new CommandError(EXIT.trimmed, `${db} was trimmed past this token. A feed from it gets 410.`);
  if (!rollback) return;
  const message = `The token names lost writes. A feed from it rolls back to ${JSON.stringify(rollback)}.`;
  throw new CommandError(EXIT.rolledBack, message);
}

async function findRangeWithoutMajority(client: Client, db: string, lag: TokenLag): Promise<string | undefined> {
  const lacksMajority = ({ range, copies }: RangeStatus): boolean => {
    const voters = Object.values(copies).filter(({ moving }) => !moving);
    const isCounted = lag.ranges.some((each) => each.range === range);
    return isCounted && voters.filter(({ live }) => live).length < majorityOf(voters.length);
  };
  return (await fetchRanges(client, db)).find(lacksMajority)?.range;
}

/** `only` has the ranges to count, each by its name or number. */
export async function fetchTokenLag(
  client: Client,
  db: string,
  given: string,
  only?: readonly string[],
): Promise<TokenLag> {
  const decode = (text: string): Promise<DecodedToken> =>
    client.json("GET", `${databasePath(db)}/_seq/${encodeURIComponent(text)}`);
  const { consistent, ranges } = await decode(given);
  const now = await decode("now");
  const withLag = ranges.flatMap((range, index) => {
    const isNamed = (text: string): boolean => text.toLowerCase() === range.range || Number(text) === index;
    if (only && !only.some(isNamed)) return [];
    const head = now.ranges[index]?.seq ?? 0;
    return { ...range, head, behind: Math.max(0, head - range.seq) };
  });
  return { consistent, ranges: withLag, behind: withLag.reduce((sum, { behind }) => sum + behind, 0) };
}

export function printTokenLag({ ranges }: TokenLag): void {
  const rows = ranges.map(({ range, node, positions, seq, head, behind }) => {
    const branches = positions.map(({ branch }) => branch).join(" ");
    return [range, node ?? "-", branches || "-", seq, head, behind];
  });
  printTable([["RANGE", "NODE", "BRANCH", "SEQ", "HEAD", "BEHIND"], ...rows]);
}
