export { Coordinator } from "./coordinator.js";
export { serveHttp } from "./http/server.js";
export type * from "./service.js";
