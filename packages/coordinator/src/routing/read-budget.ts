/**
 * Counts the bytes of nodes' answers that open responses hold, so that no number of readers can fill the coordinator's
 * memory. An answer that does not fit is discarded, and fetched again once there is room.
 */
import { ApiError, type Env, hasReadRoom, LIMITS, type ReadNeed } from "@shardfeed/core";

/** What the budget needs from the HTTP response that an account belongs to. */
export interface Recipient {
  /** Whether the headers have been sent, so that it is too late to answer with an error status. */
  headersSent(): boolean;
  cut(): void;
}

/** The responses to one user from one database. */
interface Group {
  readonly name: string;
  readonly accounts: Set<ReadAccount>;
  bytes: number;
  /** How many of the accounts hold any bytes. An idle live feed holds none. */
  holders: number;
  /** How many requests for room from this group are waiting. */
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
/** A group's responses divide this among them to size their reads. It is a little below their read-ahead limit. */
const PLANNED_BYTES = LIMITS.readBytesMax / 6;
/** A node stops after the entry that fills a batch, so most answers are a little longer than was asked. */
const OVERSHOOT = 1.5;
const SLOW_CLIENT_BYTES_PER_MS = 32;

export class ReadBudget {
  bytes = 0;
  readonly #groups = new Map<string, Group>();
  readonly #waiters = new Set<Waiter>();
  #isCheckScheduled = false;
  #isWakeScheduled = false;

  constructor(private readonly env: Env) {}

  /** Opens an account in the group `name`. The caller must close it. */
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
      this.#waiters.add({ account, bytes, need, since: this.env.now(), resolve, reject });
      account.group.waiting++;
      this.wake();
      this.#checkLater();
    });
  }

  /** Call when room has been freed. The waiters are checked at most once in a turn of the event loop. */
  wake(): void {
    if (this.#isWakeScheduled || this.#waiters.size === 0) return;
    this.#isWakeScheduled = true;
    this.env.soon(() => {
      this.#isWakeScheduled = false;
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
    if (this.#isCheckScheduled || this.#waiters.size === 0) return;
    this.#isCheckScheduled = true;
    this.env.after(CHECK_MS, () => {
      this.#isCheckScheduled = false;
      if (this.#waiters.size > 0) this.#disconnectStalled();
      this.#refuseOverdue();
      this.#checkLater();
    });
  }

  #disconnectStalled(): void {
    const before = this.env.now() - LIMITS.readStallMsMax;
    for (const { accounts, waiting } of this.#groups.values()) {
      // A paused client that holds little is in nobody's way, unless its own group is short of room.
      const harmlessBytes = waiting > 0 ? 0 : LIMITS.smallReadBytesMax;
      for (const { stalledAt, bytes, recipient } of accounts)
        if (bytes > harmlessBytes && stalledAt <= before) recipient.cut();
    }
  }

  #refuseOverdue(): void {
    for (const waiter of this.#waiters) {
      const waitMsMax = waiter.account.recipient.headersSent() ? LIMITS.readResumeMsMax : LIMITS.readWaitMsMax;
      if (this.env.now() - waiter.since < waitMsMax) continue;
      const reason = "Other responses hold all the memory that this one may use. Ask again shortly.";
      this.#remove(waiter).reject(new ApiError("too_many_requests", reason));
    }
  }
}

/** The bytes that one response holds. They stay in the account until the client has received them. */
export class ReadAccount {
  bytes = 0;
  /** The length of the last answer if it was far longer than requested, as with large documents. Otherwise 0. */
  oversize = 0;
  /** The time since which the client has read none of the output that is waiting for it. */
  stalledAt = Number.POSITIVE_INFINITY;
  closed = false;

  constructor(
    private readonly budget: ReadBudget,
    readonly group: Group,
    readonly recipient: Recipient,
  ) {}

  /** How many bytes the response should plan to hold at once. */
  get allowance(): number {
    return Math.max(LIMITS.smallReadBytesMax / 2, Math.floor(PLANNED_BYTES / Math.max(1, this.group.holders)));
  }

  hasRoom(bytes: number, need: ReadNeed): boolean {
    return (
      bytes === 0 || hasReadRoom({ all: this.budget.bytes, group: this.group.bytes, own: this.bytes }, bytes, need)
    );
  }

  /**
   * Takes `bytes` if there is room. A response that holds nothing does not overtake waiters of its group. Otherwise
   * steady readers would always get back the room that they had just released, and a newcomer would never get any.
   */
  tryTake(bytes: number, need: ReadNeed): boolean {
    const mustQueue = !this.closed && this.group.waiting > 0 && this.bytes === 0 && bytes > LIMITS.smallReadBytesMax;
    return !mustQueue && this.takeIfRoom(bytes, need);
  }

  /** A closed account refuses nothing, so that any read that is waiting on it can run to its end. */
  takeIfRoom(bytes: number, need: ReadNeed): boolean {
    if (!this.closed && !this.hasRoom(bytes, need)) return false;
    this.#add(bytes);
    return true;
  }

  /** Waits for room. First give back whatever can be read again, or two responses could wait for each other. */
  async take(bytes: number, need: ReadNeed): Promise<void> {
    if (!this.tryTake(bytes, need)) await this.budget.wait(this, bytes, need);
  }

  /** Replaces the bytes `taken` for a read with its answer's `length`. If that does not fit, holds neither. */
  exchange(taken: number, length: number, need: ReadNeed): boolean {
    this.release(taken);
    if (length > taken * OVERSHOOT) return this.tryTake(length, need);
    this.#add(length);
    return true;
  }

  /** Call when the last `length` bytes are in the socket. Progress is invisible then, so a slow client is assumed. */
  markFullySent(length: number, now: number): void {
    this.stalledAt = now + length / SLOW_CLIENT_BYTES_PER_MS;
  }

  release(bytes: number): void {
    this.#add(-bytes);
    if (bytes > 0) this.budget.wake();
  }

  close(): void {
    if (this.closed) return;
    this.release(this.bytes);
    this.closed = true;
    this.budget.forget(this);
  }

  #add(bytes: number): void {
    if (this.closed) return;
    this.group.holders += Number(this.bytes + bytes > 0) - Number(this.bytes > 0);
    this.bytes += bytes;
    this.group.bytes += bytes;
    this.budget.bytes += bytes;
  }
}

/** An account for the coordinator's own reads. It has a separate budget, so that no client can hold them up. */
export function internalAccount(env: Env): ReadAccount {
  return new ReadBudget(env).open("", { headersSent: () => true, cut: () => undefined });
}
