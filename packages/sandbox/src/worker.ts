/** The entry point of a sandbox thread. It runs one task at a time, and is terminated from outside if it overruns. */
import { parentPort, workerData } from "node:worker_threads";
import { compileSelector, messageOf, type Selector } from "@shardfeed/core";
import { LRUCache } from "lru-cache";
import { announceThread, metered, type ThreadState } from "./cpu-meter.js";
import type { Interpreter } from "./interpreter.js";
import { type Answer, failedAnswer, type Task, TIME_SLICE_MS } from "./job.js";

const PROGRAMS_KEPT = 16;

const state = workerData as ThreadState;
const selectors = programCache<Selector>();
const interpreters = programCache<Promise<Interpreter>>();

/** Each look-up passes, as its context, the function that compiles the program on a miss. */
function programCache<T extends object>(): LRUCache<string, T, () => T> {
  return new LRUCache({ max: PROGRAMS_KEPT, memoMethod: (_key, _stale, { context }) => context() });
}

function runSelector(task: Task, json: string): Answer {
  const verdicts: boolean[] = [];
  try {
    const selector = selectors.memo(task.key, { context: () => compileSelector(json) });
    const deadline = performance.now() + TIME_SLICE_MS;
    for (const input of task.inputs) {
      verdicts.push(selector.matches(input));
      if (performance.now() > deadline) break;
    }
    return { verdicts, logged: [], endThread: false };
  } catch (error) {
    // A regex can run out of stack.
    return failedAnswer(task.program, `could not be applied: ${messageOf(error).split(": ").at(-1)}`, false);
  }
}

async function answer(task: Task): Promise<Answer> {
  const { key, program } = task;
  if (program.kind === "selector") return metered(state, () => runSelector(task, program.selector));
  const { Interpreter } = await import("./interpreter.js");
  const interpreter = await interpreters.memo(key, { context: () => Interpreter.create(program) });
  return metered(state, () => interpreter.run(task));
}

announceThread(state);
parentPort?.on("message", async (task: Task) => parentPort?.postMessage(await answer(task)));
