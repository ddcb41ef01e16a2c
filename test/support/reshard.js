// Reshards a database through its routes, and waits for the end.
import { until } from "./until.js";

/**
 * @import { Database } from "./database.js"
 * @typedef {{ q?: number, n?: number }} Shape
 * @typedef {{ busy: boolean, q: number, n: number, phase?: string, waiting_for?: string | null }} ReshardState
 */

/** @type {(db: Database) => Promise<ReshardState>} */
export const reshardState = ({ http, path }) => http.read(`${path}/_reshard`);

/** @type {(db: Database, shape: Shape) => Promise<void>} */
export async function beginReshard({ http, path }, shape) {
  const { status, text } = await http.post(`${path}/_reshard`, shape);
  if (status !== 202) throw new Error(`Resharding answered ${status}: ${text}`);
}

/** @type {(db: Database, shape: Shape) => Promise<void>} */
export async function untilResharded(db, shape) {
  const state = await until(() => reshardState(db).then((now) => (now.busy ? undefined : now)), {
    what: "the reshard to end",
  });
  const { q = state.q, n = state.n } = shape;
  if (state.q !== q || state.n !== n) throw new Error(`The reshard ended with ${JSON.stringify(state)}`);
}

/** @type {(db: Database, shape: Shape) => Promise<void>} */
export async function reshard(db, shape) {
  await beginReshard(db, shape);
  await untilResharded(db, shape);
}
