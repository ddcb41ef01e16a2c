/**
 * One verification of one log of a range. Each copy checks itself, and then the copies' heads are compared in windows.
 *
 * Under writes, copies are read at different moments, and so differ for a while. But within a clock that they all hold,
 * heads only vanish. So after a difference each copy must catch up with all that any had when it was read, and is read
 * again. A head that one copy lacked for a good reason is then gone from the others too. What is left is damage.
 */
import type { Clock, CopyVerdict, Finding, Stretch } from "@shardfeed/core";
import {
  ApiError,
  FINDINGS_LISTED_MAX,
  findWrongCopies,
  join,
  messageOf,
  VERIFY_PROTOCOL,
  ZERO,
} from "@shardfeed/core";
import { type Connection, type Params, Refusal, type Result, Unanswered } from "@shardfeed/wire";
import { allOf } from "../all-of.js";
import type { Cluster } from "../cluster/cluster.js";
import type { CopyReport, VerifyOptions } from "./verify-service.js";

type Progress = Params<"digest">["after"];
type Readings = ReadonlyMap<string, Result<"digest">>;

interface CopyState {
  readonly findings: Finding[];
  unlisted: number;
  isDamaged: boolean;
  isDisputed: boolean;
  /** Set once the copy has dropped out. */
  reason?: string;
}

/** What the copies have at one seq. The hash is empty for a copy that has no head there. */
interface Difference {
  readonly id: string;
  readonly hashes: ReadonlyMap<string, string>;
}

const WINDOW_SEQS = 2048;

export class LogCheck {
  readonly #copies = new Map<string, CopyState>();
  /** The copies that failed their own check. */
  readonly #unsound = new Set<string>();
  #entries = 0;

  constructor(
    private readonly cluster: Pick<Cluster, "connection">,
    private readonly copy: string,
    nodes: readonly string[],
    private readonly options: Pick<VerifyOptions, "isAbandoned">,
  ) {
    for (const node of nodes)
      this.#copies.set(node, { findings: [], unlisted: 0, isDamaged: false, isDisputed: false });
  }

