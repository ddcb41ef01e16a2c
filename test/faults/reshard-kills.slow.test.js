// A small round of the reshard's scenario, whose own checks judge the readers, the consumer and the phase of each kill.
import { expect, test } from "vitest";
import { playReshard } from "../chaos/reshard/scenario.js";

test("no reader or consumer notices splits, changes of n or a rebalance, with kills in every phase", async () => {
  const { breaches, kills, logs } = await playReshard({ documents: 500 });
  expect(breaches, logs).toEqual([]);
  const phases = ["adding copies", "preparing", "rebalancing", "removing copies", "switching"];
  const phasesOf = (isVictim) => kills.flatMap(({ victim, phase }) => (isVictim(victim) ? [phase] : [])).sort();
  expect(phasesOf((victim) => victim === "coordinator")).toEqual(phases);
  expect(phasesOf((victim) => victim.startsWith("node"))).toEqual(phases);
});
