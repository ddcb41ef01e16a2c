// A TCP proxy with which a test cuts and heals the network between two processes.
import { once } from "node:events";
import { connect, createServer } from "node:net";

/** @import { Socket } from "node:net" */

/**
 * Forwards one loopback port to another. While cut, it passes nothing and closes nothing, as a broken network does.
 * @param {number} port
 * @param {number} targetPort
 */
export async function startProxy(port, targetPort) {
  /** @type {Set<Socket>} */
  const sockets = new Set();
  let isCut = false;
  let isHolding = false;
  /**
   * What the target has sent while its answers are held, oldest first.
   * @type {(() => unknown)[]}
   */
  const held = [];

  /** @param {Socket} socket */
  function track(socket) {
    sockets.add(socket);
    return socket
      .setNoDelay()
      .on("error", () => socket.destroy())
      .on("close", () => sockets.delete(socket));
  }
  /** @type {(from: Socket, to: Socket, deliver: (send: () => unknown) => unknown) => void} */
  function forward(from, to, deliver) {
    from.on("data", (bytes) => isCut || deliver(() => to.write(bytes)));
    from.on("close", () => isCut || deliver(() => to.end()));
  }
  /** @param {number} count */
  function pass(count) {
    for (const send of held.splice(0, count)) send();
  }
  function closeAll() {
    for (const socket of sockets) socket.destroy();
  }

  const server = createServer((caller) => {
    track(caller);
    if (isCut) return caller.resume();
    const callee = track(connect(targetPort, "127.0.0.1"));
    forward(caller, callee, (send) => send());
    forward(callee, caller, (send) => (isHolding ? held.push(send) : send()));
  });
  await once(server.listen(port, "127.0.0.1"), "listening");

  return {
    port,
    cut() {
      isCut = true;
    },
    /** Closes the old connections, because they have lost bytes. */
    heal() {
      closeAll();
      isCut = false;
    },
    /** Holds back what the target sends. The function that it returns passes on only what had come by this call. */
    holdAnswers() {
      isHolding = true;
      const count = held.length;
      return () => pass(count);
    },
    stopHolding() {
      isHolding = false;
      pass(held.length);
    },
    close() {
      closeAll();
      return new Promise((closed) => server.close(closed));
    },
  };
}
