/** What passes between the sandbox and its threads. */
import { createHash } from "node:crypto";
import type { Rejection, Script } from "@shardfeed/core";

export type Program =
  | { readonly kind: "selector"; readonly selector: string }
  | { readonly kind: "filter" | "validator"; readonly script: Script };

export interface Job {
  /** The database's uuid. Databases share no state, and take turns. */
  readonly database: string;
  readonly program: Program;
  /** A JSON array: the arguments that follow those of each input. */
  readonly shared: string;
  /** JSON on one line: a document, or for a validator `newDoc,oldDoc`. With none, the program is only compiled. */
  readonly inputs: readonly string[];
}

/** Whether a document passes a filter; or from a validator, `true` or why it refuses. */
export type Verdict = boolean | Rejection;

export interface Turn {
  /** On as many of the first inputs as one turn allows, which is at least one. */
  readonly verdicts: readonly Verdict[];
  /** The program's own processor time, without start-up or any wait. */
  readonly cpuMs: number;
}

export interface Order extends Job {
  /** See `keyOf`. */
  readonly key: string;
}

export interface Answer {
  /** For the first inputs. At least one, unless there is none or the job failed. */
  readonly verdicts: readonly Verdict[];
  readonly failure?: Rejection | undefined;
  /** What the script gave to `log`. */
  readonly logged: readonly string[];
  /** The thread holds much memory, which only ending it gives back. */
  readonly spent: boolean;
}

/** A job takes no further input after this long, so that others get their turn. */
export const TURN_MS = 200;

/** Equal for jobs that may share a compiled program. */
export function keyOf({ database, program }: Job): string {
  return createHash("sha256")
    .update(JSON.stringify([database, program]))
    .digest("base64");
}

export function failureOf(program: Program, what: string): Rejection {
  if (program.kind === "selector") return { error: "bad_request", reason: `The selector ${what}.` };
  return { error: "script_error", reason: `${program.script.name} ${what}.` };
}
