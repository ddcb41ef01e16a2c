/** The part of the coordinator's service that changes a database's `q` and `n`. */
import type { DatabaseRecord, ReshardPhase, Shape } from "@shardfeed/core";

export interface ReshardStatus extends Shape {
  readonly database: string;
  /** Unset if no reshard is under way. */
  readonly work?: ReshardWork | undefined;
}

export interface ReshardWork {
  readonly target: Shape;
  readonly phase: ReshardPhase | "finishing";
  /** How far the phase has got, from 0 to 1. */
  readonly progress: number;
  /** What holds the work up, in words that complete "Waiting for". */
  readonly waitingFor: string | undefined;
}

export interface ReshardService {
  /**
   * Resolves once the reshard is recorded, and may be repeated. Fails with `bad_request` for a `q` that is no multiple,
   * and with `conflict` for too few nodes, too little disk, a member that is too old, or another reshard.
   */
  begin(db: DatabaseRecord, shape: Partial<Shape>): Promise<void>;
  /** Fails with `conflict` after the flip, and with `not_found` if no reshard is under way. */
  cancel(db: DatabaseRecord): Promise<void>;
  status(db: DatabaseRecord): Promise<ReshardStatus>;
  /** Every reshard that is under way. */
  list(): ReshardStatus[];
}
