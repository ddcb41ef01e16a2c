#!/usr/bin/env node
// The `shardfeed` command. This file is committed and executable, because npm links it before anything is built.
import { readFileSync } from "node:fs";
import { main } from "@shardfeed/cli";

const { version } = JSON.parse(readFileSync(new URL("../../../package.json", import.meta.url), "utf8"));
await main(version);
