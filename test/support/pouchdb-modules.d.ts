// PouchDB's packages come without types. This is as much of them as `pouchdb.js` uses.
declare module "pouchdb-core" {
  interface PouchDB {
    new (name: string, options?: { adapter: string }): object;
    plugin(plugin: object): PouchDB;
  }
  const PouchDB: PouchDB;
  export default PouchDB;
}

declare module "pouchdb-*" {
  const plugin: object;
  export default plugin;
}
