/** Requests and notices over an authenticated link: batching into frames, heartbeats, timeouts and dispatch. */
import { ApiError, agreedDate, type Env, SKEW_MS_MAX, STATUS_PROTOCOL } from "@shardfeed/core";
import { decodeFrame, encode, REUSED_BYTES_MIN, release } from "./codec.js";
import { decodeFailure, encodeFailure, Refusal, Unanswered } from "./failures.js";
import type { Remote } from "./handshake.js";
import { type Method, NOTICES, type Notice, type NoticeKind, type Params, REQUESTS, type Result } from "./messages.js";
import type { Link } from "./transport.js";
import { checked } from "./validation.js";

export interface Handlers {
  readonly requests: { readonly [M in Method]?: (params: Params<M>, peer: string) => Promise<Result<M>> | Result<M> };
  readonly notices: { readonly [K in NoticeKind]?: (notice: Notice<K>, peer: string) => void };
  /** Whether this process's disk is stalled, which its peers are told. */
  isStalled?(): boolean;
}

interface Call {
  readonly method: Method;
  readonly deadline: number;
  resolve(result: unknown): void;
  reject(error: Error): void;
}

/** A message is `[type, id, name, body]`, with one of these types. An answer has the id of its request. */
const [REQUEST, RESULT, FAILURE, NOTICE] = [0, 1, 2, 3];
const TICK_MS = 375;
/** The peer's silence is counted in ticks, so that a pause of this process is not mistaken for it. */
const SILENT_TICKS_MAX = 4;
/** If this process is silent for this long, the peer may have given up and retried its requests elsewhere. */
const OWN_SILENCE_MS_MAX = SILENT_TICKS_MAX * TICK_MS;
/** After this long it certainly has, so nothing that this process sends on waking makes the connection good again. */
const OWN_SILENCE_MS_FATAL = 2 * OWN_SILENCE_MS_MAX;
const TICKS_PER_STATUS = 3;
const CALL_TIMEOUT_MS = 30_000;
const FRAME_BYTES = 1024 * 1024;
const CONGESTED_BYTES = 32 * 1024 * 1024;
const HEARTBEAT = new Uint8Array(0);

/** The cluster's time, as the processes at both ends of these connections agree on it. */
export function clusterDate(env: Env, connections: readonly Connection[]): number {
  return agreedDate(env.date(), peerDates(connections));
}

/** How far this process's clock is ahead of the cluster's. It reads the clock once, so clocks that agree give 0. */
export function clockSkewMs(env: Env, connections: readonly Connection[]): number {
  const own = env.date();
  return own - agreedDate(own, peerDates(connections));
}

function peerDates(connections: readonly Connection[]): number[] {
  return connections.map(({ peerDate }) => peerDate).filter((date) => date !== undefined);
}

/** A connection closes itself when the peer falls silent, and is never reopened. */
export class Connection {
  /** A node's name, or "" for a coordinator. */
  readonly peer: string;
  /** Whether the peer has said that its disk is stalled. */
  stalled = false;
  /** True until the connection closes. Only `close` changes it. */
  open = true;
  readonly #calls = new Map<number, Call>();
  #nextCall = 0;
  #outbox: Buffer[] = [];
  #outboxBytes = 0;
  #silentTicks = 0;
  #lastSentAt: number;
  #cancelTick: () => void;
  #ticks = 0;
  /** The peer's wall clock minus our monotonic one, so that a jump of our own wall clock does not affect it. */
  #dateOffset: number | undefined;
  #skewed = false;

  constructor(
    readonly remote: Remote,
    private readonly link: Link,
    private readonly env: Env,
    private readonly handlers: Handlers,
    private readonly onClose: (cause: string) => void,
  ) {
    this.peer = remote.name;
    this.#lastSentAt = env.now();
    this.#cancelTick = env.after(TICK_MS, () => this.#tick());
    link.attach({
      frame: (frame) => this.#receive(frame),
      activity: () => {
        this.#silentTicks = 0;
      },
      closed: () => this.close("the connection closed"),
    });
    this.sendStatus();
  }

  /** What the peer's wall clock shows now, or undefined if the peer has sent no status. */
  get peerDate(): number | undefined {
    return this.#dateOffset === undefined ? undefined : this.env.now() + this.#dateOffset;
  }

  /** Whether so much is waiting to be sent that optional messages should be left out. */
  get congested(): boolean {
    return this.link.queuedBytes > CONGESTED_BYTES;
  }

  /** Fails with a `Refusal`, an `ApiError` or `Unanswered`. */
  call<M extends Method>(method: M, params: Params<M>, timeoutMs = CALL_TIMEOUT_MS): Promise<Result<M>> {
    if (!this.open) return Promise.reject(new Unanswered(`${this.peer}: the connection closed`));
    return new Promise((resolve, reject) => {
      const id = this.#nextCall++;
      this.#calls.set(id, { method, deadline: this.env.now() + timeoutMs, resolve, reject });
      this.#send([REQUEST, id, method, params]);
    });
  }

  notify<K extends NoticeKind>(kind: K, notice: Notice<K>): void {
    this.#send([NOTICE, 0, kind, notice]);
  }

