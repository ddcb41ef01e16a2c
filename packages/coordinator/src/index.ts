/** The coordinator, and the interface through which the HTTP layer and the command line use it. */
export type * from "./backup-service.js";
export { databaseNotFound } from "./cluster/databases.js";
export { Coordinator } from "./coordinator.js";
export { PLAIN_FEED } from "./feed/plain-feed.js";
export { type ReadAccount, ReadBudget } from "./routing/read-budget.js";
export type * from "./service.js";
