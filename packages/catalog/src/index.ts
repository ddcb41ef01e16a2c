/** The catalog, which is the state that a cluster's coordinators agree on, and the two stores that can hold it. */
import type { EtcdOptions } from "./etcd/etcd-store.js";
import type { CatalogStore } from "./store.js";

export * from "./catalog.js";
export * from "./embedded.js";
export { CATALOG_VERSION } from "./keys.js";
export { type CatalogStore, LocalStore, type Sharing, type Swap } from "./store.js";
export type { EtcdOptions };

/** Opens the store that several coordinators share. If etcd is down, it opens with what `options.local` holds. */
export async function openEtcdStore(options: EtcdOptions): Promise<CatalogStore> {
  return (await import("./etcd/etcd-store.js")).EtcdStore.open(options);
}
