// Repeats a request to the coordinator, and says when what it last brought can no longer be trusted.
import { errorText, sleep, untilVisible } from "./api.js";

const PAUSE_MS_MIN = 500;
/** Polling many ranges is expensive, so the page pauses this many times as long as the last poll took. */
const PAUSE_FACTOR = 3;
const PAUSE_MS_MAX = 3000;
/** A frozen coordinator fails no request, so lateness is the only sign. A frozen node delays an answer by less. */
const LATE_MS = 3000;

/**
 * Calls `step` until `signal` aborts. `report` gets "" after each success. It gets the problem, and the error if there
 * is one, when a step fails or is late, and when polling stops for a hidden tab. A late step is left to finish.
 */
export async function poll(signal, step, report, lateMs = LATE_MS) {
  const tell = (problem, error) => signal.aborted || report(problem, error);
  while (!signal.aborted) {
    const began = performance.now();
    const timer = setTimeout(tell, lateMs, "The coordinator does not answer in time.");
    await step()
      .finally(() => clearTimeout(timer))
      .then(
        () => tell(""),
        (error) => tell(errorText(error), error),
      );
    await sleep(Math.min(PAUSE_MS_MAX, Math.max(PAUSE_MS_MIN, (performance.now() - began) * PAUSE_FACTOR)));
    if (document.hidden) tell("The page was paused while its tab was hidden.");
    await untilVisible();
  }
}
