/** What the coordinator offers to its HTTP layer. Every method fails with an `ApiError`. */
import type {
  Attachment,
  DatabaseRecord,
  DatabaseSettings,
  Departure,
  Edit,
  Leaf,
  Member,
  MemberRecord,
  MirrorReport,
  MirrorStatus,
  Rejection,
  Since,
} from "@shardfeed/core";
import type { Scrape } from "@shardfeed/wire";
import type { BackupService, RestoreService } from "./backup-service.js";
import type { RecordCheck } from "./cluster/record-check.js";
import type { ConsumerService } from "./consumers/consumer-service.js";
import type { ChannelFeedService, FeedService } from "./feed/feed-service.js";
import type { ReshardService } from "./reshard/reshard-service.js";
import type { ReadAccount } from "./routing/read-budget.js";
import type { VerifyService } from "./verify/verify-service.js";

export type * from "./consumers/consumer-service.js";
export type * from "./feed/feed-service.js";
export type * from "./reshard/reshard-service.js";
export type * from "./verify/verify-service.js";
export type { RecordCheck };

export interface Service {
  readonly databases: DatabaseService;
  readonly documents: DocumentService;
  readonly feeds: FeedService;
  readonly channelFeeds: ChannelFeedService;
  readonly consumers: ConsumerService;
  readonly backups: BackupService;
  readonly restores: RestoreService;
  readonly inspector: Inspector;
  readonly members: MemberService;
  readonly maintenance: MaintenanceService;
  readonly reshards: ReshardService;
  readonly verifier: VerifyService;
  readonly mirrors: MirrorService;
  readonly validation: ValidationService;
  readonly updates: UpdateService;
  collectMetrics(scrape: Scrape): Promise<void>;
}

export interface DatabaseService {
  /** The uuid never changes for the life of the cluster's data, because replicators key their checkpoints on it. */
  serverUuid(): Promise<string>;
  /** Whether the catalog is usable and most nodes are connected. */
  ready(): boolean;
  /** `members` are the nodes that are expected to answer. `gone` are those given up for lost but not yet removed. */
  membership(): { readonly members: string[]; readonly live: string[]; readonly gone: string[] };
  /** The names of all databases, in byte order. */
  names(): Promise<string[]>;
  /** Fails with `not_found` if there is no such database. */
  get(name: string): Promise<DatabaseRecord>;
  /** Checks the name and the limit on `q`. `n` is lowered to the number of nodes. */
  create(name: string, shape: { readonly q?: number; readonly n?: number }): Promise<DatabaseRecord>;
  /** Looks the name up once and deletes by uuid. Fails with `not_found` if a new database took the name meanwhile. */
  drop(name: string): Promise<void>;
  /** Changes settings. Fails with `not_found` once `db` is deleted, even if a new database has its name. */
  configure(db: DatabaseRecord, settings: Partial<DatabaseSettings>, check?: RecordCheck): Promise<void>;
  /**
   * Call before storing what a process below the level `protocol` would misread. Fails with `conflict`, naming `feature`
   * and what to upgrade, while there is such a process. Otherwise it shuts them out for good, and is free from then on.
   */
  requireProtocol(protocol: number, feature: string): Promise<void>;
  /** Calls `listener` as soon as a database is created, changed or deleted, through any coordinator. */
  onChange(listener: (before: DatabaseRecord | undefined, after: DatabaseRecord | undefined) => void): void;
}

export interface WriteOptions {
  readonly newEdits: boolean;
  /** How many copies to wait for. The default is a majority, and more than `n` means `n`. */
  readonly w?: number | undefined;
  /** The bytes of each attachment in the edits that is not a stub, by its `blob`. */
  readonly blobs?: ReadonlyMap<string, Uint8Array> | undefined;
  /** The channels of a restricted writer. Each range's owner then refuses the edits that they do not allow. */
  readonly channels?: readonly string[] | undefined;
}

