// Hands out loopback ports, so that tests in different processes never get the same one.
import { randomInt } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:net";

/** @typedef {{ ports: number[], release: () => Promise<void> }} Reservation */

// The ports lie below the ephemeral range, where an outgoing connection could take the port of a node that is down,
// and above the ports that `shardfeed cluster` gives its nodes.
const FIRST_PORT = 20_000;
const BLOCK_SIZE = 32;
const BLOCKS = 375;
const ATTEMPTS_MAX = 100;
const FIXTURES = new URL("../fixtures/", import.meta.url);

/** @param {number} port */
const lockOf = (port) => port - ((port - FIRST_PORT) % BLOCK_SIZE);

/** A fixture's test waits for the block that its nodes remember, and a shared cluster would hold it for the whole run. */
const FIXTURE_LOCKS = readdirSync(FIXTURES)
  .map((name) => new URL(`${name}/answers.json`, FIXTURES))
  .filter((file) => existsSync(file))
  .map((file) => lockOf(JSON.parse(readFileSync(file, "utf8")).ports[0]));

/**
 * Listens on a loopback port and serves nothing.
 * @param {number} port
 * @returns {Promise<(() => Promise<void>) | undefined>} A function that frees the port, or undefined if it is in use.
 */
export function occupy(port) {
  return new Promise((resolve) => {
    const server = createServer((socket) => socket.destroy()).unref();
    server.once("error", () => resolve(undefined));
    server.listen(port, "127.0.0.1", () => resolve(() => new Promise((closed) => server.close(() => closed()))));
  });
}

/** @param {number} port */
export async function isFree(port) {
  const release = await occupy(port);
  await release?.();
  return release !== undefined;
}

/**
 * Reserves `count` ports against other users of this function, in any process. Listening on the first port of a block
 * locks the block, and the system releases that lock however the holder ends.
 * @param {number} count
 * @returns {Promise<Reservation>}
 */
export async function reservePorts(count) {
  if (count >= BLOCK_SIZE) throw new Error(`At most ${BLOCK_SIZE - 1} ports can be reserved at once`);
  for (let attempt = 0; attempt < ATTEMPTS_MAX; attempt++) {
    const lock = FIRST_PORT + randomInt(BLOCKS) * BLOCK_SIZE;
    if (FIXTURE_LOCKS.includes(lock)) continue;
    const release = await occupy(lock);
    if (!release) continue;
    const ports = Array.from({ length: count }, (_, index) => lock + 1 + index);
    if ((await Promise.all(ports.map(isFree))).every(Boolean)) return { ports, release };
    await release();
  }
  throw new Error("Found no free ports");
}

/**
 * Keeps `reservePorts` from giving out this port and its neighbours. Resolves as `occupy` does.
 * @param {number} port
 */
export function reserveBlockOf(port) {
  return occupy(lockOf(port));
}
