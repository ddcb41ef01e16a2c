/** Links that behave like TCP: in order, but slow, stalled by a partition, or reset with frames still on their way. */
export class SimulatedNetwork {
  #scheduler;
  #random;
  #listeners = new Map();
  #ends = new Set();
  /** `from>to`, for each direction in which nothing gets through. */
  #blocked = new Set();
  /** The share of frames that are held up, by as much as 300 ms. */
  slowness = 0;

  constructor(scheduler, random) {
    this.#scheduler = scheduler;
    this.#random = random;
  }

  /** The `Network` that one process sees. A node's address is its name. */
  seenBy(life) {
    return {
      listen: async (address, accept) => {
        this.#listeners.set(address, { life, accept });
        return { close: async () => void this.#listeners.delete(address) };
      },
      connect: (address) => this.#connect(life, address),
    };
  }

  block(from, to) {
    this.#blocked.add(`${from}>${to}`);
  }

  cut(a, b) {
    this.block(a, b);
    this.block(b, a);
  }

  heal() {
    this.#blocked.clear();
    this.slowness = 0;
    for (const end of this.#ends) this.#pump(end);
  }

  /** Breaks the links for which `chosen(a, b)` holds of the names at their ends. Both sides notice. */
  reset(chosen) {
    for (const end of [...this.#ends]) {
      if (!chosen(end.life.name, end.to) && !chosen(end.to, end.life.name)) continue;
      end.queue.length = 0;
      end.link.close(true);
    }
  }

  /** The kernel closes a dead process's sockets. Some of what it had sent may be lost. */
  died(life) {
    for (const end of [...this.#ends]) {
      if (end.life !== life) continue;
      end.queue.length = this.#random.below(end.queue.length + 1);
      end.link.close();
    }
  }

  #connect(life, address) {
    const caller = this.#end(life, address);
    this.#enqueue(caller, () => {
      const listener = this.#listeners.get(address);
      if (!listener?.life.alive) return this.#deliver(caller, (events) => events.closed());
      const callee = this.#end(listener.life, life.name);
      [caller.other, callee.other] = [callee, caller];
      listener.life.after(0, () => listener.accept(callee.link));
    });
    return caller.link;
  }

  #end(life, to) {
    const end = { life, to, queue: [], pumping: false, open: true, events: undefined, other: undefined };
    const toOther = (act) => this.#enqueue(end, () => end.other && this.#deliver(end.other, act));
    end.link = {
      queuedBytes: 0,
      attach: (events) => {
        end.events = events;
      },
      send: (frame) => {
        if (!end.open) return;
        toOther((events) => {
          events.activity(frame.length);
          events.frame(frame);
        });
      },
      close: (byTheNetwork) => {
        if (!byTheNetwork) end.events = undefined;
        if (!end.open) return;
        end.open = false;
        if (byTheNetwork && !end.other) this.#deliver(end, (events) => events.closed());
        toOther((events) => events.closed());
        this.#enqueue(end, () => this.#ends.delete(end));
      },
    };
    this.#ends.add(end);
    return end;
  }

  #deliver(end, act) {
    end.life.env.soon(() => end.events && act(end.events));
  }

  #enqueue(end, step) {
    end.queue.push(step);
    this.#pump(end);
  }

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
