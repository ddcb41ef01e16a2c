/** Runs one script in a QuickJS instance of its own, so no other can see its state or suffer from its memory use. */
import { readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import variant from "@jitl/quickjs-wasmfile-release-sync";
import { excerpt, LIMITS, mentions, type Rejection } from "@shardfeed/core";
import type { QuickJSContext, QuickJSHandle, QuickJSSyncVariant } from "quickjs-emscripten-core";
import { newQuickJSWASMModuleFromVariant, newVariant } from "quickjs-emscripten-core";
import { GUEST } from "./guest.js";
import { GUEST_INTL } from "./guest-intl.js";
import { GUEST_REGEXP } from "./guest-regexp.js";
import { decodingPlan, GUEST_REQUEST } from "./guest-request.js";
import { answerIntl } from "./host-intl.js";
import type { Answer, Job, Program, Verdict } from "./job.js";
import { failedAnswer, programFailure, TIME_SLICE_MS } from "./job.js";

type ScriptProgram = Extract<Program, { script: unknown }>;

/** What the guest returns, unless the script has tampered with it. */
interface Report {
  readonly verdicts: readonly Verdict[];
  readonly logged: readonly string[];
  readonly thrown?: string;
  readonly compiled?: boolean;
}

const PAGE_BYTES = 64 * 1024;
/** What the QuickJS build asks for. Pages that are never touched cost nothing. */
const INITIAL_BYTES = 16 * 1024 * 1024;
/** WebAssembly memory never shrinks, so the thread is ended after a script has grown it beyond this. */
const KEPT_BYTES_MAX = 32 * 1024 * 1024;
/** Without this limit, deep recursion would overflow the host's stack instead. */
const STACK_BYTES = 256 * 1024;
const LOGGED_MAX = 10;
const TEXT_LENGTH_MAX = 4096;
const REFUSALS: readonly string[] = ["forbidden", "unauthorized"];
/** Any use of `RegExp` but a call. Only such a script pays for keeping the last match. */
const READS_LAST_MATCH = /\bRegExp\b(?!\()/;

const wasmModule = await WebAssembly.compile(
  await readFile(createRequire(import.meta.url).resolve("@jitl/quickjs-wasmfile-release-sync/wasm")),
);

export class Interpreter {
  #runBatch: QuickJSHandle | undefined;

  private constructor(
    private readonly program: ScriptProgram,
    private readonly memory: WebAssembly.Memory,
    private readonly context: QuickJSContext,
  ) {}

  static async create(program: ScriptProgram): Promise<Interpreter> {
    // QuickJS's own memory limit does not cap the total, so the WebAssembly memory is capped instead.
    const wasmMemory = new WebAssembly.Memory({
      initial: INITIAL_BYTES / PAGE_BYTES,
      maximum: LIMITS.scriptBytesMax / PAGE_BYTES,
    });
    // The package's types describe its CommonJS build, whose default export lies one level deeper.
    const build = newVariant(variant as unknown as QuickJSSyncVariant, { wasmModule, wasmMemory });
    const context = (await newQuickJSWASMModuleFromVariant(build)).newContext();
    context.runtime.setMaxStackSize(STACK_BYTES);
    return new Interpreter(program, wasmMemory, context);
  }

  run({ shared, inputs }: Job): Answer {
    const { context } = this;
    try {
      this.#runBatch ??= this.#load();
      const text = this.#call(this.#runBatch, shared, inputs.join("\n"), String(TIME_SLICE_MS)).consume(
        context.getString,
      );
      return this.#checkReport(JSON.parse(text) as Report, inputs);
    } catch {
      const what = this.#isLarge
        ? `needed more than ${LIMITS.scriptBytesMax} bytes of memory`
        : "failed in a way that it could not report";
      return failedAnswer(this.program, what, true);
    }
  }

  get #isLarge(): boolean {
    return this.memory.buffer.byteLength > KEPT_BYTES_MAX;
  }

  /** Sets up the script's globals, and returns the function that runs a batch. */
  #load(): QuickJSHandle {
    const { context } = this;
    const { kind, script } = this.program;
    const evaluate = (code: string): QuickJSHandle => context.unwrapResult(context.evalCode(code));
    const callHost = context.newFunction("intl", (json) => context.newString(answerIntl(context.getString(json))));
    this.#call(evaluate(GUEST_INTL), callHost);
    if (mentions(script, READS_LAST_MATCH)) this.#call(evaluate(GUEST_REGEXP));
    const prepare = kind === "filter" ? this.#call(evaluate(GUEST_REQUEST), decodingPlan(script)) : context.undefined;
    return this.#call(evaluate(GUEST), kind, script.source, script.design, prepare);
  }

  /** Disposes of the arguments. */
  #call(target: QuickJSHandle, ...values: (string | QuickJSHandle)[]): QuickJSHandle {
    const { context } = this;
    const args = values.map((value) => (typeof value === "string" ? context.newString(value) : value));
    const result = context.callFunction(target, context.undefined, args);
    for (const arg of args) arg.dispose();
    return context.unwrapResult(result);
  }

  /** Throws if the report makes no sense. */
  #checkReport(report: Report, inputs: readonly string[]): Answer {
    const logged = report.logged.slice(0, LOGGED_MAX).map(truncate);
    const endThread = this.#isLarge;
    if (report.thrown !== undefined) return { verdicts: [], failure: this.#explain(report, inputs), logged, endThread };
    const verdicts = report.verdicts.map((verdict) => this.#checkVerdict(verdict));
    if (verdicts.length > inputs.length || verdicts.length < Math.min(1, inputs.length)) throw new RangeError();
    return { verdicts, logged, endThread };
  }

  #checkVerdict(verdict: Verdict): Verdict {
    if (this.program.kind === "filter" || verdict === true) return verdict === true;
    const { error, reason } = verdict as Rejection;
    if (REFUSALS.includes(error)) return { error, reason: truncate(reason) };
    return programFailure(this.program, `threw ${truncate(reason)}`);
  }

  #explain({ verdicts, thrown, compiled }: Report, inputs: readonly string[]): Rejection {
    const cause = truncate(thrown);
    if (!compiled) {
      return { error: "compilation_error", reason: `${this.program.script.name} does not compile: ${cause}.` };
    }
    const { _id } = (JSON.parse(`[${inputs[verdicts.length]}]`) as [{ _id: string }])[0];
    return programFailure(this.program, `threw ${cause}, on the document '${excerpt(_id)}'`);
  }
}

function truncate(text: unknown): string {
  return String(text).slice(0, TEXT_LENGTH_MAX).toWellFormed();
}
