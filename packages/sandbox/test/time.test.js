// Tests what counts as a script's time. A clock that runs fast imitates a thread that is starved of processor time.
import { Sandbox } from "@shardfeed/sandbox";
import { expect, onTestFinished, test } from "vitest";
import { CpuMeter, metered, newThreadState } from "../dist/cpu-meter.js";

const ENDLESS = "function () { for (;;); }";

function useSandbox(env) {
  const sandbox = new Sandbox({ log: console, ...env });
  onTestFinished(() => sandbox.close());
  return (source, kind = "filter") => {
    const script = { name: "f", source, design: "{}" };
    const program = kind === "selector" ? { kind, selector: source } : { kind, script };
    return sandbox.run({ database: "db", program, shared: "[{}]", inputs: [`{"_id":"${"a".repeat(60)}!"}`] });
  };
}

function racing(speed) {
  return {
    now: () => performance.now() * speed,
    after(delayMs, action) {
      const timer = setTimeout(action, delayMs / speed);
      return () => clearTimeout(timer);
    },
  };
}

/** A clock that moves only by `pause`, after which the timers that fell due fire, as they do when a process wakes. */
function pausing() {
  let nowMs = 0;
  const timers = new Set();
  return {
    now: () => nowMs,
    after(delayMs, action) {
      const timer = { dueMs: nowMs + delayMs, action };
      timers.add(timer);
      return () => timers.delete(timer);
    },
    pause(lengthMs) {
      nowMs += lengthMs;
      for (const timer of [...timers]) if (timer.dueMs <= nowMs && timers.delete(timer)) timer.action();
    },
  };
}

test.each(["filter", "validator"])(
  "long pauses fail neither a %s that is starting nor one that waits",
  async (kind) => {
    const clock = pausing();
    const run = useSandbox(clock);
    const turns = [1, 2].map(() => run("function () { return true; }", kind));
    for (let pauses = 0; pauses < 3; pauses++) clock.pause(60_000);
    expect((await Promise.all(turns)).map(({ verdicts }) => verdicts)).toEqual([[true], [true]]);
  },
);

test("an endless loop that is starved ends, and is not blamed", async () => {
  const run = useSandbox(racing(30));
  const outcomes = await Promise.allSettled([run(ENDLESS), run(ENDLESS)]);
  expect(outcomes.map(({ reason }) => reason.code)).toEqual(["service_unavailable", "service_unavailable"]);
});

test("an endless loop or regex that has had its time fails, and with it the other ranges of its feed", async () => {
  // This clock is slow, so that the loop gets its time on a busy machine too.
  const run = useSandbox(racing(1 / 8));
  const backtracking = '{"_id":{"$regex":"^(a+)+$"}}';
  const [first, second, regex] = await Promise.allSettled([run(ENDLESS), run(ENDLESS), run(backtracking, "selector")]);
  expect(first.reason).toMatchObject({ code: "script_error", message: expect.stringMatching(/more than 5000 ms/) });
  expect(second.reason).toBe(first.reason);
  expect(regex.reason).toMatchObject({ code: "bad_request", message: expect.stringMatching(/more than 5000 ms/) });
}, 240_000);

test("without /proc, a share of the process's time counts, and only once the script has begun", () => {
  const state = newThreadState();
  const meter = new CpuMeter(state);
  const work = (lengthMs) => {
    const before = process.cpuUsage();
    while (process.cpuUsage(before).user < lengthMs * 1000);
    meter.sample(1);
  };
  work(20);
  work(20);
  expect(meter.usedMs).toBe(0);
  metered(state, () => {
    meter.sample(1);
    const before = process.cpuUsage();
    Atomics.wait(newThreadState(), 0, 0, 200);
    work(20);
    const { user, system } = process.cpuUsage(before);
    expect(meter.usedMs).toBeGreaterThan(0);
    expect(meter.usedMs).toBeLessThan((user + system) / 1000 + 20);
  });
});
