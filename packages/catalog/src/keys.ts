export const CATALOG_VERSION = 1;

export const VERSION = "version";
export const SERVER = "server";
export const MEMBERS = "members";
/** By name. */
export const DATABASE = "database/";
/** By uuid: the nodes that have yet to drop a database. Kept for good, which tells a deleted record from a lost one. */
export const DROP = "drop/";
/** Only in a coordinator's directory, whose catalog is then a copy of etcd's. */
export const COPY_OF_ETCD = "!etcd";
