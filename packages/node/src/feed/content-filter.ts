/** Filters on content. Cheap selectors run on the node's own thread. Scripts and dear selectors run in the sandbox. */
import {
  ApiError,
  compileSelector,
  decodeLeaves,
  idOf,
  LIMITS,
  leafRevs,
  mentions,
  renderDocument,
  renderWinner,
  type Selector,
  winnerBody,
  withRevisions,
} from "@shardfeed/core";
import type { Job, Verdict } from "@shardfeed/sandbox";
import type { Filter } from "@shardfeed/wire";
import { LRUCache } from "lru-cache";
import type { Scanned, Slice } from "../scan/scan.js";
import { type FilterParts, type Matched, reachedAt, scanCandidates, type ViewScan } from "./filter-scan.js";
import { scanIds } from "./id-filter.js";
import type { Shown } from "./member-view.js";

type ContentFilter = Extract<Filter, { kind: "selector" | "script" }>;

/** An entry that the filter must be asked about. Its leaves are the inputs from the previous one's `end` to its own. */
interface Candidate {
  readonly slice: Slice;
  readonly entry: Shown;
  readonly end: number;
}

/** A longer selector is not even compiled on the node's own thread. */
const OWN_SELECTOR_LENGTH_MAX = 4096;
/** The node's own thread matches a batch if the selector's weight times the documents' length is at most this. */
const OWN_WORK_MAX = 4 * 1024 * 1024;
const SELECTORS_KEPT = 256;
/** On a busy machine, the filter gives up on one document's leaves after this long. */
const LEAVES_WAIT_MS_MAX = 20_000;

const selectors = new LRUCache<string, Selector>({ max: SELECTORS_KEPT, memoMethod: (json) => compileSelector(json) });

/** With `style=all_docs`, the filter is asked about each leaf, as in CouchDB. */
export async function scanByContent(viewScan: ViewScan, filter: ContentFilter): Promise<Scanned> {
  const scanned =
    filter.kind === "selector" && filter.ids
      ? await scanIds({ ...viewScan, options: { ...viewScan.options, whole: true } }, filter.ids)
      : await scanCandidates(viewScan, true);
  const selector =
    filter.kind === "selector" && filter.selector.length <= OWN_SELECTOR_LENGTH_MAX
      ? selectors.memo(filter.selector)
      : undefined;
  // Histories would slow every script down, so only one that names them gets them.
  const revisions = filter.kind === "script" && mentions(filter.script, /_revisions/);
  const { candidates, inputs } = candidatesOf(scanned.slices, selector, viewScan.view.allLeaves, revisions);
  if (candidates.length === 0) return { ...scanned, slices: [] };

  const length = inputs.reduce((sum, input) => sum + input.length, 0);
  const verdicts =
    selector && selector.weight * length <= OWN_WORK_MAX
      ? inputs.map(selector.matches)
      : await runInSandbox(viewScan.copy, filter, inputs, (candidates[0] as Candidate).end);

  const decided = candidates.filter(({ end }) => end <= verdicts.length);
  const matched = new Map<Slice, Matched[]>(scanned.slices.map((slice) => [slice, []]));
  let start = 0;
  for (const { slice, entry, end } of decided) {
    const shown = matchedLeaves(entry, verdicts.slice(start, end));
    if (shown) matched.get(slice)?.push(shown);
    start = end;
  }
  // A slow filter ends the batch early, so that the coordinator never waits long for an answer.
  const last = decided.at(-1) as Candidate;
  return {
    slices: [...matched].map(([slice, entries]) => ({ ...slice, entries })),
    reached: decided.length < candidates.length ? reachedAt(viewScan, last.slice, last.entry.row.seq) : scanned.reached,
    snapshotEnd: scanned.snapshotEnd,
  };
}

function candidatesOf(
  slices: readonly Slice[],
  selector: Selector | undefined,
  allLeaves: boolean,
  revisions: boolean,
): { candidates: Candidate[]; inputs: string[] } {
  const candidates: Candidate[] = [];
  const inputs: string[] = [];
  for (const slice of slices) {
    for (const entry of slice.entries as Shown[]) {
      const { text, row } = entry;
      // The filter may have passed the document when the reader could still see it.
      if (entry.isRevoked) {
        candidates.push({ slice, entry, end: inputs.length });
        continue;
      }
      const losers = allLeaves && row.extras.others ? decodeLeaves(text, row).slice(1) : undefined;
      const body = winnerBody(text, row);
      if (!losers && selector && !selector.mayMatch(body)) continue;
      const start = inputs.length;
      inputs.push(selector && !selector.needsSpecialMembers ? body : renderWinner(text, row, true));
      if (losers) for (const leaf of losers) inputs.push(renderDocument(idOf(row), leaf));
      if (revisions) {
        for (const [at, leaf] of decodeLeaves(text, row)
          .slice(0, inputs.length - start)
          .entries()) {
          inputs[start + at] = withRevisions(inputs[start + at] as string, leaf);
        }
      }
      candidates.push({ slice, entry, end: inputs.length });
    }
  }
  return { candidates, inputs };
}

/** The verdicts on at least `needed` of the inputs, which are the leaves of the first entry. */
async function runInSandbox(
  { replica, host }: FilterParts,
  filter: ContentFilter,
  inputs: string[],
  needed: number,
): Promise<Verdict[]> {
  const job: Omit<Job, "inputs" | "database"> =
    filter.kind === "selector"
      ? { program: { kind: "selector", selector: filter.selector }, shared: "[]" }
      : { program: { kind: "filter", script: filter.script }, shared: `[${filter.request}]` };
  const verdicts: Verdict[] = [];
  const deadline = replica.env.now() + LEAVES_WAIT_MS_MAX;
  let cpuMs = 0;
  while (verdicts.length < needed) {
    if (cpuMs > LIMITS.scriptMsMax) {
      throw new ApiError("script_error", `The filter took over ${LIMITS.scriptMsMax} ms on one document's leaves.`);
    }
    if (replica.env.now() > deadline) {
      throw new ApiError("service_unavailable", "The machine is too busy to filter all of one document's leaves.");
    }
    const rest = inputs.slice(verdicts.length);
    const turn = await host.sandbox.run({ ...job, database: replica.database.uuid, inputs: rest });
    for (const verdict of turn.verdicts) verdicts.push(verdict);
    cpuMs += turn.cpuMs;
  }
  return verdicts;
}

/** What to show of an entry, given the verdicts on its leaves, winner first. */
function matchedLeaves(entry: Shown, verdicts: readonly Verdict[]): Matched | undefined {
  if (entry.isRevoked) return entry;
  if (!verdicts.includes(true)) return undefined;
  if (!verdicts.includes(false)) return entry;
  return { ...entry, revs: leafRevs(entry.row).filter((_, index) => verdicts[index]) };
}
