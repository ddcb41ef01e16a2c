// Preloaded, this makes a process collect its garbage on SIGUSR2, so that its heap shows only what it holds.
require("node:v8").setFlagsFromString("--expose-gc");
const collect = require("node:vm").runInNewContext("gc");
process.on("SIGUSR2", () => {
  collect();
  console.log("collected garbage");
});
