// Finds and starts a real Chromium: the one that TEST_CHROMIUM names, or else one on the path.
import { accessSync, constants } from "node:fs";
import { delimiter, resolve } from "node:path";
import { reportSkipped } from "./programs.js";

const NAMES = process.env.TEST_CHROMIUM
  ? [process.env.TEST_CHROMIUM]
  : ["chromium", "chromium-browser", "google-chrome"];
const QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"];

/** @param {string} path */
function isProgram(path) {
  try {
    accessSync(path, constants.X_OK);
    return true;
  } catch {
    return false;
  }
}

const dirs = (process.env.PATH ?? "").split(delimiter);
const executablePath = NAMES.flatMap((name) => dirs.map((dir) => resolve(dir, name))).find(isProgram);

/**
 * Whether there is a Chromium to start. If not, this reports that `what` is skipped, or fails if `TEST_CHROMIUM` is set.
 * @param {string} what
 */
export function hasChromium(what) {
  if (executablePath) return true;
  if (process.env.TEST_CHROMIUM) throw new Error(`TEST_CHROMIUM is ${NAMES[0]}, which is no program`);
  reportSkipped(what, "install Chromium, or set TEST_CHROMIUM to the program");
  return false;
}

export async function startBrowser() {
  const { chromium } = await import("playwright-core");
  return chromium.launch({ executablePath, args: QUIET });
}
