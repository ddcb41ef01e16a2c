/** The definition of `shardfeed demo`. */
import type { Command } from "commander";
import { Lifetime } from "../server/lifetime.js";

export function defineDemo(program: Command, version: string): void {
  program
    .command("demo")
    .description("kill and wipe the nodes of a temporary cluster, and count missed and repeated rows")
    .option("--json", "print a line of JSON for each step")
    .action(async (options: { json?: boolean }) => {
      const { demo } = await import("./demo.js");
      await Lifetime.run((lifetime) => demo(options, version, lifetime), { endsByItself: true });
    });
}
