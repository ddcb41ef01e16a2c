// The long form of the consumers' scenario. It prints its counts, and fails if the table ends unlike the database.
//
//   node test/chaos/consumers/main.js [ROUNDS]
import assert from "node:assert/strict";
import { playConsumers } from "./scenario.js";

const rounds = Number(process.argv[2] ?? 9);
assert(Number.isInteger(rounds) && rounds > 0, "Give a number of rounds.");
const { calm, total, docs } = await playConsumers({ rounds, documents: 2000, rowsPerStep: 500 });
console.table({ "With no fault": calm, "In all": total });
console.log(`After ${rounds} rounds, the table and the database have the same ${docs.size} documents.`);
