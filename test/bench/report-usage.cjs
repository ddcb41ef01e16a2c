// Preloaded, this makes a command write what it has used to the file that BENCH_USAGE_FILE names, as it exits.
const { readFileSync, writeFileSync } = require("node:fs");

process.on("exit", () => {
  const { user, system } = process.cpuUsage();
  // `resourceUsage().maxRSS` would count the parent's memory, which the process had between its fork and its exec.
  const peakKib = Number(/^VmHWM:\s*(\d+)/m.exec(readFileSync("/proc/self/status", "latin1"))[1]);
  writeFileSync(process.env.BENCH_USAGE_FILE, JSON.stringify({ cpu: (user + system) / 1e6, peak: peakKib / 1024 }));
});
