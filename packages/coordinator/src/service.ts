/** What the coordinator offers to its HTTP layer. Every method fails with an `ApiError`. */
import type {
  Attachment,
  DatabaseRecord,
  DatabaseSettings,
  Edit,
  Leaf,
  Member,
  MemberRecord,
  Rejection,
  Since,
} from "@shardfeed/core";
import type { Filter, Scrape } from "@shardfeed/wire";
import type { ReadAccount } from "./routing/read-budget.js";

export interface Service {
  readonly databases: DatabaseService;
  readonly documents: DocumentService;
  readonly feeds: FeedService;
  readonly inspector: Inspector;
  readonly members: MemberService;
  readonly maintenance: MaintenanceService;
  readonly validation: ValidationService;
  readonly updates: UpdateService;
  collectMetrics(scrape: Scrape): Promise<void>;
}

export interface DatabaseService {
  /** Stable for the life of the cluster's data: replicators key their checkpoints on it. */
  serverUuid(): Promise<string>;
  /** Whether the catalog is usable and most nodes are connected. */
  ready(): boolean;
  /** `members` are expected to answer. Those that are `gone` are not, and have yet to be removed. */
  membership(): { readonly members: string[]; readonly live: string[]; readonly gone: string[] };
  /** In byte order. */
  names(): Promise<string[]>;
  /** Fails with `not_found`. */
  get(name: string): Promise<DatabaseRecord>;
  /** Checks the name and the limit on `q`. `n` is lowered to the number of nodes. */
  create(name: string, shape: { readonly q?: number; readonly n?: number }): Promise<void>;
  /** Looks the name up once, and deletes by uuid. Fails with `not_found` if another took the name meanwhile. */
  drop(name: string): Promise<void>;
  /**
   * Fails with `not_found` once `db` is deleted, also if another has its name. `check` is given the record that the
   * compare-and-swap replaces, and throws to refuse the change.
   */
  configure(
    db: DatabaseRecord,
    settings: Partial<DatabaseSettings>,
    check?: (current: DatabaseRecord) => void,
  ): Promise<void>;
  /** Calls `listener` as soon as a database is created, changed or deleted, through any coordinator. */
  onChange(listener: (before: DatabaseRecord | undefined, after: DatabaseRecord | undefined) => void): void;
}

export interface WriteOptions {
  readonly newEdits: boolean;
  /** How many copies to wait for. A majority by default; more than `n` means `n`. */
  readonly w?: number | undefined;
  /** The bytes of each attachment in the edits that is not a stub, by its `blob`. */
  readonly blobs?: ReadonlyMap<string, Uint8Array> | undefined;
}

export interface WriteOutcome {
  /** For each edit in order, its revision or why it was refused. */
  readonly results: readonly (string | Rejection)[];
  /** Whether everything that was taken is synced on `w` copies: 201 rather than 202. */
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
  /** Lists `_local` documents instead. */
  readonly local: boolean;
  /** Saves the work of finding the `offset`. */
  readonly uncounted?: boolean;
}

export interface ListedDocument {
  readonly id: string;
  readonly rev: string;
  /** JSON, with `includeDocs`. */
  readonly doc: string | undefined;
}

export interface Listing {
  readonly total: number;
  /** How many documents come before the first row, or null where counting them would be slow. */
  readonly offset: number | null;
  readonly pages: AsyncIterable<readonly ListedDocument[]>;
}

export interface DocumentService {
  /** Fails with `too_many_requests` if a bulk write would now, which spares reading it. */
  checkRoom(): void;
  /** Edits of `_local/` ids may be mixed in. Edits of one id apply in order. */
  write(db: DatabaseRecord, edits: readonly Edit[], options: WriteOptions): Promise<WriteOutcome>;
  /** Each document's leaves, winner first, in the order asked; none if it never existed. Holds all in memory. */
  read(db: DatabaseRecord, ids: readonly string[]): Promise<(readonly Leaf[])[]>;
  /** As `read`, one document at a time. Holds only what `account` has room for, and may wait for that. */
  readEach(db: DatabaseRecord, ids: readonly string[], account: ReadAccount): AsyncIterable<readonly Leaf[]>;
  /** A revision that was replaced in the last five minutes. */
  readReplaced(db: DatabaseRecord, id: string, rev: string): Promise<Leaf | undefined>;
  /** An attachment of document `id`, in chunks, from byte `start` up to but not including `end`. */
  readAttachment(
    db: DatabaseRecord,
    id: string,
    attachment: Pick<Attachment, "blob" | "length">,
    start?: number,
    end?: number,
    account?: ReadAccount,
  ): AsyncIterable<Uint8Array>;
  /** Without an account it waits in no queue, which is for the coordinator's own short listings. */
  list(db: DatabaseRecord, options: ListOptions, account?: ReadAccount): Promise<Listing>;
}

/** Who writes, and how, in the forms that `validate_doc_update` takes. */
export interface Writer {
  readonly newEdits: boolean;
  readonly userCtx: object;
  readonly security: object;
}

export interface ValidationService {
  /** If not, `screen` would pass every edit. */
  concerns(db: DatabaseRecord, edits: readonly Edit[]): boolean;
  /** Each edit in order, or why it is refused. Must come before the edits are written. */
  screen(db: DatabaseRecord, edits: readonly Edit[], writer: Writer): Promise<(Edit | Rejection)[]>;
}

