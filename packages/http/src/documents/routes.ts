/** The routes of documents. */
import type { Route } from "../server/route.js";
import { deleteAttachment, getAttachment, putAttachment } from "./attachments.js";
import { getDocument } from "./reads.js";
import { bulkDocuments, copyDocument, deleteDocument, putDocument } from "./writes.js";

export const DOCUMENT_ROUTE: Route = {
  path: ["/:db/:id", "/:db/_design/:design", "/:db/_local/:local"],
  audience: "document",
  methods: { GET: getDocument, PUT: putDocument, DELETE: deleteDocument, COPY: copyDocument },
};

export const DOCUMENT_ROUTES: readonly Route[] = [
  { path: "/:db/_bulk_docs", audience: "document", methods: { POST: bulkDocuments } },
  DOCUMENT_ROUTE,
  {
    path: ["/:db/_design/:design/*name", "/:db/_local/:local/*name", "/:db/:id/*name"],
    audience: "document",
    methods: { GET: getAttachment, PUT: putAttachment, DELETE: deleteAttachment },
  },
];
