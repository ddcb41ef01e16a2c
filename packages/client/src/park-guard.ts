/**
 * Tells a poison row from a handler that fails on everything. The server cannot: it would park one row after another
 * until the whole database was parked.
 */
export class ParkGuard {
  /** For each range, the documents that have failed alone since the handler last succeeded. */
  readonly #suspects = new Map<string, Set<string>>();

  /** `streakMax` is how many rows in a row a range may lose to parking while no batch succeeds. */
  constructor(private readonly streakMax: number) {}

  succeeded(): void {
    this.#suspects.clear();
  }

  /** Records a failure, and returns whether it may count against the batch. */
  mayBlame(range: string, rows: readonly { readonly id: string }[]): boolean {
    const [row] = rows;
    // The failure of a larger batch only shrinks it.
    if (!row || rows.length > 1) return true;
    const suspects = this.#suspects.get(range) ?? new Set();
    if (!suspects.has(row.id) && suspects.size >= this.streakMax) return false;
    this.#suspects.set(range, suspects.add(row.id));
    return true;
  }
}
