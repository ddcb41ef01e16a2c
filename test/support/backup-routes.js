// A backup that is kept in memory, made and restored through the routes alone.
import { buffer } from "node:stream/consumers";

/** @import { Client } from "./client.js" */

/**
 * @typedef {{ range: number, local: boolean, cursor?: object, batches: Buffer[] }} Log
 * @typedef {{ uuid: string, q: number, progress: unknown[] }} Head
 */

export const BINARY = { "content-type": "application/octet-stream" };

export class MemoryBackup {
  /** @type {Log[]} */
  logs = [];
  /** @type {Head | undefined} */
  head;

  /**
   * Adds what has changed. Resolves with the number of entries read, and fails with the server's error code.
   * @param {Client} http
   * @param {string} path
   */
  async run(http, path) {
    /** @type {Head} */
    const head = await http.read(`${path}/_backup`);
    this.head = head;
    if (this.logs.length === 0) {
      this.logs = [true, false].flatMap((local) =>
        Array.from({ length: head.q }, (_, range) => ({ range, local, batches: [] })),
      );
    }
    let entries = 0;
    for (const log of this.logs) {
      for (let done = false; !done; ) {
        const body = { uuid: head.uuid, q: head.q, local: log.local, cursor: log.cursor };
        const bytes = await buffer(await http.open("POST", `${path}/_backup/${log.range}`, { body }));
        const batchAt = bytes.indexOf("\n") + 1;
        const step = JSON.parse(bytes.toString("utf8", 0, batchAt));
        if (step.error) throw new Error(step.error);
        if (batchAt < bytes.length) log.batches.push(bytes.subarray(batchAt));
        [log.cursor, done] = [step.cursor, step.done];
        entries += step.entries;
      }
    }
    return entries;
  }

  /** The body of the request that finishes a restore. */
  get end() {
    return {
      cursors: this.logs.map(({ range, local, cursor }) => ({ range, local, cursor })),
      progress: this.head?.progress,
    };
  }

  /**
   * Begins a restore, and resolves with its path.
   * @param {Client} http
   * @param {string} path
   */
  async begin(http, path) {
    const { status, text, body } = await http.put(`${path}/_restore`, this.head);
    if (status !== 201) throw new Error(`Beginning a restore answered ${status}: ${text}`);
    return `${path}/_restore/${/** @type {{ uuid: string }} */ (body).uuid}`;
  }

  /**
   * @param {Client} http
   * @param {string} restore The path that `begin` gave.
   * @param {(log: Log) => Buffer[]} [choose] Which of a log's batches to send.
   */
  async load(http, restore, choose = ({ batches }) => batches) {
    for (const log of this.logs) {
      for (const body of choose(log)) {
        const options = { body, headers: BINARY, query: { local: log.local } };
        const { status, text } = await http.request("POST", `${restore}/${log.range}`, options);
        if (status !== 200) throw new Error(`Loading a batch answered ${status}: ${text}`);
      }
    }
  }

  /**
   * @param {Client} http
   * @param {string} path
   */
  async restore(http, path) {
    const restore = await this.begin(http, path);
    await this.load(http, restore);
    const { status, text } = await http.post(restore, this.end);
    if (status !== 200) throw new Error(`Finishing a restore answered ${status}: ${text}`);
  }
}
