/** The rules by which one copy of a range changes and judges its own state. All of them are pure functions. */
export * from "./branching.js";
export * from "./rebuilding.js";
export * from "./rollback.js";
export * from "./skipping.js";
export * from "./state.js";
export * from "./transitions.js";
export * from "./trimming.js";
export * from "./verdict.js";
