export { serveHttp } from "./listen.js";
