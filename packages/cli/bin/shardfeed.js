#!/bin/sh
///bin/sh -c :; case $NODE_OPTIONS in *max?semi?space?size*) young= ;; *) young=--max-semi-space-size=8 ;; esac
///bin/sh -c :; old="--heap-growing-percent=40 --initial-old-space-size=48 --no-allocation-site-pretenuring"
///bin/sh -c :; exec node $young $old "$0" "$@"

// The `shardfeed` command. This file is committed and executable, because npm links it before anything is built.
//
// To Node, the three lines above are comments. To a shell they are commands, which replace it with Node and the flags
// that keep V8's heap small (see src/cluster/node-process.ts). A shebang cannot pass flags on every system.
import { readFileSync } from "node:fs";
import { main } from "@shardfeed/cli";

const { version } = JSON.parse(readFileSync(new URL("../../../package.json", import.meta.url), "utf8"));
await main(version);
