import { rangeOf } from "@shardfeed/core";
import type { View } from "@shardfeed/wire";

/** The view to ask each range for. A filter on ids names only those that the range can hold. */
export function rangeViews(view: View, q: number): View[] {
  if (view.filter?.kind !== "ids") return new Array<View>(q).fill(view);
  const shares = Array.from({ length: q }, (): string[] => []);
  for (const id of new Set(view.filter.ids)) shares[rangeOf(id, q)]?.push(id);
  return shares.map((ids) => ({ ...view, filter: { kind: "ids", ids } }));
}
