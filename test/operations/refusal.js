// The one way in which the command may refuse to start: exit code 1, and a single line on standard error.
import { expect } from "vitest";
import { useProcess } from "../support/fixtures.js";
import { shardfeed } from "../support/processes.js";

export async function expectRefusal(args, options, pattern) {
  const { code, stdout, stderr } = await useProcess(shardfeed(args, options)).ended();
  expect({ code, stdout, stderr }).toEqual({ code: 1, stdout: "", stderr: expect.stringMatching(/^shardfeed: .+\n$/) });
  expect(stderr).toMatch(pattern);
}
