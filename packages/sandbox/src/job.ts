/** The jobs that the sandbox takes, and the messages between it and its threads. */
import { hash } from "node:crypto";
import type { Rejection, Script } from "@shardfeed/core";

export type Program =
  | { readonly kind: "selector"; readonly selector: string }
  | { readonly kind: "filter" | "validator"; readonly script: Script };

export interface Job {
  /** The database's uuid. Databases share no script state, and each has a queue of its own. */
  readonly database: string;
  readonly program: Program;
  /** A JSON array: the arguments that follow those of each input. */
  readonly shared: string;
  /** JSON on one line: a document, or for a validator `newDoc,oldDoc`. With none, the program is only compiled. */
  readonly inputs: readonly string[];
}

/** A filter or a selector says whether the document passes. A validator gives `true`, or its reason for refusing. */
export type Verdict = boolean | Rejection;

export interface JobResult {
  /** One verdict for each input that fitted in the time slice, which is at least one. The caller resubmits the rest. */
  readonly verdicts: readonly Verdict[];
  /** The program's own processor time, without start-up or any wait. */
  readonly cpuMs: number;
}

/** A job as a thread receives it. `key` comes from `programKey`. */
export type Task = Job & { readonly key: string };

/** A thread's answer to a task. */
export interface Answer {
  /** As in `JobResult`, but empty if the task failed. */
  readonly verdicts: readonly Verdict[];
  readonly failure?: Rejection | undefined;
  /** The messages that the script passed to `log`. */
  readonly logged: readonly string[];
  /** Set when the thread holds a lot of memory, which only ending the thread gives back. */
  readonly endThread: boolean;
}

/** A job starts on no further input after this long, so that other jobs can run. */
export const TIME_SLICE_MS = 200;

/** Jobs with the same key may share a compiled program. */
export function programKey({ database, program }: Job): string {
  return hash("sha256", JSON.stringify([database, program]), "base64");
}

export function failedAnswer(program: Program, what: string, endThread: boolean): Answer {
  return { verdicts: [], failure: programFailure(program, what), logged: [], endThread };
}

export function programFailure(program: Program, what: string): Rejection {
  if (program.kind === "selector") return { error: "bad_request", reason: `The selector ${what}.` };
  return { error: "script_error", reason: `${program.script.name} ${what}.` };
}
