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
    const event = this.schedule(delayMs, action, undefined, true);
    return () => {
      event.action = undefined;
    };
  }

  /** With a `life`, the event is one of that process. One that `settles` no promise is spared the wait for them. */
  schedule(delayMs, action, life, settles) {
    const event = { at: this.now + delayMs, order: this.#order++, action, life, settles };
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

  sleep(delayMs) {
    return new Promise((resolve) => this.schedule(delayMs, resolve, undefined, true));
  }

  /** Puts back an event that was held, to run now. */
  resume(event) {
    this.schedule(0, () => event.action?.(), event.life, true);
  }

  runUntil(done) {
    return new Promise((resolve, reject) => {
      const settled = Promise.resolve();
      // A tick queued from a promise runs only once no promise is left to run.
      const queue = () => process.nextTick(step);
      const step = () => {
        try {
          if (done()) return resolve();
          while (!this.#runNext());
          void settled.then(queue);
        } catch (error) {
          reject(error);
        }
      };
      void settled.then(queue);
    });
  }

  /** Tells whether the event may have settled a promise. */
  #runNext() {
    if (this.#heap.length === 0 || this.events > EVENTS_MAX) throw new Error("the run never ends");
    const event = this.#pop();
    const { action, life } = event;
    if (!action || (life && !life.admits(event))) return false;
    this.now = event.at;
    this.events++;
    action();
    return event.settles;
  }

  #pop() {
    const heap = this.#heap;
    const first = heap[0];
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

  /** `machine` has the `name`, and the `skewMs` of its wall clock. */
  constructor(machine, scheduler, random, log) {
    const { name } = machine;
    this.name = name;
    this.#scheduler = scheduler;
    const logAt = (level) => (fields, message) => log(name, level, message, fields);
    this.env = {
      now: () => scheduler.now,
      date: () => scheduler.date + machine.skewMs,
      after: (delayMs, action) => this.after(delayMs, action),
      soon: (action) => void scheduler.schedule(0, action, this, true),
      randomHex: (bytes) => random.hex(bytes),
      log: { debug: logAt("debug"), info: logAt("info"), warn: logAt("warn"), error: logAt("error") },
    };
  }

  after(delayMs, action) {
    const event = this.#scheduler.schedule(delayMs, action, this, true);
    return () => {
      event.action = undefined;
    };
  }

  /** Whether an event that is due may run now. A frozen process keeps it for later. */
  admits(event) {
    this.#held?.push(event);
    return this.alive && !this.#held;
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
    for (const event of held) this.#scheduler.resume(event);
  }

  die() {
    this.alive = false;
    for (const mourn of this.#mourners) mourn();
  }
}
