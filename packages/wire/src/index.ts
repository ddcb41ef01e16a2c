/** How processes talk to each other: messages, connections and their transport, and what they share of metrics. */
export * from "./backup-batch.js";
export * from "./backup-shapes.js";
export { copyToReusedMemory, release } from "./codec.js";
export * from "./connection.js";
export * from "./failures.js";
export type { Lines } from "./lines.js";
export { describeMachine } from "./machine.js";
export * from "./messages.js";
export * from "./metrics.js";
export * from "./peers.js";
export { isForced, isOwnerRole, type Route, type RouteRole, roleOf, routeAs } from "./route.js";
export { type Certificate, requireTls } from "./tls.js";
export * from "./transport.js";
export * from "./websocket.js";
