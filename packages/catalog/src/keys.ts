/** The catalog's keys and format versions. docs/internals/formats.md describes the values. */

export const CATALOG_VERSION = 1;
/** The same format with a protocol floor. Release 0.1.0 would ignore the floor, but refuses this version. */
export const CATALOG_VERSION_WITH_FLOOR = 2;

export const VERSION = "version";
export const SERVER = "server";
export const MEMBERS = "members";
/** The protocol floor. It is kept apart from the members, because release 0.1.0 would lose it when rewriting them. */
export const FLOOR = "floor";
/** The prefix of a database's record, followed by its name. */
export const DATABASE = "database/";
/** The prefix of a drop record, followed by a deleted database's uuid. It lists the nodes that have yet to drop it. */
export const DROP = "drop/";
/** Present in a coordinator's own directory once that holds only a copy of the catalog in etcd. */
export const COPY_OF_ETCD = "!etcd";
