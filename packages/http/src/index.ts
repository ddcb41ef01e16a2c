/** The coordinator's HTTP API, over the `Service` of `@shardfeed/coordinator`. Start reading at app.ts. */
export { serveHttp } from "./listen.js";
