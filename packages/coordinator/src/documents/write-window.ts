import { ApiError } from "@shardfeed/core";

/** About a tenth of a second of a node's work. With much more at once it misses heartbeats, and all of it is retried. */
const SENT_EDITS_MAX = 2000;
/** A few seconds of the cluster's work. */
export const WAITING_EDITS_MAX = 30_000;

interface Lane {
  sent: number;
  readonly waiting: { readonly edits: number; readonly weight: number; readonly go: () => void }[];
}

/** Keeps bulk writes waiting in the coordinator, in order, rather than piling up in the nodes. */
export class WriteWindow {
  readonly #lanes = new Map<string, Lane>();
  #waiting = 0;

  /** Call before any part of a request is sent, so that a refused one has had no effect. */
  checkRoom(): void {
    if (this.#waiting < WAITING_EDITS_MAX) return;
    throw new ApiError("too_many_requests", `More than ${WAITING_EDITS_MAX} documents are waiting to be written.`);
  }

  /** `weight` is what the edits count for once they are sent. */
  async send<T>(node: string, edits: number, call: () => Promise<T>, weight = edits): Promise<T> {
    const lane = this.#lanes.get(node) ?? { sent: 0, waiting: [] };
    this.#lanes.set(node, lane);
    this.#waiting += edits;
    await new Promise<void>((go) => {
      lane.waiting.push({ edits, weight, go });
      this.#release(lane);
    });
    try {
      return await call();
    } finally {
      lane.sent -= weight;
      this.#release(lane);
    }
  }

  #release(lane: Lane): void {
    while (lane.sent < SENT_EDITS_MAX) {
      const next = lane.waiting.shift();
      if (!next) return;
      this.#waiting -= next.edits;
      lane.sent += next.weight;
      next.go();
    }
  }
}
