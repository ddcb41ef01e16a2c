/**
 * Verifies the tables of an open store in the background, since a value's checksum cannot show damage to its key.
 * Tables are checked in rotation, a megabyte each second. A table is also checked when something modifies it, and when
 * a compaction deletes it, because its damage would live on in the new tables under valid checksums.
 */
import { closeSync, existsSync, type FSWatcher, fstatSync, openSync, readdirSync, watch } from "node:fs";
import { join } from "node:path";
import { checkTable, checkTableInSteps, hasFooter, type TableFile } from "./table-file.js";

const ROUND_MS = 1000;

interface Table extends TableFile {
  modifiedAt: number;
  readonly watcher: FSWatcher | undefined;
  /** The table's next check, which may be partly done. */
  steps: Generator<void, void>;
}

export class Scrubber {
  /** The first table is the one being checked. Each is held open, so that it can be read after it is deleted. */
  readonly #tables = new Map<string, Table>();
  readonly #deleted: Table[] = [];
  readonly #timer: NodeJS.Timeout;
  #draining: NodeJS.Immediate | undefined;

  constructor(
    private readonly dir: string,
    private readonly onFailure: (error: unknown) => void,
  ) {
    this.#openNewTables();
    this.#timer = setInterval(() => this.#guard(() => this.#round()), ROUND_MS).unref();
  }

  /** Call once LevelDB is closed, so that what its last compaction read is checked too. */
  close(): void {
    clearInterval(this.#timer);
    for (const table of this.#tables.values()) this.#guard(() => this.#inspect(table));
    clearImmediate(this.#draining);
    for (const table of this.#deleted) this.#guard(() => checkTable(table));
    for (const table of [...this.#deleted.splice(0), ...this.#tables.values()]) release(table);
    this.#tables.clear();
  }

  #round(): void {
    for (const table of this.#tables.values()) this.#inspect(table);
    this.#openNewTables();
    const [table] = this.#tables.values();
    if (!table?.steps.next().done) return;
    table.steps = checkTableInSteps(table);
    this.#tables.delete(table.name);
    this.#tables.set(table.name, table);
  }

  #openNewTables(): void {
    for (const name of ignoreTransient(() => readdirSync(this.dir)) ?? []) {
      if (!name.endsWith(".ldb") || this.#tables.has(name)) continue;
      const path = join(this.dir, name);
      const fd = ignoreTransient(() => openSync(path, "r"));
      if (fd === undefined) continue;
      const { size, mtimeMs } = fstatSync(fd);
      const file = { name, fd, size };
      if (!hasFooter(file)) {
        closeSync(fd);
        continue;
      }
      const inspect = (): void => this.#guard(() => this.#inspect(table));
      const watcher = ignoreTransient(() => watch(path, { persistent: false }, inspect).on("error", inspect));
      const table: Table = { ...file, modifiedAt: mtimeMs, watcher, steps: checkTableInSteps(file) };
      this.#tables.set(name, table);
    }
  }

  #inspect(table: Table): void {
    const { mtimeMs } = fstatSync(table.fd);
    if (mtimeMs !== table.modifiedAt) {
      table.modifiedAt = mtimeMs;
      checkTable(table);
    }
    // Deletion is detected by name and not by link count, because a backup may hold another link to the file.
    if (existsSync(join(this.dir, table.name))) return;
    table.watcher?.close();
    this.#tables.delete(table.name);
    this.#deleted.push({ ...table, steps: checkTableInSteps(table) });
    this.#draining ??= setImmediate(() => this.#drain());
  }

  #drain(): void {
    const [first] = this.#deleted;
    this.#draining = first && setImmediate(() => this.#drain());
    this.#guard(() => {
      if (!first?.steps.next().done) return;
      this.#deleted.shift();
      release(first);
    });
  }

  #guard(action: () => void): void {
    try {
      action();
    } catch (error) {
      this.onFailure(error);
    }
  }
}

function release({ watcher, fd }: Table): void {
  watcher?.close();
  closeSync(fd);
}

/** Gives undefined if a file was just deleted, or descriptors or watches ran out. The disk is not to blame. */
function ignoreTransient<T>(action: () => T): T | undefined {
  try {
    return action();
  } catch (error) {
    if (["ENOENT", "EMFILE", "ENFILE", "ENOSPC"].includes((error as NodeJS.ErrnoException).code ?? ""))
      return undefined;
    throw error;
  }
}