  /** Runs by itself about once a second. Call it when the peer should learn of a change at once. */
  sendStatus(): void {
    if (this.remote.protocol < STATUS_PROTOCOL) return;
    this.notify("status", { date: this.env.date(), stalled: this.handlers.isStalled?.() ?? false });
  }

  close(cause: string): void {
    if (!this.open) return;
    this.#flush();
    this.open = false;
    this.#cancelTick();
    this.link.close();
    this.onClose(cause);
    for (const call of this.#calls.values()) call.reject(new Unanswered(`${this.peer}: ${cause}`));
    this.#calls.clear();
  }

  #send(message: unknown[]): void {
    if (!this.open) return;
    const bytes = encode(message);
    if (this.#outbox.length === 0) this.env.soon(() => this.#flush());
    this.#outbox.push(bytes);
    this.#outboxBytes += bytes.length;
    if (this.#outboxBytes >= FRAME_BYTES) this.#flush();
  }

  #flush(): void {
    const [first, second] = this.#outbox;
    if (!first || !this.open) return;
    this.#transmit(second ? Buffer.concat(this.#outbox) : first);
    if (second) this.#outbox.forEach(release);
    this.#outbox = [];
    this.#outboxBytes = 0;
  }

  #transmit(frame: Uint8Array): void {
    this.link.send(frame, frame.length < REUSED_BYTES_MIN ? undefined : () => release(frame));
    // A task that a pause cut in two can send before the requests that piled up meanwhile are read.
    const now = this.env.now();
    if (now - this.#lastSentAt <= OWN_SILENCE_MS_FATAL) this.#lastSentAt = now;
  }

  #tick(): void {
    if (++this.#silentTicks > SILENT_TICKS_MAX) this.close("it fell silent");
    if (this.#closeIfPaused()) return;
    const now = this.env.now();
    if (++this.#ticks % TICKS_PER_STATUS === 0) this.sendStatus();
    if (this.#outbox.length === 0 && now - this.#lastSentAt > TICK_MS / 2) this.#transmit(HEARTBEAT);
    for (const [id, call] of this.#calls) {
      if (call.deadline > now) continue;
      this.#calls.delete(id);
      call.reject(new Unanswered(`${this.peer} did not answer in time`));
    }
    this.#cancelTick = this.env.after(TICK_MS, () => this.#tick());
  }

  /** Returns whether the connection is closed, for this reason or any other. */
  #closeIfPaused(): boolean {
    if (this.env.now() - this.#lastSentAt > OWN_SILENCE_MS_MAX) this.close("this process was paused");
    return !this.open;
  }

  #receive(frame: Uint8Array): void {
    if (this.#closeIfPaused()) return;
    try {
      for (const message of decodeFrame(frame)) if (this.open) this.#dispatch(message);
    } catch (err) {
      this.env.log.error({ peer: this.peer, err }, "could not handle a message");
      this.close("it sent a message that could not be handled");
    }
  }

  #dispatch(message: unknown): void {
    const [type, id, name, body] = Array.isArray(message) ? message : [];
    if (type === REQUEST && Object.hasOwn(this.handlers.requests, name)) {
      void this.#answer(id, name, checked<unknown>(REQUESTS[name as Method].params, body));
    } else if (type === NOTICE && name === "status") {
      this.#receiveStatus(checked(NOTICES.status, body));
    } else if (type === NOTICE && Object.hasOwn(this.handlers.notices, name)) {
      const handle = this.handlers.notices[name as NoticeKind] as (notice: unknown, peer: string) => void;
      handle(checked<unknown>(NOTICES[name as NoticeKind], body), this.peer);
    } else if (type === RESULT || type === FAILURE) {
      const call = this.#calls.get(id);
      if (type === RESULT) call?.resolve(checked<unknown>(REQUESTS[call.method].result, body));
      else call?.reject(decodeFailure(body));
      this.#calls.delete(id);
    } else {
      throw new Error("the message is of no known kind");
    }
  }

  #receiveStatus({ date, stalled }: Notice<"status">): void {
    const { log } = this.env;
    const peer = this.peer || "a coordinator";
    const aheadMs = Math.round(date - this.env.date());
    const skewed = Math.abs(aheadMs) >= SKEW_MS_MAX;
    if (skewed && !this.#skewed) log.warn({ peer, aheadMs }, "clock skew: a peer's clock differs from this one");
    if (stalled && !this.stalled) log.warn({ peer }, "a node's disk is stalled, so other copies serve in its place");
    this.#dateOffset = date - this.env.now();
    this.#skewed = skewed;
    if (stalled === this.stalled) return;
    this.stalled = stalled;
    this.handlers.notices.status?.({ date, stalled }, this.peer);
  }

  async #answer(id: unknown, method: Method, params: unknown): Promise<void> {
    const handle = this.handlers.requests[method] as (params: unknown, peer: string) => unknown;
    try {
      this.#send([RESULT, id, method, await handle(params, this.peer)]);
    } catch (err) {
      const expected = err instanceof Refusal || err instanceof ApiError;
      if (!expected && this.open) this.env.log.error({ method, err }, "a request failed");
      this.#send([FAILURE, id, method, encodeFailure(err)]);
    }
  }
}
