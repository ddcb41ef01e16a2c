import { once } from "node:events";
import { connect, createServer } from "node:net";

/** Forwards one loopback port to another. While cut it passes nothing and closes nothing, as a broken network does. */
export async function startProxy(port, targetPort) {
  const sockets = new Set();
  let isCut = false;

  function track(socket) {
    sockets.add(socket);
    return socket
      .setNoDelay()
      .on("error", () => socket.destroy())
      .on("close", () => sockets.delete(socket));
  }
  function forward(from, to) {
    from.on("data", (bytes) => isCut || to.write(bytes));
    from.on("close", () => isCut || to.end());
  }
  function dropAll() {
    for (const socket of sockets) socket.destroy();
  }

  const server = createServer((caller) => {
    track(caller);
    if (isCut) return caller.resume();
    const callee = track(connect(targetPort, "127.0.0.1"));
    forward(caller, callee);
    forward(callee, caller);
  });
  await once(server.listen(port, "127.0.0.1"), "listening");

  return {
    port,
    cut() {
      isCut = true;
    },
    /** The old connections have lost bytes, so they cannot go on. */
    heal() {
      dropAll();
      isCut = false;
    },
    close() {
      dropAll();
      return new Promise((closed) => server.close(closed));
    },
  };
}
