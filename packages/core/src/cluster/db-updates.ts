/** The notes behind `_db_updates`: for each name, one document for each thing that can happen to a database. */

/** No client can create or name it. */
export const NOTES_DATABASE = "_db_updates";
export const NOTE_TYPES = ["created", "updated", "deleted"] as const;

export type NoteType = (typeof NOTE_TYPES)[number];

/** Which database of that name a note is about and, in an `updated` note, how many writes it had taken. */
export interface Note {
  readonly uuid: string;
  readonly writes?: number;
}

/** What a coordinator has seen happen under a name, which the present state may no longer show. */
export interface Sighting {
  /** The uuid of the last database to be written to. */
  readonly written?: string;
  /** The uuid of the last database to be deleted. */
  readonly dropped?: string;
}

export function noteId(type: NoteType, name: string): string {
  return `${type}:${name}`;
}

export function parseNoteId(id: string): { type: NoteType; name: string } {
  const colon = id.indexOf(":");
  return { type: id.slice(0, colon) as NoteType, name: id.slice(colon + 1) };
}

/** The notes to write, in order, so that those of a name tell its `present` state and what has been `seen`. */
export function notesDue(
  noted: Partial<Record<NoteType, Note>>,
  present: Required<Note> | undefined,
  seen: Sighting,
): [NoteType, Note][] {
  const due: [NoteType, Note][] = [];
  const { created, updated, deleted } = noted;
  const unnoted = seen.dropped === deleted?.uuid ? undefined : seen.dropped;
  const gone = unnoted ?? (created?.uuid === deleted?.uuid ? undefined : created?.uuid);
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
