export * from "./trimming.js";
