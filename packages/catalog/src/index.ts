export * from "./catalog.js";
export * from "./embedded.js";
export * from "./store.js";
