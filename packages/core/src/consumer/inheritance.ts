/**
 * How a consumer's progress in a range passes to the children of a split. The parent's document is *sealed*, so that it
 * can change no more, and once each child has its share the seal is all that is left of it.
 */
import { rangeOf } from "../cluster/range.js";
import { mergeProgress, type RangeProgress } from "./progress.js";

/** Takes the place of the progress in a range that has been split. */
export interface Seal {
  /** The children may be used only once this is "handed over". */
  readonly sealed: "handing over" | "handed over";
  /** What the children inherit. Absent if the range never had any progress, and after the handover. */
  readonly progress?: RangeProgress | undefined;
}

export type ProgressDocument = RangeProgress | Seal;

export const HANDED_OVER: Seal = { sealed: "handed over" };

export function isSeal(document: ProgressDocument): document is Seal {
  return "sealed" in document;
}

export function isHandedOver(document: ProgressDocument | undefined): boolean {
  return document !== undefined && isSeal(document) && document.sealed === "handed over";
}

export function sealOf(document: ProgressDocument | undefined): Seal {
  return document && isSeal(document) ? document : { sealed: "handing over", progress: document };
}

/**
 * Chooses among the versions that a partition has left. A seal wins, since the children may be in use. An unfinished one
 * may be a minority's, so it takes the furthest progress of any version.
 */
export function mergeDocuments(versions: readonly ProgressDocument[]): ProgressDocument | undefined {
  if (versions.some(isHandedOver)) return HANDED_OVER;
  const progress = mergeProgress(versions.flatMap((each) => (isSeal(each) ? (each.progress ?? []) : each)));
  return versions.some(isSeal) ? sealOf(progress) : progress;
}

/**
 * The progress of one of `q` ranges, given its parent's. A position in the parent is a position in each child, so the
 * checkpoint stays. So do the fence, which must not fall, and the lease, which holds every child until it ends.
 */
export function inheritProgress(parent: RangeProgress, range: number, q: number): RangeProgress {
  const isOwn = (id: string): boolean => rangeOf(id, q) === range;
  const ifOwn = <Row extends { readonly id: string }>(row: Row | undefined): Row | undefined =>
    row && isOwn(row.id) ? row : undefined;
  const { lease, suspect, parked } = parent;
  return {
    ...parent,
    lease: lease && { ...lease, only: ifOwn(lease.only), retried: lease.retried?.filter(isOwn) },
    suspect: ifOwn(suspect),
    parked: parked.filter(({ id }) => isOwn(id)),
  };
}
