/** A storage node, and the LevelDB store that it runs on. Start with storage-node.ts, and then copy/copy.ts. */
export type { NodeLifecycle } from "./cluster/lifecycle.js";
export { openLevelStore } from "./storage/level-store.js";
export type { Store } from "./storage/store.js";
export { type NodeOptions, StorageNode } from "./storage-node.js";
