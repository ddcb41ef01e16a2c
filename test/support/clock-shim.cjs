// Preloaded into a process, this puts its wall clock ahead by the milliseconds in the file $MACHINES/PID.ahead.
const { existsSync, readFileSync } = require("node:fs");

const file = `${process.env.MACHINES}/${process.pid}.ahead`;
const { now } = Date;
Date.now = () => now() + (existsSync(file) ? Number(readFileSync(file, "utf8")) : 0);