  async run(): Promise<{ entries: number; copies: CopyReport[] }> {
    await this.#askAll((connection) => this.#selfCheck(connection));
    const states = [...(await this.#askAll((connection) => connection.call("inspect", { copy: this.copy }))).values()];
    const clock: Clock = states.map((state) => state.clock).reduce(join, ZERO);
    const firsts = new Map(states.flatMap(({ branches }) => branches.map(({ uuid, first }) => [uuid, first] as const)));
    for (const [branch, start] of firsts) {
      const end = clock[branch] ?? 0;
      for (let first = start; first <= end; ) {
        const window = { branch, first, last: Math.min(end, first + WINDOW_SEQS - 1) };
        first = (await this.#compare(window, { clock, trimmed: ZERO })) + 1;
      }
    }
    const copies = [...this.#copies].map(([node, state]) => {
      const { findings, unlisted, reason } = state;
      return { node, status: verdictOf(state), ...(reason !== undefined && { reason }), findings, unlisted };
    });
    return { entries: this.#entries, copies };
  }

  async #selfCheck(connection: Connection): Promise<void> {
    const node = connection.peer;
    for (let cursor: Result<"selfCheck">["next"] = { part: 0 }; cursor && !this.options.isAbandoned(); ) {
      const step: Result<"selfCheck"> = await connection.call("selfCheck", { copy: this.copy, cursor });
      for (const finding of step.findings) this.#note(node, finding, "isDamaged");
      this.#state(node).unlisted += step.unlisted;
      if (step.findings.length > 0) this.#unsound.add(node);
      cursor = step.next;
    }
  }

  /** Resolves with the seq up to which the window has been compared. */
  async #compare(window: Stretch, after: Progress): Promise<number> {
    const answers = [...(await this.#read(window, after, false)).values()];
    const last = Math.max(window.first, Math.min(window.last, ...answers.map(({ through }) => through)));
    if (answers.every(({ digest, through }) => digest === answers[0]?.digest && through === last))
      this.#entries += answers[0]?.heads ?? 0;
    else await this.#compareEntries({ ...window, last }, after);
    return last;
  }

  async #compareEntries(window: Stretch, after: Progress): Promise<void> {
    let readings = await this.#read(window, after, true);
    this.#entries += Math.max(0, ...[...readings.values()].map(({ heads }) => heads));
    let suspects = differencesIn(readings);
    // A difference changes only when a copy loses the head or drops out, and each copy can do each once.
    for (let round = 0; suspects.size > 0 && round <= 2 * this.#copies.size; round++) {
      readings = await this.#read(window, furthest(readings), true);
      const remaining = new Map<number, Difference>();
      for (const [seq, now] of differencesIn(readings)) {
        const before = suspects.get(seq);
        if (!before) continue;
        const isSame = [...now.hashes].every(([node, hash]) => before.hashes.get(node) === hash);
        if (isSame) this.#blame(`entry ${window.branch}:${seq} of ${now.id}`, now.hashes);
        else remaining.set(seq, now);
      }
      suspects = remaining;
    }
  }

  #blame(entry: string, hashes: Difference["hashes"]): void {
    const wrong = findWrongCopies(hashes, this.#unsound);
    for (const node of wrong ?? hashes.keys()) {
      const others = [...hashes.keys()].filter((other) => hashes.get(other) !== hashes.get(node));
      let what = "is not the same as on";
      if (!hashes.get(node)) what = "is no head here, and is one on";
      else if (others.every((other) => !hashes.get(other))) what = "is a head here, and is none on";
      const finding: Finding = { kind: "differs", detail: `${entry} ${what} ${others.join(", ")}` };
      this.#note(node, finding, wrong ? "isDamaged" : "isDisputed");
    }
  }

  #read(window: Stretch, after: Progress, itemized: boolean): Promise<Readings> {
    return this.#askAll((connection) => connection.call("digest", { copy: this.copy, ...window, after, itemized }));
  }

  /** Asks the copies that still take part. One that fails to answer takes no further part. */
  async #askAll<T>(ask: (connection: Connection) => Promise<T>): Promise<Map<string, T>> {
    if (this.options.isAbandoned()) throw new ApiError("service_unavailable", "The verification was broken off.");
    const askOne = async ([node, state]: [string, CopyState]): Promise<[string, T][]> => {
      if (state.reason !== undefined) return [];
      const connection = this.cluster.connection(node);
      if (!connection) state.reason = `${node} is down`;
      else if (connection.remote.protocol < VERIFY_PROTOCOL) state.reason = `${node} needs a later release`;
      else {
        try {
          return [[node, await ask(connection)]];
        } catch (error) {
          if (!isNodeFailure(error)) throw error;
          state.reason = messageOf(error);
        }
      }
      return [];
    };
    return new Map((await allOf([...this.#copies].map(askOne))).flat());
  }

  #note(node: string, finding: Finding, mark: "isDamaged" | "isDisputed"): void {
    const state = this.#state(node);
    state[mark] = true;
    if (state.findings.length < FINDINGS_LISTED_MAX) state.findings.push(finding);
    else state.unlisted++;
  }

  #state(node: string): CopyState {
    return this.#copies.get(node) as CopyState;
  }
}

export function isNodeFailure(error: unknown): error is Error {
  return error instanceof Refusal || error instanceof Unanswered || error instanceof ApiError;
}

function verdictOf({ isDamaged, isDisputed, reason }: CopyState): CopyVerdict {
  if (isDamaged) return "damaged";
  if (isDisputed) return "disputed";
  return reason === undefined ? "ok" : "unchecked";
}

function furthest(readings: Readings): Progress {
  const all = [...readings.values()].map(({ progress }) => progress);
  return {
    clock: all.map(({ clock }) => clock).reduce(join, ZERO),
    trimmed: all.map(({ trimmed }) => trimmed).reduce(join, ZERO),
  };
}

/** The seqs at which the copies do not all have the same. */
function differencesIn(readings: Readings): Map<number, Difference> {
  const bySeq = new Map<number, { id: string; hashes: Map<string, string> }>();
  for (const [node, { items }] of readings) {
    for (const [seq, hash, id] of items) {
      const found = bySeq.get(seq) ?? { id, hashes: new Map([...readings.keys()].map((each) => [each, ""])) };
      found.hashes.set(node, hash);
      bySeq.set(seq, found);
    }
  }
  return new Map([...bySeq].filter(([, { hashes }]) => new Set(hashes.values()).size > 1));
}
