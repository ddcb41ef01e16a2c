/** Runs users' filters, validators and slow selectors on worker threads, within limits on time and memory. */
export type { Job, Program, Verdict } from "./job.js";
export { Sandbox } from "./sandbox.js";
