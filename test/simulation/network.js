// The simulated network. Its links behave like TCP: frames arrive in order, but a link may be slow, be stalled by a
// partition, or be reset with frames still on their way.

/** @import { Link, LinkEvents, Network } from "@shardfeed/wire" */
/** @import { Life } from "./machines.js" */
/** @import { Random } from "./random.js" */
/** @import { Scheduler } from "./scheduler.js" */

/**
 * One end of a link.
 * @typedef {object} End
 * @property {Life} life
 * @property {string} to The name of the process at the other end.
 * @property {(() => void)[]} queue What has been sent and has not yet arrived.
 * @property {boolean} pumping Whether an arrival is scheduled.
 * @property {boolean} open
 * @property {LinkEvents | undefined} events
 * @property {End | undefined} other Unset until the connection has been accepted.
 */

export class SimulatedNetwork {
  #scheduler;
  #random;
  /** @type {Map<string, { life: Life, accept: (link: Link) => void }>} */
  #listeners = new Map();
  /** @type {Set<End>} */
  #ends = new Set();
  /** Has `from>to` for each direction in which nothing gets through. @type {Set<string>} */
  #blocked = new Set();
  /** The share of frames that are delayed, by up to 300 ms. */
  slowness = 0;
  /** Called with each frame that is sent. @type {(frame: Uint8Array) => void} */
  onSent = () => {};

  /**
   * @param {Scheduler} scheduler
   * @param {Random} random
   */
  constructor(scheduler, random) {
    this.#scheduler = scheduler;
    this.#random = random;
  }

  /**
   * The network as one process sees it. A node's address is its name.
   * @param {Life} life
   * @returns {Network}
   */
  seenBy(life) {
    return {
      listen: async (address, accept) => {
        this.#listeners.set(address, { life, accept });
        return { close: async () => void this.#listeners.delete(address) };
      },
      connect: (address) => this.#connect(life, address),
    };
  }

  /**
   * @param {string} from
   * @param {string} to
   */
  block(from, to) {
    this.#blocked.add(`${from}>${to}`);
  }

  /**
   * @param {string} a
   * @param {string} b
   */
  cut(a, b) {
    this.block(a, b);
    this.block(b, a);
  }

  heal() {
    this.#blocked.clear();
    this.slowness = 0;
    for (const end of this.#ends) this.#pump(end);
  }

  /**
   * Breaks the links that `chosen` selects by the names at their ends. Both sides notice.
   * @param {(a: string, b: string) => boolean} chosen
   */
  reset(chosen) {
    for (const end of [...this.#ends]) {
      if (!chosen(end.life.name, end.to) && !chosen(end.to, end.life.name)) continue;
      end.queue.length = 0;
      this.#close(end, true);
    }
  }

  /**
   * Closes a dead process's sockets, as the kernel would. Some of what the process had sent may be lost.
   * @param {Life} life
   */
  died(life) {
    for (const end of [...this.#ends]) {
      if (end.life !== life) continue;
      end.queue.length = this.#random.below(end.queue.length + 1);
      this.#close(end, false);
    }
  }

  /**
   * @param {Life} life
   * @param {string} address
   */
  #connect(life, address) {
    const caller = this.#end(life, address);
    this.#enqueue(caller, () => {
      const listener = this.#listeners.get(address);
      if (!listener?.life.alive) return this.#deliver(caller, (events) => events.closed());
      const callee = this.#end(listener.life, life.name);
      [caller.other, callee.other] = [callee, caller];
      listener.life.env.after(0, () => listener.accept(this.#link(callee)));
    });
    return this.#link(caller);
  }

  /**
   * @param {Life} life
   * @param {string} to
   */
  #end(life, to) {
    /** @type {End} */
    const end = { life, to, queue: [], pumping: false, open: true, events: undefined, other: undefined };
    this.#ends.add(end);
    return end;
  }

  /**
   * @param {End} end
   * @returns {Link}
   */
  #link(end) {
    return {
      queuedBytes: 0,
      attach: (events) => {
        end.events = events;
      },
      send: (frame) => {
        if (!end.open) return;
        this.onSent(frame);
        this.#sendToOther(end, (events) => {
          events.activity(frame.length);
          events.frame(frame);
        });
      },
      close: () => this.#close(end, false),
    };
  }

  /**
   * A process that closes its own end hears nothing more from it. One whose link is reset is told.
   * @param {End} end
   * @param {boolean} isReset
   */
  #close(end, isReset) {
    if (!isReset) end.events = undefined;
    if (!end.open) return;
    end.open = false;
    if (isReset && !end.other) this.#deliver(end, (events) => events.closed());
    this.#sendToOther(end, (events) => events.closed());
    this.#enqueue(end, () => this.#ends.delete(end));
  }

  /**
   * @param {End} end
   * @param {(events: LinkEvents) => void} act
   */
  #sendToOther(end, act) {
    this.#enqueue(end, () => end.other && this.#deliver(end.other, act));
  }

  /**
   * @param {End} end
   * @param {(events: LinkEvents) => void} act
   */
  #deliver(end, act) {
    end.life.env.soon(() => end.events && act(end.events));
  }

  /**
   * @param {End} end
   * @param {() => void} step
   */
  #enqueue(end, step) {
    end.queue.push(step);
    this.#pump(end);
  }

  /**
   * Schedules the arrival of everything that is queued at one end.
   * @param {End} end
   */
  #pump(end) {
    if (end.pumping || end.queue.length === 0) return;
    end.pumping = true;
    const delayMs = this.#random.next() * (this.#random.chance(this.slowness) ? 300 : 2);
    const due = end.queue.length;
    const arrive = () => {
      end.pumping = false;
      if (this.#blocked.size > 0 && this.#blocked.has(`${end.life.name}>${end.to}`)) return;
      for (const step of end.queue.splice(0, due)) step();
      this.#pump(end);
    };
    this.#scheduler.schedule(delayMs, arrive, undefined, false);
  }
}
