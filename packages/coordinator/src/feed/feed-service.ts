/** The part of the coordinator's service that gives feeds. */
import type { DatabaseRecord, Since, Token } from "@shardfeed/core";
import type { View } from "@shardfeed/wire";
import type { ReadAccount } from "../routing/read-budget.js";

/** The members that come from `View` are passed on to the nodes, and are described there. */
export interface FeedOptions extends Readonly<Omit<View, "gaps" | "paging" | "activeOnly" | "acceptGap" | "change">> {
  readonly since: Since;
  /** `Infinity` for no limit. */
  readonly limit: number;
  /** One row in this many gets a token, and the others get null. */
  readonly seqInterval: number;
  /** Reads only the ranges with these indexes in the record that is given, or their children. */
  readonly ranges?: readonly number[] | undefined;
  /** Leaves out the deletions and removals that were made before the reader began at zero. */
  readonly activeOnly?: boolean;
  /** Continues even if deletions that the reader has not seen were trimmed. */
  readonly acceptGap?: boolean;
  /** The earlier layers of the token of a reader whose channels are changing. Only `ChannelFeedService` sets this. */
  readonly change?: {
    readonly held: readonly { readonly channels: readonly string[]; readonly token: Token }[];
    readonly revocations: boolean;
    readonly hasLeftovers: boolean;
  };
  /** Whether `wait` will be called. */
  readonly live: boolean;
  /** Is charged for the rows that the feed holds. With an account, long attachments come as gaps: see `DATA_GAP`. */
  readonly account?: ReadAccount | undefined;
}

/** Receives a row's token, or null, and the row's JSON text, which is on one line. */
export type RowSink = (seq: string | null, row: string) => void;

/** Why a feed cannot continue. After "rollback", the details are reported to the client's next request. */
export type FeedEnd = "limit" | "rollback" | "trimmed" | "deleted" | "closed";

export interface Feed {
  /** The ranges that were rolled back when the feed opened, by name, and the seq that each went back to. */
  readonly rollback: Readonly<Record<string, number>> | undefined;
  readonly ended: FeedEnd | undefined;
  /**
   * Passes a bounded number of rows, perhaps none, to `sink`. Resolves to false once the feed has caught up or ended.
   * The feed reads ahead by a bounded amount, so a caller that waits for its socket gets backpressure.
   */
  read(sink: RowSink): Promise<boolean>;
  /** Resolves when there may be more to read, or when the feed has ended. */
  wait(): Promise<void>;
  /**
   * Writes to other channels do not wake the feed. This makes the next `read` move past them, so that `lastSeq` is up
   * to date. Returns whether there is anything to read.
   */
  refresh(): boolean;
  /** Whether the reader is at a snapshot boundary in every range. */
  readonly consistent: boolean;
  /** The token that follows the last row that was read. */
  lastSeq(): string;
  pending(): number;
  /** Releases everything, and ends a pending `read` or `wait`. It must be called, and may be called at any time. */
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

export interface ChannelReader {
  /** The user under whose name the sets of channels are stored. A restricted reader can use no other user's. */
  readonly owner: string | null;
  /** Whether the reader is told of each document that it can no longer see. */
  readonly revocations: boolean;
}

export interface ChannelFeed extends Feed {
  /** No later row is of a channel that the reader has lost, and the new channels are backfilled. */
  setChannels(channels: readonly string[]): void;
}

/** Gives feeds whose tokens know which channels they have covered. */
export interface ChannelFeedService {
  /** As `FeedService.open`, but not for a descending feed. An ordinary token counts as covering `options.channels`. */
  open(db: DatabaseRecord, options: FeedOptions, reader: ChannelReader): Promise<ChannelFeed>;
  /** Makes an ordinary token say that it covers a restricted reader's channels. */
  cover(db: DatabaseRecord, token: string, owner: string | null, channels: readonly string[]): Promise<string>;
}
