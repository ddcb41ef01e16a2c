/** A queue that lets a bounded amount of work run at once, and serves its groups round-robin. */
import type { Env } from "@shardfeed/core";

export interface Claim {
  /** Each group is admitted equally often, however many clients it has. */
  readonly group: string;
  /** Within a group, a client with many claims has only one admitted each time that it comes up. */
  readonly client: object;
  /** How much of the queue's capacity the work takes. It is called when the work is admitted. */
  cost(): number;
  /** After this long, the capacity is given to others even if the work has not ended. */
  readonly leaseMs?: number | undefined;
}

/** Gives the work's capacity back. Further calls do nothing. */
export type Release = () => void;

interface Waiter {
  readonly claim: Claim;
  readonly admit: (release: Release) => void;
}

interface Group {
  readonly clients: object[];
  readonly waiters: Map<object, Waiter[]>;
  admitted: number;
}

/** Work that takes longer is waiting for something, such as a script or a hung node, and must not block the rest. */
export const LEASE_MS = 250;

export class FairQueue {
  /** The group that is served next comes first. */
  readonly #groups = new Map<string, Group>();
  #used = 0;

  /** A group is skipped while `isPaused` is true for it. Call `advance` when a pause ends. */
  constructor(
    private readonly env: Env,
    private readonly capacity: number,
    private readonly isPaused: (group: string) => boolean = () => false,
  ) {}

  enter(claim: Claim): Promise<Release> {
    const { group: name, client } = claim;
    return new Promise((admit) => {
      const group: Group = this.#groups.get(name) ?? { clients: [], waiters: new Map(), admitted: 0 };
      this.#groups.set(name, group);
      const waiters = group.waiters.get(client) ?? [];
      if (waiters.push({ claim, admit }) === 1) group.clients.push(client);
      group.waiters.set(client, waiters);
      this.advance();
    });
  }

  advance(): void {
    // A group that is moved to the back of the map is visited again by this same loop.
    for (const [name, group] of this.#groups) {
      if (this.#used >= this.capacity) return;
      if (this.isPaused(name)) continue;
      const waiter = takeNext(group);
      this.#groups.delete(name);
      if (group.clients.length > 0) this.#groups.set(name, group);
      this.#admit(waiter);
    }
  }

  #admit({ claim, admit }: Waiter): void {
    const cost = claim.cost();
    let isHeld = true;
    const release = (): void => {
      if (!isHeld) return;
      isHeld = false;
      cancel();
      this.#used -= cost;
      this.advance();
    };
    const cancel = this.env.after(claim.leaseMs ?? LEASE_MS, release);
    this.#used += cost;
    admit(release);
  }
}

/** Alternates between the oldest client and the newest, so that none starves and none waits out a whole burst. */
function takeNext(group: Group): Waiter {
  const { clients } = group;
  const client = (group.admitted++ % 2 === 0 ? clients.shift() : clients.pop()) as object;
  const waiters = group.waiters.get(client) as Waiter[];
  const waiter = waiters.shift() as Waiter;
  if (waiters.length === 0) group.waiters.delete(client);
  else clients.splice(clients.length >> 1, 0, client);
  return waiter;
}
