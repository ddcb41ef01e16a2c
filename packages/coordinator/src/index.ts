export { missingDatabase } from "./cluster/databases.js";
export { Coordinator } from "./coordinator.js";
export { type ReadAccount, ReadBudget } from "./routing/read-budget.js";
export type * from "./service.js";
