#!/usr/bin/env node
// Committed and executable, because npm links the command before anything is built.
import { readFileSync } from "node:fs";
import { main } from "@shardfeed/cli";

const { version } = JSON.parse(readFileSync(new URL("../../../package.json", import.meta.url), "utf8"));
await main(version);
