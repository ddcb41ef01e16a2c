// What the parts of a run (faults, trials, writers, readers) may use of the run and of each other. The parts depend on
// these types and not on each other's modules, which would otherwise import one another in a circle.
import type { Service } from "@shardfeed/coordinator";
import type { Clock, DatabaseRecord, Shape as DatabaseShape, Edit, Leaf, Token } from "@shardfeed/core";
import type { BackupCursor, BackupHead } from "@shardfeed/wire";
import type { Interest } from "./interest.js";
import type { Slice } from "./lineage.js";
import type { CoordinatorMachine, Life, NodeMachine } from "./machines.js";
import type { Entry, Oracle } from "./oracle.js";
import type { Shape } from "./shape.js";
import type { SinkRow } from "./sink.js";
import type { World } from "./world.js";

/** Something that may happen next, with its weight among the other choices. */
export type Choice = [weight: number, action: () => unknown];

/** A client's call to a coordinator. */
export type Call<T> = (service: Service, life: Life) => Promise<T>;

export interface RequestOptions {
  /** The request may fail even if the cluster is calm. */
  mayFail?: boolean;
  /** The request is a live feed, which may take any time. */
  live?: boolean;
  /** The coordinator to call, in place of a random one. */
  via?: CoordinatorMachine;
}

export interface Context {
  readonly world: World;
  readonly oracle: Oracle;
  readonly shape: Shape;
  readonly db: DatabaseRecord;
  readonly dropped: readonly DatabaseRecord[];
  readonly recreating: boolean;
  readonly faults: FaultsPart;
  readonly trials: TrialsPart;
  readonly retention: RetentionPart;
  readonly records: RecordsPart;
  readonly reshards: ReshardsPart;
  readonly writers: WritersPart;
  readonly readers: readonly ReaderPart[];
  readonly consumers: readonly ConsumerPart[];
  readonly members: { step(): void };
  isCurrent(db: DatabaseRecord): boolean;
  isTokenFor(token: Token, db: DatabaseRecord): boolean;
  count(name: string): void;
  peak(name: string, value: number): void;
  report(check: string, detail?: string): void;
  request<T>(label: string, call: Call<T>, options?: RequestOptions): Promise<T | undefined>;
  requestUntilAnswered<T>(label: string, call: Call<T | undefined>): Promise<T>;
  start(task: Promise<unknown>): void;
  untilIdle(): Promise<unknown>;
  untilHealthy(): Promise<void>;
  quietSpell(): Promise<void>;
  repair(waitForCleanUp: boolean): Promise<void>;
}

/** A database whose disks and feeds are checked: the run's own, or one that was restored from it. */
export interface Subject extends Pick<Context, "world" | "oracle" | "db" | "writers"> {
  readonly faults: Pick<FaultsPart, "disaster">;
}

interface FaultsPart {
  count: number;
  readonly disaster: boolean;
  readonly disksLost: number;
  readonly unrepaired: ReadonlySet<NodeMachine>;
  readonly halfAlive: { slowSyncs(nodes: NodeMachine[], syncMs: number): () => void };
  calmSince(time: number): boolean;
  untilCalm(): Promise<void>;
  happened(text: string): void;
  choices(): Choice[];
  backUp(): void;
  loseDisk(node: NodeMachine, wipe: boolean): boolean;
}

interface TrialsPart {
  readonly current: string | undefined;
  isPlanned(kind: Shape["kinds"][number]): boolean;
}

interface RecordsPart {
  readonly hasAddedCopies: boolean;
  leastNSince(time: number): number;
  mostNSince(time: number): number;
  hasMovedSince(time: number): boolean;
  asKnownTo<T>(service: Service, db: DatabaseRecord, use: (known: DatabaseRecord) => Promise<T>): Promise<T>;
}

interface ReshardsPart {
  chooseTarget(splitOdds: number): Partial<DatabaseShape>;
  ask(target: Partial<DatabaseShape>): Promise<boolean | undefined>;
}

