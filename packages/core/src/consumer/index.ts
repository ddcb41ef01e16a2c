/** Consumers: named positions that the server keeps, from which workers take and ack batches. */
export * from "./definition.js";
export * from "./inheritance.js";
export type { BatchRow, Checkpoint, ParkedRow, RangeProgress } from "./progress.js";
export * as Progress from "./progress.js";