export interface WriteOutcome {
  /** For each edit in order, its revision or why it was refused. */
  readonly results: readonly (string | Rejection)[];
  /** Whether every accepted edit is synced on `w` copies, which makes the status 201 rather than 202. */
  readonly quorum: boolean;
}

export interface ListOptions {
  /** Bounds in the direction of the listing, as `_all_docs` takes them. */
  readonly startKey?: string | undefined;
  readonly endKey?: string | undefined;
  readonly inclusiveEnd: boolean;
  readonly descending: boolean;
  readonly skip: number;
  readonly limit: number;
  readonly includeDocs: boolean;
  readonly conflicts: boolean;
  /** Lists `_local` documents instead of ordinary ones. */
  readonly local: boolean;
  /** Skips the work of finding the listing's `offset`. */
  readonly uncounted?: boolean;
}

export interface ListedDocument {
  readonly id: string;
  readonly rev: string;
  /** The document as JSON text, if `includeDocs` was set. */
  readonly doc: string | undefined;
}

export interface Listing {
  /** Null where the read gate does not count what a member may see. */
  readonly total: number | null;
  /** How many documents come before the first row, or null where counting them would be slow. */
  readonly offset: number | null;
  readonly pages: AsyncIterable<readonly ListedDocument[]>;
}

export interface DocumentService {
  /** Fails with `too_many_requests` if a bulk write would be refused now, so that its body need not be read. */
  checkRoom(): void;
  /** Edits of `_local/` ids may be mixed in. Edits of one id apply in order. */
  write(db: DatabaseRecord, edits: readonly Edit[], options: WriteOptions): Promise<WriteOutcome>;
  /** Each document's leaves, winner first, or none if it never existed. The whole result is held in memory. */
  read(db: DatabaseRecord, ids: readonly string[]): Promise<(readonly Leaf[])[]>;
  /** Like `read`, but yields one document at a time. It holds only what `account` has room for, and may wait. */
  readEach(db: DatabaseRecord, ids: readonly string[], account: ReadAccount): AsyncIterable<readonly Leaf[]>;
  /** Reads a revision that was replaced in the last five minutes. */
  readReplaced(db: DatabaseRecord, id: string, rev: string): Promise<Leaf | undefined>;
  /** The leaves that a document had when it left any of `channels`, unless it has entered that channel again. */
  readDepartures(db: DatabaseRecord, id: string, channels: readonly string[]): Promise<readonly Departure[]>;
  /** An attachment of document `id`, in chunks, from byte `start` up to but not including `end`. */
  readAttachment(
    db: DatabaseRecord,
    id: string,
    attachment: Pick<Attachment, "blob" | "length">,
    start?: number,
    end?: number,
    account?: ReadAccount,
  ): AsyncIterable<Uint8Array>;
  /** Without an account the listing bypasses the read queue. That is meant for the coordinator's own short listings. */
  list(db: DatabaseRecord, options: ListOptions, account?: ReadAccount): Promise<Listing>;
}

/** Who is writing, and how, in the forms that `validate_doc_update` takes. */
export interface Writer {
  readonly newEdits: boolean;
  /** No `validate_doc_update` runs. One that is being written still takes effect for later writes. */
  readonly skipsValidators: boolean;
  /** The channels of a restricted writer, who must not learn from a validator what they may not read. */
  readonly channels: readonly string[] | undefined;
  readonly userCtx: object;
  readonly security: object;
}

export interface ValidationService {
  /** Whether these edits need validating. When it is false, `validate` would accept every one of them. */
  applies(db: DatabaseRecord, edits: readonly Edit[]): boolean;
  /** Validates edits before they are written. Returns, in order, each edit or the reason why it is refused. */
  validate(db: DatabaseRecord, edits: readonly Edit[], writer: Writer): Promise<(Edit | Rejection)[]>;
}

export interface UpdateService {
  /** The hidden database whose feed is `_db_updates`. The first call creates it. */
  eventsDatabase(): Promise<DatabaseRecord>;
}

