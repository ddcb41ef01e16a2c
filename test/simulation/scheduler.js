// Simulated time: a queue of events that run one at a time, in the order in which they fall due.

const EPOCH_MS = Date.UTC(2030, 0, 1);
const EVENTS_MAX = 2_000_000;

/**
 * @typedef {object} Event
 * @property {number} at
 * @property {number} order Events that are due at the same time run in the order in which they were scheduled.
 * @property {(() => void) | undefined} action Unset once the event is cancelled.
 * @property {Process | undefined} life The process that the event belongs to, if any.
 * @property {boolean} mayResolve Whether the action may resolve a promise, whose callbacks must then be waited for.
 */

/** @typedef {{ admits(event: Event): boolean }} Process */

/** @type {(a: Event, b: Event) => boolean} */
const earlier = (a, b) => a.at < b.at || (a.at === b.at && a.order < b.order);

/** Runs one event, and all the promise callbacks that follow from it, before the next event. */
export class Scheduler {
  now = 0;
  events = 0;
  /** @type {Event[]} */
  #heap = [];
  #order = 0;

  /**
   * Returns a function that cancels the event.
   * @param {number} delayMs
   * @param {() => void} action
   * @param {Process} [life]
   */
  after(delayMs, action, life) {
    const event = this.schedule(delayMs, action, life, true);
    return () => {
      event.action = undefined;
    };
  }

  /**
   * With a `life`, the event is one of that process. One that `settles` no promise is spared the wait for them.
   * @param {number} delayMs
   * @param {() => void} action
   * @param {Process | undefined} life
   * @param {boolean} mayResolve
   */
  schedule(delayMs, action, life, mayResolve) {
    /** @type {Event} */
    const event = { at: this.now + delayMs, order: this.#order++, action, life, mayResolve };
    const heap = this.#heap;
    let index = heap.length;
    for (; index > 0 && earlier(event, heap[(index - 1) >> 1]); index = (index - 1) >> 1)
      heap[index] = heap[(index - 1) >> 1];
    heap[index] = event;
    return event;
  }

  get date() {
    return EPOCH_MS + this.now;
  }

  /**
   * @param {number} delayMs
   * @returns {Promise<void>}
   */
  sleep(delayMs) {
    return new Promise((resolve) => this.schedule(delayMs, resolve, undefined, true));
  }

  /**
   * Queues an event again that a frozen process has held back.
   * @param {Event} event
   */
  resume(event) {
    this.schedule(0, () => event.action?.(), event.life, true);
  }

  /**
   * @param {() => unknown} done
   * @returns {Promise<void>}
   */
  runUntil(done) {
    return new Promise((resolve, reject) => {
      const resolved = Promise.resolve();
      // A tick that is queued from a promise's callback runs only after all the pending callbacks of promises.
      const queue = () => process.nextTick(step);
      const step = () => {
        try {
          if (done()) return resolve();
          while (!this.#runNext());
          void resolved.then(queue);
        } catch (error) {
          reject(error);
        }
      };
      void resolved.then(queue);
    });
  }

  /** Returns whether the event may have resolved a promise. */
  #runNext() {
    if (this.#heap.length === 0 || this.events > EVENTS_MAX) throw new Error("the run never ends");
    const event = this.#pop();
    const { action, life } = event;
    if (!action || (life && !life.admits(event))) return false;
    this.now = event.at;
    this.events++;
    action();
    return event.mayResolve;
  }

  #pop() {
    const heap = this.#heap;
    const first = heap[0];
    const last = heap[heap.length - 1];
    heap.pop();
    if (heap.length === 0) return first;
    let index = 0;
    for (let child = 1; child < heap.length; child = 2 * index + 1) {
      if (child + 1 < heap.length && earlier(heap[child + 1], heap[child])) child++;
      if (!earlier(heap[child], last)) break;
      heap[index] = heap[child];
      index = child;
    }
    heap[index] = last;
    return first;
  }
}
