// All the conformance cases, by group and title. ../README.md explains how a case is written.
import access from "./access.js";
import attachments from "./attachments.js";
import databases from "./databases.js";
import documents from "./documents.js";
import feed from "./feed.js";
import filters from "./filters.js";
import live from "./live.js";
import oddities from "./oddities.js";
import parameters from "./parameters.js";
import replication from "./replication.js";
import scripts from "./scripts.js";
import selectors from "./selectors.js";
import server from "./server.js";

export const GROUPS = {
  access,
  attachments,
  databases,
  documents,
  feed,
  filters,
  live,
  parameters,
  oddities,
  replication,
  scripts,
  selectors,
  server,
};
