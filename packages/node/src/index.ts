export type { NodeLifecycle } from "./cluster/lifecycle.js";
export { openLevelStore } from "./storage/level-store.js";
export type { Store } from "./storage/store.js";
export { type NodeOptions, StorageNode } from "./storage-node.js";
