export const CATALOG_VERSION = 1;

export const VERSION = "version";
export const SERVER = "server";
export const MEMBERS = "members";
/** By name. */
export const DATABASE = "database/";
/** By uuid: the nodes that have yet to confirm dropping a database. */
export const DROP = "drop/";
/** By uuid, and kept for good, so that a record that was deleted can be told from one that was lost. */
export const DELETED = "deleted/";
/** Only in a coordinator's directory, whose catalog is then a copy of etcd's. */
export const COPY_OF_ETCD = "!etcd";
