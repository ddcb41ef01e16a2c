/** Keeps the mirrors' reports in a hidden database, so that every coordinator has them, also after a restart. */
import {
  ApiError,
  type DatabaseRecord,
  HIDDEN_DATABASES_PROTOCOL,
  LIMITS,
  MIRRORS_DATABASE,
  type MirrorReport,
  type MirrorStatus,
  mirrorStatus,
  type StoredMirrorReport,
} from "@shardfeed/core";
import type { Cluster } from "../cluster/cluster.js";
import type { Databases } from "../cluster/databases.js";
import type { DocumentService, MirrorService } from "../service.js";

export class Mirrors implements MirrorService {
  constructor(
    private readonly cluster: Pick<Cluster, "date" | "requireProtocol">,
    private readonly databases: Pick<Databases, "ensureHidden" | "find">,
    private readonly documents: Pick<DocumentService, "list" | "read" | "write">,
  ) {}

  async report(id: string, report: MirrorReport): Promise<void> {
    await this.cluster.requireProtocol(HIDDEN_DATABASES_PROTOCOL, "A mirror's report");
    const db = await this.databases.ensureHidden(MIRRORS_DATABASE, 1);
    const rev = await this.#revOf(db, id);
    if (!rev) await this.#makeRoom(db);
    const stored: StoredMirrorReport = { ...report, reported_at: Math.floor(this.cluster.date()) };
    await this.#write(db, id, rev, stored);
  }

  async forget(id: string): Promise<void> {
    const db = await this.databases.find(MIRRORS_DATABASE);
    const rev = db && (await this.#revOf(db, id));
    if (!db || !rev) throw new ApiError("not_found", "No mirror has reported under this id.");
    await this.#write(db, id, rev, undefined);
  }

  async list(): Promise<MirrorStatus[]> {
    const db = await this.databases.find(MIRRORS_DATABASE);
    return db ? (await this.#readAll(db)).flatMap(({ status }) => status ?? []) : [];
  }

  async #readAll(db: DatabaseRecord): Promise<{ id: string; rev: string; status: MirrorStatus | undefined }[]> {
    const all = { skip: 0, limit: LIMITS.mirrorsMax, inclusiveEnd: true, descending: false, uncounted: true };
    const { pages } = await this.documents.list(db, { ...all, includeDocs: true, conflicts: false, local: false });
    const found = [];
    for await (const page of pages) {
      for (const { id, rev, doc = "" } of page) {
        const { _id, _rev, ...report } = JSON.parse(doc) as StoredMirrorReport & { _id: string; _rev: string };
        found.push({ id, rev, status: mirrorStatus(id, report, this.cluster.date()) });
      }
    }
    return found;
  }

  async #makeRoom(db: DatabaseRecord): Promise<void> {
    const all = await this.#readAll(db);
    for (const { id, rev, status } of all) if (!status) await this.#write(db, id, rev, undefined);
    if (all.filter(({ status }) => status).length < LIMITS.mirrorsMax) return;
    throw new ApiError("forbidden", `At most ${LIMITS.mirrorsMax} mirrors may report. Use one with --all.`);
  }

  async #revOf(db: DatabaseRecord, id: string): Promise<string> {
    const [[winner] = []] = await this.documents.read(db, [id]);
    return winner && !winner.deleted ? winner.rev : "";
  }

  /** A conflict means that another report came at the same moment, which serves as well. */
  async #write(db: DatabaseRecord, id: string, rev: string, report: StoredMirrorReport | undefined): Promise<void> {
    const edit = { id, rev, ancestors: [], deleted: !report, body: JSON.stringify(report ?? {}), attachments: [] };
    await this.documents.write(db, [edit], { newEdits: true });
  }
}