export interface FeedOptions {
  readonly since: Since;
  /** `Infinity` for none. */
  readonly limit: number;
  readonly descending: boolean;
  readonly includeDocs: boolean;
  /** With `includeDocs`, the data of attachments in place of stubs. */
  readonly attachments: boolean;
  readonly conflicts: boolean;
  /** `style=all_docs`. */
  readonly allLeaves: boolean;
  /** One row in this many gets a token, the others null. */
  readonly seqInterval: number;
  /** Shows nothing that is only on a minority. */
  readonly durableOnly: boolean;
  /** Only the rows of these channels. */
  readonly channels?: readonly string[] | undefined;
  /** Only these ranges, by index. */
  readonly ranges?: readonly number[] | undefined;
  /** Leaves out the deletions and removals made before the reader began at zero. */
  readonly activeOnly?: boolean;
  /** Goes on although deletions that the reader has not had were trimmed. */
  readonly acceptGap?: boolean;
  readonly filter?: Filter | undefined;
  /** Whether `wait` will be called. */
  readonly live: boolean;
  /** Pays for the rows that the feed holds. With it, long attachments come as gaps to be filled: see `DATA_GAP`. */
  readonly account?: ReadAccount;
}

/** Takes a row: its token or null, and its JSON text, which is on one line. */
export type RowSink = (seq: string | null, row: string) => void;

/** Why a feed cannot go on. After a rollback, the next request is the one that is told. */
export type FeedEnd = "limit" | "rollback" | "trimmed" | "deleted" | "closed";

export interface Feed {
  /** The ranges that were rolled back when the feed opened, by name, and the seq that each went back to. */
  readonly rollback: Readonly<Record<string, number>> | undefined;
  readonly ended: FeedEnd | undefined;
  /**
   * Gives a bounded number of rows, perhaps none, to `sink`. Resolves false once the feed has caught up or ended.
   * Reads ahead by a bounded amount, so a caller that waits for its socket has backpressure.
   */
  read(sink: RowSink): Promise<boolean>;
  /** Resolves when there may be more to read, or when the feed has ended. */
  wait(): Promise<void>;
  /**
   * Has the next `read` pass what was written to other channels, which wakes nobody, so that `lastSeq` is fresh.
   * Tells whether there was any.
   */
  refresh(): boolean;
  /** Whether the reader is at a snapshot boundary in every range. */
  readonly consistent: boolean;
  /** The token after the last row given. */
  lastSeq(): string;
  pending(): number;
  /** Releases everything, and ends a `read` or a `wait`. Must be called, and may be at any time. */
  close(): void;
}

export interface FeedService {
  /** Resolves once every range has answered, so that a bad token or a dead range fails before any header is sent. */
  open(db: DatabaseRecord, options: FeedOptions): Promise<Feed>;
  counts(): FeedCounts;
}

export interface FeedCounts {
  /** Feeds of any kind, including those that are being opened. */
  readonly open: number;
  /** One for each range of each live feed. */
  readonly listeners: number;
  /** The ranges that have a listener. */
  readonly ranges: number;
}

export interface UpdateService {
  /** The hidden database whose feed is `_db_updates`. The first call creates it. */
  notes(): Promise<DatabaseRecord>;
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
  /** Rule 9. Resolves once every copy of every range has dropped the tombstones that `through` has passed. */
  trim(db: DatabaseRecord, through: Since): Promise<void>;
  /**
   * Has the live copies drop replaced revisions and free their space, in the background. Unless `always`, only those
   * with much to gain.
   */
  compact(db: DatabaseRecord, always?: boolean): void;
  isCompacting(db: DatabaseRecord): boolean;
}

export interface NodeStatus extends MemberRecord {
  readonly live: boolean;
  readonly copies: number;
  /** Its disk has fallen behind the others', so it leaves its ranges to them. */
  readonly stalled: boolean;
  /** How far its clock is ahead of the cluster's, or 0 if it agrees. */
  readonly clock_skew_ms: number;
}

export interface ClusterStatus {
  readonly nodes: readonly NodeStatus[];
  /** The same of this coordinator's clock. */
  readonly skewMs: number;
  readonly rebalancing: boolean;
  /** Whether copies are being moved, or are still to be. */
  readonly busy: boolean;
  /** The oldest move under way. The new copy has got to `seq` of the range's `of`. */
  readonly move:
    | {
        readonly database: string;
        readonly range: string;
        readonly from: string;
        readonly to: string;
        readonly phase: "copying" | "handing over";
        readonly seq: number;
        readonly of: number;
      }
    | undefined;
  readonly waitingFor: string | undefined;
  /** Every move under way, oldest first. */
  readonly moves: readonly {
    readonly move: NonNullable<ClusterStatus["move"]>;
    readonly waitingFor: string | undefined;
  }[];
}

export interface ReplaceOptions {
  /** Added first, so that it can take the copies. */
  readonly successor?: Member | undefined;
  /** Goes on although some range has no other copy, and so starts again empty. */
  readonly acceptLoss?: boolean;
}

/** Each change resolves once it is recorded. `status` tells when the copies have moved. */
export interface MemberService {
  status(): Promise<ClusterStatus>;
  /** Adds a node, gives one a new address, or makes a draining one active again. It gets old copies only by a move. */
  add(member: Member): Promise<void>;
  /** See `MEMBER_STATES`. Fails with `conflict` if too few active nodes would be left. */
  retire(name: string, state: "draining" | "leaving"): Promise<void>;
  /** Gives up a node that will never answer again. Fails as `retire` does, and if it is connected. */
  replace(name: string, options: ReplaceOptions): Promise<void>;
  /** With false, no further move is begun for the sake of balance. */
  rebalance(on?: boolean): Promise<void>;
}
