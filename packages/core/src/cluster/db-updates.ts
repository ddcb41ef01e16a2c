/** The events behind `_db_updates`. They are stored as documents: for each name, the latest event of each type. */

/** The hidden database that holds the events. No client can create or name it. */
export const DB_UPDATES_DATABASE = "_db_updates";
export const DB_EVENT_TYPES = ["created", "updated", "deleted"] as const;

export type DbEventType = (typeof DB_EVENT_TYPES)[number];

/** Which database of that name the event is about and, in an `updated` event, how many writes it had taken. */
export interface DbEvent {
  readonly uuid: string;
  readonly writes?: number;
}

/** What a coordinator has seen happen under a name. The database's present state may no longer show it. */
export interface DbActivity {
  /** The uuid of the last database to be written to. */
  readonly written?: string;
  /** The uuid of the last database to be deleted. */
  readonly dropped?: string;
}

export function dbEventId(type: DbEventType, name: string): string {
  return `${type}:${name}`;
}

export function parseDbEventId(id: string): { type: DbEventType; name: string } {
  const colon = id.indexOf(":");
  return { type: id.slice(0, colon) as DbEventType, name: id.slice(colon + 1) };
}

/** The events to write, in order, so that a name's events reflect its `present` state and what has been `seen`. */
export function missingDbEvents(
  recorded: Partial<Record<DbEventType, DbEvent>>,
  present: Required<DbEvent> | undefined,
  seen: DbActivity,
): [DbEventType, DbEvent][] {
  const due: [DbEventType, DbEvent][] = [];
  const { created, updated, deleted } = recorded;
  const unrecordedDrop = seen.dropped === deleted?.uuid ? undefined : seen.dropped;
  const gone = unrecordedDrop ?? (created?.uuid === deleted?.uuid ? undefined : created?.uuid);
  if (gone !== undefined && gone !== present?.uuid) {
    if (!present && created?.uuid !== gone) due.push(["created", { uuid: gone }]);
    if (!present && seen.written === gone) due.push(["updated", { uuid: gone }]);
    due.push(["deleted", { uuid: gone }]);
  }
  if (!present) return due;
  const { uuid, writes } = present;
  if (created?.uuid !== uuid) due.push(["created", { uuid }]);
  if (seen.written === uuid || writes !== (updated?.uuid === uuid ? updated.writes : 0)) due.push(["updated", present]);
  return due;
}
