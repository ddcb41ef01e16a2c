export * from "./connection.js";
export * from "./failures.js";
export * from "./messages.js";
export * from "./peers.js";
export * from "./transport.js";
export * from "./websocket.js";
