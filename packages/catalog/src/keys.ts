export const CATALOG_VERSION = 1;
/** The same format with a protocol floor. Release 0.1.0 knows of no floor, but refuses this version. */
export const CATALOG_VERSION_WITH_FLOOR = 2;

export const VERSION = "version";
export const SERVER = "server";
export const MEMBERS = "members";
/** The membership's floor. It has a key of its own, because release 0.1.0 drops it when it rewrites the members. */
export const FLOOR = "floor";
/** By name. */
export const DATABASE = "database/";
/** By uuid: the nodes that have yet to drop a database. Kept for good, which tells a deleted record from a lost one. */
export const DROP = "drop/";
/** Only in a coordinator's directory, whose catalog is then a copy of etcd's. */
export const COPY_OF_ETCD = "!etcd";
