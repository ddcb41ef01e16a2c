/** The database that `load` writes to. It is created for the first write, and removed again if it stayed empty. */
import type { RetryBudget } from "@shardfeed/client";
import { type Client, databasePath, hasStatus } from "../client/client.js";

export class Target {
  readonly path: string;
  #state: "missing" | "found" | "created" = "missing";

  constructor(
    private readonly client: Client,
    name: string,
    private readonly retries: RetryBudget,
  ) {
    this.path = databasePath(name);
  }

  /** Comes before `ensure`, because a user who may write to a database may not be allowed to create one. */
  async look(): Promise<void> {
    if (await this.#succeeds("GET", "/_revs_limit", [404])) this.#state = "found";
  }

  async ensure(): Promise<void> {
    if (this.#state === "missing") this.#state = (await this.#succeeds("PUT", "", [412])) ? "created" : "found";
  }

  /** Only an admin may. An empty write finds out. */
  maySkipValidators(): Promise<boolean> {
    return this.#succeeds("POST", "/_bulk_docs?validate=false", [400, 401, 403], { new_edits: false, docs: [] });
  }

  /** Leaves a database that was there before, or that someone else has written to meanwhile. */
  async removeIfUnused(): Promise<void> {
    if (this.#state !== "created") return;
    const info = await this.client.json<{ doc_count: number; doc_del_count: number }>("GET", this.path);
    if (info.doc_count + info.doc_del_count === 0) await this.#succeeds("DELETE", "", [404]);
  }

  #succeeds(method: string, subpath: string, refusals: readonly number[], body?: object): Promise<boolean> {
    return this.retries.retry(() =>
      this.client.json(method, this.path + subpath, { body }).then(
        () => true,
        (error) => (hasStatus(error, ...refusals) ? false : Promise.reject(error)),
      ),
    );
  }
}
