/** Filters on content: selectors and scripts. */
import {
  ApiError,
  compileSelector,
  decodeLeaves,
  idOf,
  LIMITS,
  renderDocument,
  renderWinner,
  revOf,
  type Selector,
  winnerBody,
} from "@shardfeed/core";
import type { Job, Verdict } from "@shardfeed/sandbox";
import type { Filter } from "@shardfeed/wire";
import { LRUCache } from "lru-cache";
import type { Copy } from "../copy/copy.js";
import type { Scanned, Slice } from "../scan/scan.js";
import type { Stored } from "../storage/entry-log.js";
import { type Pass, type Passed, reachedAt, scanBatch } from "./filter-pass.js";

type ContentFilter = Extract<Filter, { kind: "selector" | "script" }>;

/** An entry that has to be judged. Its documents are the inputs from the previous candidate's `end` to its own. */
interface Candidate {
  readonly slice: Slice;
  readonly entry: Stored;
  readonly end: number;
}

/** A longer selector is not even compiled on the node's own thread. */
const OWN_SELECTOR_LENGTH_MAX = 4096;
/** A selector's weight times the length of the documents, up to which the node's own thread matches them. */
const OWN_WORK_MAX = 4 * 1024 * 1024;
const SELECTORS_KEPT = 256;
/** On a busy machine, no further turn on one document's leaves begins after this long. */
const LEAVES_WAIT_MS_MAX = 20_000;

const selectors = new LRUCache<string, Selector>({ max: SELECTORS_KEPT, memoMethod: (json) => compileSelector(json) });

/** With `allLeaves`, each leaf is judged, as in CouchDB. */
export async function scanJudged(pass: Pass, filter: ContentFilter, allLeaves: boolean): Promise<Scanned> {
  const scanned = await scanBatch(pass, true);
  const selector =
    filter.kind === "selector" && filter.selector.length <= OWN_SELECTOR_LENGTH_MAX
      ? selectors.memo(filter.selector)
      : undefined;
  const { candidates, inputs } = candidatesOf(scanned.slices, selector, allLeaves);
  if (candidates.length === 0) return { ...scanned, slices: [] };

  const length = inputs.reduce((sum, input) => sum + input.length, 0);
  const verdicts =
    selector && selector.weight * length <= OWN_WORK_MAX
      ? inputs.map(selector.matches)
      : await judgeInSandbox(pass.copy, filter, inputs, (candidates[0] as Candidate).end);

  const judged = candidates.filter(({ end }) => end <= verdicts.length);
  const passed = new Map<Slice, Passed[]>(scanned.slices.map((slice) => [slice, []]));
  let start = 0;
  for (const { slice, entry, end } of judged) {
    const shown = narrow(entry, verdicts.slice(start, end));
    if (shown) passed.get(slice)?.push(shown);
    start = end;
  }
  // A slow filter ends the batch early, so that no answer is long in coming.
  const last = judged.at(-1) as Candidate;
  return {
    slices: [...passed].map(([slice, entries]) => ({ ...slice, entries })),
    reached: judged.length < candidates.length ? reachedAt(pass, last.slice, last.entry.row.seq) : scanned.reached,
    owed: scanned.owed,
  };
}

function candidatesOf(
  slices: readonly Slice[],
  selector: Selector | undefined,
  allLeaves: boolean,
): { candidates: Candidate[]; inputs: string[] } {
  const candidates: Candidate[] = [];
  const inputs: string[] = [];
  for (const slice of slices) {
    for (const entry of slice.entries) {
      const { text, row } = entry;
      const losers = allLeaves && row.extras.others ? decodeLeaves(text, row).slice(1) : undefined;
      const body = winnerBody(text, row);
      if (!losers && selector && !selector.mayMatch(body)) continue;
      inputs.push(selector && !selector.needsWhole ? body : renderWinner(text, row, true));
      if (losers) for (const leaf of losers) inputs.push(renderDocument(idOf(row), leaf));
      candidates.push({ slice, entry, end: inputs.length });
    }
  }
  return { candidates, inputs };
}

/** The verdicts on at least `needed` of the inputs, which are the leaves of the first entry. */
async function judgeInSandbox(copy: Copy, filter: ContentFilter, inputs: string[], needed: number): Promise<Verdict[]> {
  const job: Omit<Job, "inputs" | "database"> =
    filter.kind === "selector"
      ? { program: { kind: "selector", selector: filter.selector }, shared: "[]" }
      : { program: { kind: "filter", script: filter.script }, shared: `[${filter.request}]` };
  const verdicts: Verdict[] = [];
  const deadline = copy.env.now() + LEAVES_WAIT_MS_MAX;
  let cpuMs = 0;
  while (verdicts.length < needed) {
    if (cpuMs > LIMITS.scriptMsMax) {
      throw new ApiError("script_error", `The filter took over ${LIMITS.scriptMsMax} ms on one document's leaves.`);
    }
    if (copy.env.now() > deadline) {
      throw new ApiError("service_unavailable", "The machine is too busy to filter all of one document's leaves.");
    }
    const rest = inputs.slice(verdicts.length);
    const turn = await copy.host.sandbox.run({ ...job, database: copy.database.uuid, inputs: rest });
    for (const verdict of turn.verdicts) verdicts.push(verdict);
    cpuMs += turn.cpuMs;
    copy.checkOpen();
  }
  return verdicts;
}

/** `verdicts` are on the entry's leaves, winner first. */
function narrow(entry: Stored, verdicts: readonly Verdict[]): Passed | undefined {
  if (!verdicts.includes(true)) return undefined;
  if (!verdicts.includes(false)) return entry;
  const revs = [revOf(entry.row), ...(entry.row.extras.others ?? []).map(([rev]) => rev)];
  return { ...entry, revs: revs.filter((_, index) => verdicts[index]) };
}
