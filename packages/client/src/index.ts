/** `shardfeed/client`: follows feeds and runs consumers, in Node or in a browser. It needs nothing but `fetch`. */
export type { TokenSource } from "./bearer.js";
export type { Consumer, ConsumerInfo, ConsumerRange, ConsumerSettings } from "./consumer.js";
export type { Pouch } from "./device.js";
export { RollbackError, refusalOf, ShardfeedError, SinkUnavailableError } from "./errors.js";
export type { Change, Feed, FeedOptions, FeedPage } from "./feed.js";
export type { ParkedRow } from "./lease.js";
export type { PullOptions } from "./pull.js";
export { RetryBudget, type RetryOptions } from "./retry.js";
export { type Database, Shardfeed } from "./shardfeed.js";
export type { Fetch, FetchResponse, ServerOptions } from "./transport.js";
export type { Batch, BatchHandler, WorkerEvent, WorkerOptions } from "./worker.js";
