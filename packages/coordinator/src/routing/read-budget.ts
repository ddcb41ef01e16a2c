/**
 * Counts what open responses hold of the nodes' answers, so that no number of readers can fill the coordinator's memory.
 * An answer that does not fit is dropped, and asked for again once there is room.
 */
import { ApiError, type Env, hasReadRoom, LIMITS, type ReadNeed } from "@shardfeed/core";

/** What the budget has to know of the response that an account pays for. */
export interface Recipient {
  /** Whether it is too late to answer with an error's status. */
  hasBegun(): boolean;
  cut(): void;
}

/** The responses to one user from one database. */
interface Group {
  readonly name: string;
  readonly accounts: Set<ReadAccount>;
  bytes: number;
  /** The accounts that hold anything. An idle live feed does not. */
  holders: number;
  /** How many of the budget's waiters are of this group. */
  waiting: number;
}

interface Waiter {
  readonly account: ReadAccount;
  readonly bytes: number;
  readonly need: ReadNeed;
  readonly since: number;
  resolve(): void;
  reject(error: ApiError): void;
}

const CHECK_MS = 1000;
/** What the responses of a group share when they plan their reads. It is a little less than they may read ahead. */
const PLANNED_BYTES = LIMITS.readBytesMax / 6;
/** A node stops after the entry that fills a batch, so most answers are a little longer than was asked. */
const OVERSHOOT = 1.5;
const SLOW_CLIENT_BYTES_PER_MS = 32;

export class ReadBudget {
  bytes = 0;
  readonly #env: Env;
  readonly #groups = new Map<string, Group>();
  readonly #waiters = new Set<Waiter>();
  #checking = false;
  #waking = false;

  constructor(env: Env) {
    this.#env = env;
  }

  /** The account must be closed. */
  open(name: string, recipient: Recipient): ReadAccount {
    const group: Group = this.#groups.get(name) ?? { name, accounts: new Set(), bytes: 0, holders: 0, waiting: 0 };
    const account = new ReadAccount(this, group, recipient);
    this.#groups.set(name, group);
    group.accounts.add(account);
    return account;
  }

  forget(account: ReadAccount): void {
    const { group } = account;
    group.accounts.delete(account);
    if (group.accounts.size === 0) this.#groups.delete(group.name);
    this.wake();
  }

  wait(account: ReadAccount, bytes: number, need: ReadNeed): Promise<void> {
    return new Promise((resolve, reject) => {
      this.#waiters.add({ account, bytes, need, since: this.#env.now(), resolve, reject });
      account.group.waiting++;
      this.wake();
      this.#checkLater();
    });
  }

  /** Room has been freed. The waiters are looked at once in a turn, however often that happens. */
  wake(): void {
    if (this.#waking || this.#waiters.size === 0) return;
    this.#waking = true;
    this.#env.soon(() => {
      this.#waking = false;
      for (const waiter of this.#waiters) {
        if (waiter.account.takeIfRoom(waiter.bytes, waiter.need)) this.#remove(waiter).resolve();
      }
    });
  }

  #remove(waiter: Waiter): Waiter {
    this.#waiters.delete(waiter);
    waiter.account.group.waiting--;
    return waiter;
  }

  #checkLater(): void {
    if (this.#checking || this.#waiters.size === 0) return;
    this.#checking = true;
    this.#env.after(CHECK_MS, () => {
      this.#checking = false;
      if (this.#waiters.size > 0) this.#cutStalled();
      this.#refuseOverdue();
      this.#checkLater();
    });
  }

  #cutStalled(): void {
    const before = this.#env.now() - LIMITS.readStallMsMax;
    for (const { accounts, waiting } of this.#groups.values()) {
      // A paused client that holds little is in nobody's way, unless its own group is short of room.
      const harmless = waiting > 0 ? 0 : LIMITS.smallReadBytesMax;
      for (const { stalledAt, bytes, recipient } of accounts)
        if (bytes > harmless && stalledAt <= before) recipient.cut();
    }
  }

  #refuseOverdue(): void {
    for (const waiter of this.#waiters) {
      const waitMsMax = waiter.account.recipient.hasBegun() ? LIMITS.readResumeMsMax : LIMITS.readWaitMsMax;
      if (this.#env.now() - waiter.since < waitMsMax) continue;
      const reason = "Other responses hold all the memory that this one may use. Ask again shortly.";
      this.#remove(waiter).reject(new ApiError("too_many_requests", reason));
    }
  }
}

