/**
 * `@shardfeed/core/basics`: the few modules that every command needs as it starts. Loading all of `core` takes longer
 * than the work of a small backup.
 */
export * from "./cluster/node-names.js";
export * from "./errors.js";
export * from "./limits.js";
export * from "./text/json.js";
export * from "./text/media-types.js";
