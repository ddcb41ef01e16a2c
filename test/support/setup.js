// Vitest runs this before each test file. A worker runs many files in one process, so none may leave anything behind.
import { afterAll, afterEach, vi } from "vitest";
import { noteEndOfFile, noteFailedTest } from "./shared-cluster.js";

afterEach(({ task }) => {
  if (task.result?.state === "fail") noteFailedTest();
});

afterAll(() => {
  noteEndOfFile();
  vi.useRealTimers().restoreAllMocks().unstubAllEnvs().unstubAllGlobals();
});
