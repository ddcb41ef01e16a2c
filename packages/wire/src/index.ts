export * from "./connection.js";
export * from "./exposition.js";
export * from "./failures.js";
export { describeMachine } from "./machine.js";
export * from "./messages.js";
export * from "./peers.js";
export { type Certificate, requireTls } from "./tls.js";
export * from "./transport.js";
export * from "./websocket.js";