interface RetentionPart {
  readonly used: boolean;
  clocksAreSound: boolean;
  set(on: boolean): Promise<void>;
  mayHaveExpired(entry: Entry): boolean;
}

/** A revision that was answered with 201. `parent` is empty if another update may rightly share it. */
export interface AcknowledgedWrite {
  id: string;
  rev: string;
  parent: string;
  endedAt: number;
  /** How many disks had been lost when it was sent. */
  disksLost: number;
}

/** A trim that has been asked for. `succeededAt` is Infinity unless it is known to have succeeded. */
export interface Trim {
  through: Token;
  succeededAt: number;
}

interface WritersPart {
  readonly ids: readonly string[];
  readonly oneIdPerRange: string[];
  readonly acknowledged: readonly AcknowledgedWrite[];
  readonly trims: readonly Trim[];
  readonly localIds: readonly string[];
  readonly sentAt: readonly number[];
  readonly mayHaveTrimmed: boolean;
  readonly editsOfMembers: readonly { edit: Edit; channels: readonly string[] }[];
  reserved: string | undefined;
  edit(ids?: string[], via?: CoordinatorMachine): Promise<boolean>;
  editAsMember(channels: readonly string[]): Promise<boolean>;
  editWithoutReading(): Promise<boolean>;
  prepareRivalUpdates(id: string): () => Promise<boolean>;
  isLive(id: string): boolean;
  writeLocal(): Promise<void>;
  createAndDelete(): Promise<void>;
  trim(through?: Token): Promise<void>;
}

interface ReaderPart {
  readonly busy: boolean;
  readonly token: Token | undefined;
  page(limit: number): Promise<unknown>;
  listen(stopped: Promise<unknown>): Promise<unknown>;
  save(): SavedReader;
}

interface ConsumerPart {
  work(): Promise<void>;
  drain(): Promise<void>;
  save(head: BackupHead, begunAt: number): SavedConsumer | undefined;
}

export interface MirrorPart {
  copyFor(subject: Subject): MirrorPart;
  take(text: string): void;
  checkConsistent(slice: Slice, clock: Clock): void;
  checkFinal(truth: Map<string, readonly Leaf[]>): void;
}

export interface SavedReader {
  token: Token | undefined;
  readonly interest: Interest;
  readonly mirror: MirrorPart;
  /** Whether there had been a disaster by then. */
  readonly disaster: boolean;
}

export interface SavedConsumer {
  readonly name: string;
  readonly id: string;
  readonly interest: Interest;
  /** Its sink. A row that was never acked may stay when its document's deletion is trimmed. */
  readonly rows: ReadonlyMap<string, SinkRow & { mayStay: boolean }>;
  /** The fence of each of its batches. */
  readonly fences: readonly { range: Slice; fence: number }[];
}

export interface Batch {
  readonly bytes: Uint8Array;
  readonly large: [blob: string, bytes: Uint8Array][];
}

/** All that a chain of backups has read of one log. */
export interface Log {
  readonly range: number;
  readonly local: boolean;
  readonly batches: readonly Batch[];
  readonly cursor?: BackupCursor;
}

/** One run of a backup with the chain before it, and what the clients knew at the time. */
export interface BackupRun {
  readonly head: BackupHead;
  readonly logs: readonly Log[];
  readonly writers: WritersPart;
  /** False if a disk was lost around the run, which may then lack a write that only an absent node had. */
  readonly isWhole: boolean;
  /** The writes, and the `_local` documents, that had got 201 when the run began. */
  readonly acknowledged: readonly AcknowledgedWrite[];
  readonly localIds: readonly string[];
  readonly readers: readonly SavedReader[];
  readonly consumers: readonly SavedConsumer[];
  /** Whether there had been a disaster when the run ended. */
  readonly disaster: boolean;
}
