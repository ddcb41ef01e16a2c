// PouchDB with in-memory storage and replication over HTTP, which needs no native addon.
import httpAdapter from "pouchdb-adapter-http";
import memoryAdapter from "pouchdb-adapter-memory";
import PouchCore from "pouchdb-core";
import replication from "pouchdb-replication";

export const PouchDB = PouchCore.plugin(httpAdapter).plugin(memoryAdapter).plugin(replication);
