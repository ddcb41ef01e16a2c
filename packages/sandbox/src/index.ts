export type { Job, Program, Verdict } from "./job.js";
export { Sandbox } from "./sandbox.js";
