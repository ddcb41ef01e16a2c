/** The coordinator's HTTP API, over the `Service` of `@shardfeed/coordinator`. Start reading at app.ts. */
export type { AuthOptions } from "./auth/authenticator.js";
export { parseKeyFile, parseSecretFile } from "./auth/jwt/keys.js";
export type { JwtOptions } from "./auth/jwt/verifier.js";
export { isLoopback } from "./auth/origins.js";
export { serveHttp } from "./listen.js";
