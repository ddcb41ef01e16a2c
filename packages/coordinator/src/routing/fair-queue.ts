/** A queue that lets a bounded amount of work run at once, and serves its groups in turn. */
import type { Env } from "@shardfeed/core";

export interface Claim {
  /** Each group gets the same number of turns, however many owners it has. */
  readonly group: string;
  /** Within a group, an owner with many claims gets one at a time. */
  readonly owner: object;
  /** How much of the lane's width the work takes. It is asked when its turn has come. */
  cost(): number;
  /** When its place is given to others although it has not ended. */
  readonly leaseMs?: number | undefined;
}

/** Gives the place back. Further calls do nothing. */
export type Leave = () => void;

interface Waiter {
  readonly claim: Claim;
  readonly admit: (leave: Leave) => void;
}

interface Group {
  readonly owners: object[];
  readonly waiters: Map<object, Waiter[]>;
  turns: number;
}

/** Work that takes longer is waiting for something, such as a script or a hung node, and must not block the rest. */
export const LEASE_MS = 250;

export class FairQueue {
  readonly #env: Env;
  readonly #width: number;
  readonly #isResting: (group: string) => boolean;
  /** In the order of their turns. */
  readonly #groups = new Map<string, Group>();
  #used = 0;

  /** A group is passed over while it `isResting`. Call `advance` when that ends. */
  constructor(env: Env, width: number, isResting: (group: string) => boolean = () => false) {
    this.#env = env;
    this.#width = width;
    this.#isResting = isResting;
  }

  enter(claim: Claim): Promise<Leave> {
    const { group: name, owner } = claim;
    return new Promise((admit) => {
      const group: Group = this.#groups.get(name) ?? { owners: [], waiters: new Map(), turns: 0 };
      this.#groups.set(name, group);
      const waiters = group.waiters.get(owner) ?? [];
      if (waiters.push({ claim, admit }) === 1) group.owners.push(owner);
      group.waiters.set(owner, waiters);
      this.advance();
    });
  }

  advance(): void {
    // A group that goes to the back is met again by this same loop.
    for (const [name, group] of this.#groups) {
      if (this.#used >= this.#width) return;
      if (this.#isResting(name)) continue;
      const waiter = nextOf(group);
      this.#groups.delete(name);
      if (group.owners.length > 0) this.#groups.set(name, group);
      this.#admit(waiter);
    }
  }

  #admit({ claim, admit }: Waiter): void {
    const cost = claim.cost();
    let held = true;
    const leave = (): void => {
      if (!held) return;
      held = false;
      cancel();
      this.#used -= cost;
      this.advance();
    };
    const cancel = this.#env.after(claim.leaseMs ?? LEASE_MS, leave);
    this.#used += cost;
    admit(leave);
  }
}

/** The oldest owner and the newest take turns, so that none starves and a newcomer need not sit out a whole burst. */
function nextOf(group: Group): Waiter {
  const { owners } = group;
  const owner = (group.turns++ % 2 === 0 ? owners.shift() : owners.pop()) as object;
  const waiters = group.waiters.get(owner) as Waiter[];
  const waiter = waiters.shift() as Waiter;
  if (waiters.length === 0) group.waiters.delete(owner);
  else owners.splice(owners.length >> 1, 0, owner);
  return waiter;
}