/** One response's share. Bytes stay in it until the client has taken them. */
export class ReadAccount {
  bytes = 0;
  /** The length of the last answer if that was far more than was asked, as with large documents, and otherwise 0. */
  oversize = 0;
  /** Since when the client has taken nothing of what waits for it. */
  stalledAt = Number.POSITIVE_INFINITY;
  closed = false;
  readonly #budget: ReadBudget;

  constructor(
    budget: ReadBudget,
    readonly group: Group,
    readonly recipient: Recipient,
  ) {
    this.#budget = budget;
  }

  /** How much the response should plan to hold at once. */
  get allowance(): number {
    return Math.max(LIMITS.smallReadBytesMax / 2, Math.floor(PLANNED_BYTES / Math.max(1, this.group.holders)));
  }

  hasRoom(bytes: number, need: ReadNeed): boolean {
    return (
      bytes === 0 || hasReadRoom({ all: this.#budget.bytes, group: this.group.bytes, own: this.bytes }, bytes, need)
    );
  }

  /**
   * A response that holds nothing does not overtake those of its group that are waiting. Otherwise steady readers would
   * always get back the room that they had just given up, and a newcomer never any.
   */
  tryTake(bytes: number, need: ReadNeed): boolean {
    const mustQueue = !this.closed && this.group.waiting > 0 && this.bytes === 0 && bytes > LIMITS.smallReadBytesMax;
    return !mustQueue && this.takeIfRoom(bytes, need);
  }

  /** A closed account refuses nothing, so that whatever waits on it runs to its end. */
  takeIfRoom(bytes: number, need: ReadNeed): boolean {
    if (!this.closed && !this.hasRoom(bytes, need)) return false;
    this.#add(bytes);
    return true;
  }

  /** Waits for room. Give back first whatever can be read again, or responses could wait for each other. */
  async take(bytes: number, need: ReadNeed): Promise<void> {
    if (!this.tryTake(bytes, need)) await this.#budget.wait(this, bytes, need);
  }

  /** Exchanges what was taken for a read for the length of its answer. If that does not fit, holds neither. */
  settle(taken: number, length: number, need: ReadNeed): boolean {
    this.give(taken);
    if (length > taken * OVERSHOOT) return this.tryTake(length, need);
    this.#add(length);
    return true;
  }

  /** The last `length` bytes have been handed to the socket, which tells nothing of a client's progress through them. */
  sentRest(length: number, now: number): void {
    this.stalledAt = now + length / SLOW_CLIENT_BYTES_PER_MS;
  }

  give(bytes: number): void {
    this.#add(-bytes);
    if (bytes > 0) this.#budget.wake();
  }

  close(): void {
    if (this.closed) return;
    this.give(this.bytes);
    this.closed = true;
    this.#budget.forget(this);
  }

  #add(bytes: number): void {
    if (this.closed) return;
    this.group.holders += Number(this.bytes + bytes > 0) - Number(this.bytes > 0);
    this.bytes += bytes;
    this.group.bytes += bytes;
    this.#budget.bytes += bytes;
  }
}

/** For the coordinator's own reads, which no client's responses may hold up. It has a budget to itself. */
export function ownAccount(env: Env): ReadAccount {
  return new ReadBudget(env).open("", { hasBegun: () => true, cut: () => undefined });
}