/** What each `shardfeed mirror` that writes to this cluster has last said of itself. */
export interface MirrorService {
  report(id: string, report: MirrorReport): Promise<void>;
  forget(id: string): Promise<void>;
  list(): Promise<MirrorStatus[]>;
}

export interface DatabaseInfo {
  readonly documents: number;
  readonly deleted: number;
  readonly updateSeq: string;
  readonly sizes: { readonly active: number; readonly external: number; readonly file: number };
}

export interface Inspector {
  info(db: DatabaseRecord): Promise<DatabaseInfo>;
  /** The body of `GET /{db}/_ranges`. */
  ranges(db: DatabaseRecord): Promise<object>;
  /** The body of `GET /{db}/_channels/{name}`. */
  channel(db: DatabaseRecord, channel: string): Promise<object>;
  /** The body of `GET /{db}/_seq/{token}`. */
  describe(db: DatabaseRecord, since: Since): Promise<object>;
}

export interface MaintenanceService {
  /**
   * Rule 9. Resolves once every copy of every range has deleted the tombstones up to `through`. Without `force`, it
   * fails with `conflict` if that would overtake a consumer that has been active within its hold.
   */
  trim(db: DatabaseRecord, through: Since, force?: boolean): Promise<void>;
  /**
   * Makes the live copies delete replaced revisions and free their space, in the background. If `always` is false, only
   * copies with much to gain do so.
   */
  compact(db: DatabaseRecord, always?: boolean): void;
  isCompacting(db: DatabaseRecord): boolean;
}

export interface NodeStatus extends MemberRecord {
  readonly live: boolean;
  readonly copies: number;
  /** The node's disk is much slower than the others, so the node leaves its ranges to other copies. */
  readonly stalled: boolean;
  /** How far the node's clock is ahead of the cluster's, or 0 if they agree. */
  readonly clock_skew_ms: number;
}

export interface ClusterStatus {
  readonly nodes: readonly NodeStatus[];
  /** How far this coordinator's clock is ahead of the cluster's, or 0 if they agree. */
  readonly skewMs: number;
  readonly rebalancing: boolean;
  /** Whether copies are being moved, or are still to be. */
  readonly busy: boolean;
  /** The oldest move under way. */
  readonly move: MoveStatus | undefined;
  readonly waitingFor: string | undefined;
  /** Every move under way, oldest first. */
  readonly moves: readonly { readonly move: MoveStatus; readonly waitingFor: string | undefined }[];
}

/** The new copy has reached `seq`, and the range's highest seq is `of`. */
export interface MoveStatus {
  readonly database: string;
  readonly range: string;
  /** One of these is null if a reshard is adding or removing the copy. */
  readonly from: string | null;
  readonly to: string | null;
  readonly phase: "copying" | "handing over";
  readonly seq: number;
  readonly of: number;
}

export interface ReplaceOptions {
  /** A node that is added first, so that it can take the lost node's copies. */
  readonly successor?: Member | undefined;
  /** Proceeds even if some range has no other copy. Such a range starts again empty. */
  readonly acceptLoss?: boolean;
}

/** Each change resolves once it is recorded. `status` tells when the copies have moved. */
export interface MemberService {
  status(): Promise<ClusterStatus>;
  /** Adds a node, changes its address, or makes a draining node active again. Only a move gives it existing ranges. */
  add(member: Member): Promise<void>;
  /** See `MEMBER_STATES`. Fails with `conflict` if too few active nodes would be left. */
  retire(name: string, state: "draining" | "leaving"): Promise<void>;
  /** Gives up a node that will never answer again. Fails as `retire` does, and also if the node is connected. */
  replace(name: string, options: ReplaceOptions): Promise<void>;
  /** Starts rebalancing. With false it stops, and no further move is begun for the sake of balance. */
  rebalance(on?: boolean): Promise<void>;
}
