/** Keeps bulk writes waiting in the coordinator, in order, so that they do not pile up in the nodes. */
import { ApiError } from "@shardfeed/core";

/** About 0.1 s of a node's work. With much more in flight the node misses heartbeats, and everything is retried. */
const SENT_EDITS_MAX = 2000;
/** A few seconds of the cluster's work. */
export const WAITING_EDITS_MAX = 30_000;

interface NodeQueue {
  sent: number;
  readonly waiting: { readonly edits: number; readonly weight: number; readonly admit: () => void }[];
}

export class WriteWindow {
  readonly #queues = new Map<string, NodeQueue>();
  #waiting = 0;

  /** Call this before any part of a request is sent, so that a refused request has had no effect. */
  checkRoom(): void {
    if (this.#waiting < WAITING_EDITS_MAX) return;
    throw new ApiError("too_many_requests", `More than ${WAITING_EDITS_MAX} documents are waiting to be written.`);
  }

  /** While they wait, the edits count by their number. Once they are in flight, they count by `weight`. */
  async send<T>(node: string, edits: number, call: () => Promise<T>, weight = edits): Promise<T> {
    const queue = this.#queues.get(node) ?? { sent: 0, waiting: [] };
    this.#queues.set(node, queue);
    this.#waiting += edits;
    await new Promise<void>((admit) => {
      queue.waiting.push({ edits, weight, admit });
      this.#advance(queue);
    });
    try {
      return await call();
    } finally {
      queue.sent -= weight;
      this.#advance(queue);
    }
  }

  #advance(queue: NodeQueue): void {
    while (queue.sent < SENT_EDITS_MAX) {
      const next = queue.waiting.shift();
      if (!next) return;
      this.#waiting -= next.edits;
      queue.sent += next.weight;
      next.admit();
    }
  }
}
