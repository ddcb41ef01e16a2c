const EPOCH_MS = Date.UTC(2030, 0, 1);
const EVENTS_MAX = 2_000_000;

const earlier = (a, b) => a.at < b.at || (a.at === b.at && a.order < b.order);

/** Simulated time: runs one event, and every promise that it settles, before the next. */
export class Scheduler {
  now = 0;
  events = 0;
  #heap = [];
  #order = 0;

  /** Returns a function that cancels it. */
  after(delayMs, action) {
    const event = { at: this.now + delayMs, order: this.#order++, action };
    const heap = this.#heap;
    let index = heap.length;
    for (; index > 0 && earlier(event, heap[(index - 1) >> 1]); index = (index - 1) >> 1)
      heap[index] = heap[(index - 1) >> 1];
    heap[index] = event;
    return () => {
      event.action = undefined;
    };
  }

  get date() {
    return EPOCH_MS + this.now;
  }

  sleep(delayMs) {
    return new Promise((resolve) => this.after(delayMs, resolve));
  }

  async runUntil(done) {
    while (!done()) {
      if (this.#heap.length === 0 || this.events > EVENTS_MAX) throw new Error("the run never ends");
      const { at, action } = this.#pop();
      if (!action) continue;
      this.now = at;
      this.events++;
      action();
      // A tick queued from a promise runs only once no promise is left to run.
      await new Promise((resolve) => process.nextTick(resolve));
    }
  }

  #pop() {
    const heap = this.#heap;
    const [first] = heap;
    const last = heap.pop();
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

/** One life of a process. Its events stop when it dies, and wait while it is frozen. */
export class Life {
  alive = true;
  #scheduler;
  #held;
  #mourners = new Set();

  constructor(name, scheduler, random, log) {
    this.name = name;
    this.#scheduler = scheduler;
    const logAt = (level) => (fields, message) => log(name, level, message, fields);
    this.env = {
      now: () => scheduler.now,
      date: () => scheduler.date,
      after: (delayMs, action) => this.after(delayMs, action),
      soon: (action) => void this.after(0, action),
      randomHex: (bytes) => random.hex(bytes),
      log: { debug: logAt("debug"), info: logAt("info"), warn: logAt("warn"), error: logAt("error") },
    };
  }

  after(delayMs, action) {
    let cancelled = false;
    const run = () => {
      if (this.#held) this.#held.push(run);
      else if (this.alive && !cancelled) action();
    };
    const cancel = this.#scheduler.after(delayMs, run);
    return () => {
      cancelled = true;
      cancel();
    };
  }

  /** What a client sees of a call into this process: its outcome, or a failure when the process dies. */
  call(promise) {
    return new Promise((resolve, reject) => {
      const mourn = () => reject(Object.assign(new Error(`${this.name} died`), { code: "died" }));
      if (this.alive) this.#mourners.add(mourn);
      else mourn();
      promise.then(resolve, reject).finally(() => this.#mourners.delete(mourn));
    });
  }

  freeze() {
    this.#held ??= [];
  }

  thaw() {
    const held = this.#held ?? [];
    this.#held = undefined;
    for (const run of held) this.#scheduler.after(0, run);
  }

  die() {
    this.alive = false;
    for (const mourn of this.#mourners) mourn();
  }
}
