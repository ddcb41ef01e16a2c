/** A file of settings that is read again when it changes. */
import { statSync } from "node:fs";
import { stat } from "node:fs/promises";
import { type Logger, messageOf, OperatorError } from "@shardfeed/core";
import { readSettingFile } from "./secrets.js";

/** The file is polled, because `fs.watch` misses a swapped symbolic link, and changes on a network file system. */
const POLL_MS = 250;

export class WatchedFile<T> {
  current: T;
  #text: string;
  /** What `stat` said at the latest poll, and when the file was last read. */
  #seen: string | undefined;
  #read: string | undefined;
  #problem: string | undefined;
  readonly #listeners: (() => void)[] = [];

  /** A fault in the file throws here. Later it is only logged, and the last good content stays in force. */
  constructor(
    private readonly setting: string,
    private readonly path: string,
    private readonly parse: (text: string) => T,
    private readonly log: Logger,
  ) {
    this.#text = readSettingFile(setting, path);
    this.current = this.#parse(this.#text);
    // A pipe can be read only once.
    if (statSync(path, { throwIfNoEntry: false })?.isFile()) this.#pollLater();
  }

  onChange(listener: () => void): void {
    this.#listeners.push(listener);
  }

  #pollLater(): void {
    setTimeout(() => void this.#poll(), POLL_MS).unref();
  }

  async #poll(): Promise<void> {
    const state = await stat(this.path, { bigint: true }).then(
      ({ ino, size, mtimeNs, ctimeNs }) => `${ino} ${size} ${mtimeNs} ${ctimeNs}`,
      () => "missing",
    );
    // A file is read only once it has stayed the same for a whole poll, since half of a list would remove the rest.
    if (state === this.#seen && state !== this.#read) this.#reload(state);
    this.#seen = state;
    this.#pollLater();
  }

  #reload(state: string): void {
    const { setting, log } = this;
    try {
      const text = readSettingFile(setting, this.path);
      this.#read = state;
      if (text === this.#text && this.#problem === undefined) return;
      this.current = this.#parse(text);
      this.#text = text;
    } catch (error) {
      const cause = messageOf(error);
      if (cause !== this.#problem)
        log.error({ setting, cause }, "a file has a fault, so its earlier content stays in force");
      this.#problem = cause;
      return;
    }
    this.#problem = undefined;
    for (const listener of this.#listeners) listener();
    log.info({ setting }, "read a file again");
  }

  #parse(text: string): T {
    try {
      return this.parse(text);
    } catch (error) {
      if (!(error instanceof OperatorError)) throw error;
      throw new OperatorError(`Cannot use the file of ${this.setting}. ${error.message}`);
    }
  }
}
