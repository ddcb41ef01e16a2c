import { closeSync, existsSync, type FSWatcher, fstatSync, openSync, readdirSync, watch } from "node:fs";
import { join } from "node:path";
import { checkTable, checkTableInSteps, hasFooter, type TableFile } from "./table-file.js";

const ROUND_MS = 1000;

interface Table extends TableFile {
  modified: number;
  readonly watcher: FSWatcher | undefined;
}

/**
 * Checks the tables of an open store, for the damage that a value's checksum cannot show: damage to a key.
 * A table is checked at once if something writes to it; after a compaction has deleted it, since its damage would live
 * on under new checksums; and otherwise in turn, a step each round.
 */
export class Scrubber {
  readonly #dir: string;
  readonly #onFailure: (error: unknown) => void;
  /** In the order of their turns. Each is held open, so that it can be read after it is deleted. */
  readonly #tables = new Map<string, Table>();
  readonly #timer: NodeJS.Timeout;
  #turn: { table: Table; steps: Generator<void, void> } | undefined;
  readonly #deleted: { table: Table; steps: Generator<void, void> }[] = [];
  #draining: NodeJS.Immediate | undefined;

  constructor(dir: string, onFailure: (error: unknown) => void) {
    this.#dir = dir;
    this.#onFailure = onFailure;
    this.#adopt();
    this.#timer = setInterval(() => this.#attempt(() => this.#round()), ROUND_MS).unref();
  }

  /** Call once LevelDB is closed, so that what its last compaction read is checked too. */
  close(): void {
    clearInterval(this.#timer);
    for (const table of this.#tables.values()) this.#attempt(() => this.#inspect(table));
    clearImmediate(this.#draining);
    for (const { table } of this.#deleted.splice(0)) {
      this.#attempt(() => checkTable(table));
      release(table);
    }
    for (const table of this.#tables.values()) release(table);
    this.#tables.clear();
  }

  #round(): void {
    for (const table of this.#tables.values()) this.#inspect(table);
    this.#adopt();
    const [table] = this.#tables.values();
    if (!table) return;
    if (this.#turn?.table !== table) this.#turn = { table, steps: checkTableInSteps(table) };
    if (!this.#turn.steps.next().done) return;
    this.#turn = undefined;
    this.#tables.delete(table.name);
    this.#tables.set(table.name, table);
  }

  #adopt(): void {
    for (const name of unlessBusy(() => readdirSync(this.#dir)) ?? []) {
      if (!name.endsWith(".ldb") || this.#tables.has(name)) continue;
      const path = join(this.#dir, name);
      const fd = unlessBusy(() => openSync(path, "r"));
      if (fd === undefined) continue;
      const { size, mtimeMs } = fstatSync(fd);
      if (!hasFooter({ name, fd, size })) {
        closeSync(fd);
        continue;
      }
      const inspect = (): void => this.#attempt(() => this.#inspect(table));
      const watcher = unlessBusy(() => watch(path, { persistent: false }, inspect).on("error", inspect));
      const table: Table = { name, fd, size, modified: mtimeMs, watcher };
      this.#tables.set(name, table);
    }
  }

  #inspect(table: Table): void {
    const { mtimeMs } = fstatSync(table.fd);
    if (mtimeMs !== table.modified) {
      table.modified = mtimeMs;
      checkTable(table);
    }
    // By name, since a backup may hold another link to it.
    if (existsSync(join(this.#dir, table.name))) return;
    table.watcher?.close();
    this.#tables.delete(table.name);
    this.#deleted.push({ table, steps: checkTableInSteps(table) });
    this.#draining ??= setImmediate(() => this.#drain());
  }

  #drain(): void {
    const [first] = this.#deleted;
    this.#draining = first && setImmediate(() => this.#drain());
    this.#attempt(() => {
      if (!first?.steps.next().done) return;
      this.#deleted.shift();
      release(first.table);
    });
  }

  #attempt(action: () => void): void {
    try {
      action();
    } catch (error) {
      this.#onFailure(error);
    }
  }
}

function release({ watcher, fd }: Table): void {
  watcher?.close();
  closeSync(fd);
}

/** A file that has just been deleted, or a want of descriptors or watches, is no fault of the disk. */
function unlessBusy<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    if (["ENOENT", "EMFILE", "ENFILE", "ENOSPC"].includes((error as NodeJS.ErrnoException).code ?? ""))
      return undefined;
    throw error;
  }
}
