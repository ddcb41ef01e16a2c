/** The program of a sandbox's thread. It is given one order at a time, and is ended from outside if it overruns. */
import { parentPort, workerData } from "node:worker_threads";
import { compileSelector, messageOf, type Selector } from "@shardfeed/core";
import { LRUCache } from "lru-cache";
import { announceThread, metered, type ThreadState } from "./cpu-meter.js";
import type { Interpreter } from "./interpreter.js";
import { type Answer, failureOf, type Order, TURN_MS } from "./job.js";

const PROGRAMS_KEPT = 16;

const state = workerData as ThreadState;
const selectors = programCache<Selector>();
const interpreters = programCache<Promise<Interpreter>>();

/** The context of a look-up is how to make what is missing. */
function programCache<T extends object>(): LRUCache<string, T, () => T> {
  return new LRUCache({ max: PROGRAMS_KEPT, memoMethod: (_key, _stale, { context }) => context() });
}

function select(order: Order, json: string): Answer {
  const verdicts: boolean[] = [];
  try {
    const selector = selectors.memo(order.key, { context: () => compileSelector(json) });
    const deadline = performance.now() + TURN_MS;
    for (const input of order.inputs) {
      verdicts.push(selector.matches(input));
      if (performance.now() > deadline) break;
    }
    return { verdicts, logged: [], spent: false };
  } catch (error) {
    // A regex can run out of stack.
    const failure = failureOf(order.program, `could not be applied: ${messageOf(error).split(": ").at(-1)}`);
    return { verdicts: [], failure, logged: [], spent: false };
  }
}

async function answer(order: Order): Promise<Answer> {
  const { key, program } = order;
  if (program.kind === "selector") return metered(state, () => select(order, program.selector));
  const { Interpreter } = await import("./interpreter.js");
  const interpreter = await interpreters.memo(key, { context: () => Interpreter.create(program) });
  return metered(state, () => interpreter.run(order));
}

announceThread(state);
parentPort?.on("message", async (order: Order) => parentPort?.postMessage(await answer(order)));
