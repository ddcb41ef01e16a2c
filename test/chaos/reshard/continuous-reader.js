// A reader that tails one continuous feed, which only the death of its coordinator may end.
import { addAbortSignal } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { Reader } from "../reader.js";
import { DB } from "../trial.js";

const HEARTBEAT_MS = 1000;
const RECONNECT_PAUSE_MS = 100;

export class ContinuousReader extends Reader {
  connections = 0;
  #trial;

  constructor(trial) {
    super(trial);
    this.#trial = trial;
  }

  async follow(signal) {
    const trial = this.#trial;
    await trial.listening;
    const sentAt = performance.now();
    const ending = await this.#listen(signal).catch((error) => ({ status: "nothing", text: error.message }));
    if (signal.aborted) return;
    const excused = trial.isExcused({ ...ending, sentAt, answeredAt: performance.now() });
    trial.failures.push({ what: `The continuous feed ended after ${ending.status}: ${ending.text}`, excused });
    await sleep(RECONNECT_PAUSE_MS);
  }

  /** Resolves if the feed ends in good order, with its status and whatever it sent besides rows. */
  async #listen(signal) {
    const query = { feed: "continuous", heartbeat: HEARTBEAT_MS, since: this.since };
    const response = await this.#trial.cluster.http.open("GET", `${DB}/_changes`, { query });
    this.connections++;
    if (response.headers["x-shardfeed-rollback"]) this.rollbacks++;
    let [text, rest] = ["", ""];
    for await (const chunk of addAbortSignal(signal, response.setEncoding("utf8"))) {
      const lines = (rest + chunk).split("\n");
      rest = lines.pop();
      for (const line of lines.filter(Boolean)) {
        const row = JSON.parse(line);
        if (row.changes) this.take(row, performance.now());
        else text += line;
      }
    }
    return { status: response.statusCode, text: text + rest };
  }
}
