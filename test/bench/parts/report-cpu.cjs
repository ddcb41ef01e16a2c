// Preloaded, this makes a process print on SIGUSR2 the CPU time that it has used, in microseconds.
process.on("SIGUSR2", () => {
  const { user, system } = process.cpuUsage();
  console.log(`cpu ${user + system}`);
});
