import { messageOf, OperatorError } from "@shardfeed/core";
import { Level } from "level";
import { type CatalogStore, LocalStore, type Swap } from "./store.js";

/** The catalog of a cluster with one coordinator, in a LevelDB of its own. */
export async function openEmbeddedStore(dir: string): Promise<CatalogStore> {
  const db = new Level(dir);
  const persist = (swaps: readonly Swap[]): Promise<void> =>
    db.batch(
      swaps.map(({ key, to }) => (to === undefined ? { type: "del", key } : { type: "put", key, value: to })),
      { sync: true },
    );
  try {
    await db.open();
    return new LocalStore(new Map(await db.iterator().all()), persist, () => db.close());
  } catch (error) {
    const cause = ((error as Error).cause ?? error) as NodeJS.ErrnoException;
    if (cause.code === "LEVEL_LOCKED") throw new OperatorError(`${dir} is locked: another process is using it`);
    throw new OperatorError(`cannot open the catalog in ${dir}: ${messageOf(cause)}`);
  }
}
