/** `shardfeed metrics-token`, which derives from the secret a token that can only read metrics. */
import type { Command } from "commander";
import { requireSecret } from "../server/settings.js";
import { print } from "../terminal/output.js";

export function defineMetricsToken(program: Command): void {
  program
    .command("metrics-token")
    .description("print the bearer token for /_metrics that belongs to SHARDFEED_SECRET")
    .action(async () => print((await import("@shardfeed/wire")).metricsToken(requireSecret())));
}
