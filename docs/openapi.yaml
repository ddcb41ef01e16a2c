openapi: "3.1.0"
info:
  title: Shardfeed
  version: "0.2.0"
  description: "docs/reference/http.md explains the routes and options. Every GET also answers HEAD. OpenAPI 3.1 has no COPY, so that method is under `x-copy`. The routes of CouchDB that are not offered answer 501, and are left out."
servers: [{ url: "http://127.0.0.1:5984" }]
security: [{ basic: [] }, { cookie: [] }, { bearer: [] }, {}]
paths:
  /:
    get:
      summary: Name the server
      security: []
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [couchdb, version, uuid, features, vendor]
                properties:
                  couchdb: { type: string }
                  version: { type: string }
                  uuid: { type: string }
                  features: { type: array, items: { type: string } }
                  vendor:
                    type: object
                    required: [name, version]
                    properties: { name: { type: string }, version: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  /_live:
    get:
      summary: Check that the process answers
      security: []
      responses: { "200": { $ref: "#/components/responses/Status" }, default: { $ref: "#/components/responses/Error" } }
  /_ready:
    get:
      summary: Check that the cluster can serve
      security: []
      responses: { "200": { $ref: "#/components/responses/Status" }, default: { $ref: "#/components/responses/Error" } }
  /_up:
    get:
      summary: Check that the cluster can serve
      security: []
      responses: { "200": { $ref: "#/components/responses/Status" }, default: { $ref: "#/components/responses/Error" } }
  /_metrics:
    get:
      summary: Read metrics
      security: []
      responses:
        "200": { description: Prometheus's text format., content: { text/plain: {} } }
        default: { $ref: "#/components/responses/Error" }
  /_ui:
    get:
      summary: Show the cluster in a browser
      responses:
        "200": { description: The page., content: { text/html: {} } }
        "401": { description: The page with its sign-in form., content: { text/html: {} } }
        default: { $ref: "#/components/responses/Error" }
  "/_ui/{name}":
    parameters: [{ $ref: "#/components/parameters/name" }]
    get:
      summary: Read a file of the page
      security: []
      responses:
        "200": { description: The file., content: { "*/*": {} } }
        default: { $ref: "#/components/responses/Error" }
  /_stats:
    get:
      summary: Count open feeds and memory
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [feeds, memory]
                properties:
                  feeds: { type: object, additionalProperties: { type: integer } }
                  memory: { type: object, additionalProperties: { type: integer } }
        default: { $ref: "#/components/responses/Error" }
  /_uuids:
    get:
      summary: Make random ids
      security: []
      parameters: [{ $ref: "#/components/parameters/count" }]
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [uuids]
                properties: { uuids: { type: array, items: { type: string } } }
        default: { $ref: "#/components/responses/Error" }
  /_all_dbs:
    get:
      summary: List databases
      parameters:
        - { $ref: "#/components/parameters/key" }
        - { $ref: "#/components/parameters/startkey" }
        - { $ref: "#/components/parameters/endkey" }
        - { $ref: "#/components/parameters/inclusive_end" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/skip" }
        - { $ref: "#/components/parameters/limit" }
      responses:
        "200":
          description: The answer.
          content: { application/json: { schema: { type: array, items: { type: string } } } }
        default: { $ref: "#/components/responses/Error" }
  /_active_tasks:
    get:
      summary: List running tasks
      responses:
        "200":
          description: The answer.
          content: { application/json: { schema: { type: array, items: { type: object } } } }
        default: { $ref: "#/components/responses/Error" }
  /_mirrors:
    get:
      summary: List the mirrors that write to this cluster, with their lag
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [mirrors]
                properties:
                  mirrors:
                    type: array
                    items:
                      allOf: [{ $ref: "#/components/schemas/MirrorReport" }]
                      type: object
                      required: [id, running, reported_at]
                      properties: { id: { type: string }, running: { type: boolean }, reported_at: { type: integer } }
        default: { $ref: "#/components/responses/Error" }
  "/_mirrors/{id}":
    parameters: [{ name: id, in: path, required: true, schema: { type: string } }]
    put:
      summary: Report a mirror's lag, as `shardfeed mirror` does
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/MirrorReport" } } }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
    delete:
      summary: Forget a mirror that has been stopped for good
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  /_dbs_info:
    get:
      summary: Describe the databases that _all_dbs lists
      parameters:
        - { $ref: "#/components/parameters/key" }
        - { $ref: "#/components/parameters/startkey" }
        - { $ref: "#/components/parameters/endkey" }
        - { $ref: "#/components/parameters/inclusive_end" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/skip" }
        - { $ref: "#/components/parameters/limit" }
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [key, info]
                  properties: { key: { type: string }, info: { $ref: "#/components/schemas/Database" } }
        default: { $ref: "#/components/responses/Error" }
    post:
      summary: Describe several databases
      requestBody:
        required: true
        content:
          application/json:
            schema: { type: object, required: [keys], properties: { keys: { type: array, items: { type: string } } } }
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: array
                items:
                  type: object
                  required: [key]
                  properties:
                    key: { type: string }
                    info: { $ref: "#/components/schemas/Database" }
                    error: { type: string }
        default: { $ref: "#/components/responses/Error" }
  /_db_updates:
    get:
      summary: Follow the databases
      parameters:
        - { $ref: "#/components/parameters/feed" }
        - { $ref: "#/components/parameters/since" }
        - { $ref: "#/components/parameters/limit" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/timeout" }
        - { $ref: "#/components/parameters/heartbeat" }
        - { $ref: "#/components/parameters/heartbeat_seq" }
        - { $ref: "#/components/parameters/snapshots" }
      responses:
        "200":
          description: "A page, or a live feed."
          content: { application/json: { schema: { $ref: "#/components/schemas/Updates" } }, text/event-stream: {} }
        default: { $ref: "#/components/responses/Error" }
  /_membership:
    get:
      summary: "List members, and the live ones"
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [all_nodes, cluster_nodes]
                properties:
                  all_nodes: { type: array, items: { type: string } }
                  cluster_nodes: { type: array, items: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  /_session:
    get:
      summary: Say who is signed in
      security: []
      parameters:
        - { name: basic, in: query, description: Answer 401 to an anonymous client., schema: { type: boolean } }
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [ok, userCtx, info]
                properties:
                  ok: { const: true }
                  userCtx:
                    type: object
                    required: [name, roles]
                    properties: { name: { type: [string, "null"] }, roles: { type: array, items: { type: string } } }
                  info: { type: object }
        default: { $ref: "#/components/responses/Error" }
    post:
      summary: Sign in for a cookie
      security: []
      parameters:
        - { name: next, in: query, description: A path to redirect to on success., schema: { type: string } }
        - { name: fail, in: query, description: A path to redirect to on a wrong password., schema: { type: string } }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [name, password]
              properties: { name: { type: string }, password: { type: string } }
          application/x-www-form-urlencoded:
            schema:
              type: object
              required: [name, password]
              properties: { name: { type: string }, password: { type: string } }
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [ok, name, roles]
                properties:
                  ok: { const: true }
                  name: { type: [string, "null"] }
                  roles: { type: array, items: { type: string } }
        default: { $ref: "#/components/responses/Error" }
    delete:
      summary: Sign out
      security: []
      parameters: [{ name: next, in: query, description: A path to redirect to., schema: { type: string } }]
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  /_cluster:
    get:
      summary: Describe the nodes, and the moves and reshards under way
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [nodes, busy, rebalancing, move, waiting_for, moves, reshards]
                properties:
                  nodes: { type: array, items: { $ref: "#/components/schemas/Node" } }
                  clock_skew_ms: { type: integer }
                  busy: { type: boolean }
                  rebalancing: { type: boolean }
                  move: { $ref: "#/components/schemas/Move" }
                  waiting_for: { type: [string, "null"] }
                  moves: { type: array, items: { $ref: "#/components/schemas/Move" } }
                  reshards: { type: array, items: { $ref: "#/components/schemas/Reshard" } }
        default: { $ref: "#/components/responses/Error" }
  /_cluster/rebalance:
    post:
      summary: Even out the copies
      requestBody: { required: true, content: { application/json: { schema: { type: object } } } }
      responses: { "202": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
    delete:
      summary: Stop rebalancing
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/_cluster/nodes/{node}":
    parameters: [{ $ref: "#/components/parameters/node" }]
    get:
      summary: Describe a node
      responses:
        "200":
          description: The answer.
          content: { application/json: { schema: { $ref: "#/components/schemas/Node" } } }
        default: { $ref: "#/components/responses/Error" }
    put:
      summary: Add a node
      requestBody:
        required: true
        content:
          application/json: { schema: { type: object, required: [address], properties: { address: { type: string } } } }
      responses: { "201": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
    delete:
      summary: Remove a node
      responses: { "202": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/_cluster/nodes/{node}/drain":
    parameters: [{ $ref: "#/components/parameters/node" }]
    post:
      summary: Move the copies off a node
      requestBody: { required: true, content: { application/json: { schema: { type: object } } } }
      responses: { "202": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/_cluster/nodes/{node}/replace":
    parameters: [{ $ref: "#/components/parameters/node" }]
    post:
      summary: Replace a lost node
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties: { name: { type: string }, address: { type: string }, accept_loss: { type: boolean } }
      responses: { "202": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: Describe a database
      responses:
        "200":
          description: The answer.
          content: { application/json: { schema: { $ref: "#/components/schemas/Database" } } }
        default: { $ref: "#/components/responses/Error" }
    put:
      summary: Create a database
      parameters: [{ $ref: "#/components/parameters/q" }, { $ref: "#/components/parameters/n" }]
      responses: { "201": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
    delete:
      summary: Delete a database
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
    post:
      summary: Write a document
      parameters:
        - { $ref: "#/components/parameters/w" }
        - { $ref: "#/components/parameters/batch" }
        - { $ref: "#/components/parameters/new_edits" }
        - { $ref: "#/components/parameters/validate" }
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Document" } } }
      responses:
        "201": { $ref: "#/components/responses/Written" }
        "202": { $ref: "#/components/responses/Written" }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_changes":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: Read the feed
      parameters:
        - { $ref: "#/components/parameters/feed" }
        - { $ref: "#/components/parameters/since" }
        - { $ref: "#/components/parameters/limit" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/timeout" }
        - { $ref: "#/components/parameters/heartbeat" }
        - { $ref: "#/components/parameters/heartbeat_seq" }
        - { $ref: "#/components/parameters/snapshots" }
        - { $ref: "#/components/parameters/include_docs" }
        - { $ref: "#/components/parameters/attachments" }
        - { $ref: "#/components/parameters/conflicts" }
        - { $ref: "#/components/parameters/style" }
        - { $ref: "#/components/parameters/seq_interval" }
        - { $ref: "#/components/parameters/durable" }
        - { $ref: "#/components/parameters/active_only" }
        - { $ref: "#/components/parameters/accept_gap" }
        - { $ref: "#/components/parameters/filter" }
        - { $ref: "#/components/parameters/doc_ids" }
        - { $ref: "#/components/parameters/channels" }
        - { $ref: "#/components/parameters/backfill" }
        - { $ref: "#/components/parameters/revocations" }
        - { $ref: "#/components/parameters/ranges" }
      responses:
        "200": { $ref: "#/components/responses/Changes" }
        default: { $ref: "#/components/responses/Error" }
    post:
      summary: "Read the feed, with a filter in the body"
      parameters:
        - { $ref: "#/components/parameters/feed" }
        - { $ref: "#/components/parameters/since" }
        - { $ref: "#/components/parameters/limit" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/timeout" }
        - { $ref: "#/components/parameters/heartbeat" }
        - { $ref: "#/components/parameters/heartbeat_seq" }
        - { $ref: "#/components/parameters/snapshots" }
        - { $ref: "#/components/parameters/include_docs" }
        - { $ref: "#/components/parameters/attachments" }
        - { $ref: "#/components/parameters/conflicts" }
        - { $ref: "#/components/parameters/style" }
        - { $ref: "#/components/parameters/seq_interval" }
        - { $ref: "#/components/parameters/durable" }
        - { $ref: "#/components/parameters/active_only" }
        - { $ref: "#/components/parameters/accept_gap" }
        - { $ref: "#/components/parameters/filter" }
        - { $ref: "#/components/parameters/doc_ids" }
        - { $ref: "#/components/parameters/channels" }
        - { $ref: "#/components/parameters/backfill" }
        - { $ref: "#/components/parameters/revocations" }
        - { $ref: "#/components/parameters/ranges" }
      requestBody:
        content:
          application/json:
            schema:
              type: object
              properties:
                doc_ids: { type: array, items: { type: string } }
                selector: { type: object }
                fields: { type: array, items: { type: string } }
                channels: { type: array, items: { type: string } }
      responses:
        "200": { $ref: "#/components/responses/Changes" }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_all_docs":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: List all documents
      parameters:
        - { $ref: "#/components/parameters/key" }
        - { $ref: "#/components/parameters/startkey" }
        - { $ref: "#/components/parameters/endkey" }
        - { $ref: "#/components/parameters/startkey_docid" }
        - { $ref: "#/components/parameters/endkey_docid" }
        - { $ref: "#/components/parameters/inclusive_end" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/skip" }
        - { $ref: "#/components/parameters/limit" }
        - { $ref: "#/components/parameters/keys" }
        - { $ref: "#/components/parameters/include_docs" }
        - { $ref: "#/components/parameters/conflicts" }
        - { $ref: "#/components/parameters/attachments" }
        - { $ref: "#/components/parameters/update_seq" }
      responses:
        "200": { $ref: "#/components/responses/Listing" }
        default: { $ref: "#/components/responses/Error" }
    post:
      summary: "List all documents, with options in the body"
      parameters:
        - { $ref: "#/components/parameters/key" }
        - { $ref: "#/components/parameters/startkey" }
        - { $ref: "#/components/parameters/endkey" }
        - { $ref: "#/components/parameters/startkey_docid" }
        - { $ref: "#/components/parameters/endkey_docid" }
        - { $ref: "#/components/parameters/inclusive_end" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/skip" }
        - { $ref: "#/components/parameters/limit" }
        - { $ref: "#/components/parameters/keys" }
        - { $ref: "#/components/parameters/include_docs" }
        - { $ref: "#/components/parameters/conflicts" }
        - { $ref: "#/components/parameters/attachments" }
        - { $ref: "#/components/parameters/update_seq" }
      requestBody:
        content: { application/json: { schema: { type: object, properties: { keys: { type: array } } } } }
      responses:
        "200": { $ref: "#/components/responses/Listing" }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_design_docs":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: List design documents
      parameters:
        - { $ref: "#/components/parameters/key" }
        - { $ref: "#/components/parameters/startkey" }
        - { $ref: "#/components/parameters/endkey" }
        - { $ref: "#/components/parameters/startkey_docid" }
        - { $ref: "#/components/parameters/endkey_docid" }
        - { $ref: "#/components/parameters/inclusive_end" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/skip" }
        - { $ref: "#/components/parameters/limit" }
        - { $ref: "#/components/parameters/keys" }
        - { $ref: "#/components/parameters/include_docs" }
        - { $ref: "#/components/parameters/conflicts" }
        - { $ref: "#/components/parameters/attachments" }
        - { $ref: "#/components/parameters/update_seq" }
      responses:
        "200": { $ref: "#/components/responses/Listing" }
        default: { $ref: "#/components/responses/Error" }
    post:
      summary: "List design documents, with options in the body"
      parameters:
        - { $ref: "#/components/parameters/key" }
        - { $ref: "#/components/parameters/startkey" }
        - { $ref: "#/components/parameters/endkey" }
        - { $ref: "#/components/parameters/startkey_docid" }
        - { $ref: "#/components/parameters/endkey_docid" }
        - { $ref: "#/components/parameters/inclusive_end" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/skip" }
        - { $ref: "#/components/parameters/limit" }
        - { $ref: "#/components/parameters/keys" }
        - { $ref: "#/components/parameters/include_docs" }
        - { $ref: "#/components/parameters/conflicts" }
        - { $ref: "#/components/parameters/attachments" }
        - { $ref: "#/components/parameters/update_seq" }
      requestBody:
        content: { application/json: { schema: { type: object, properties: { keys: { type: array } } } } }
      responses:
        "200": { $ref: "#/components/responses/Listing" }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_local_docs":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: List local documents
      parameters:
        - { $ref: "#/components/parameters/key" }
        - { $ref: "#/components/parameters/startkey" }
        - { $ref: "#/components/parameters/endkey" }
        - { $ref: "#/components/parameters/startkey_docid" }
        - { $ref: "#/components/parameters/endkey_docid" }
        - { $ref: "#/components/parameters/inclusive_end" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/skip" }
        - { $ref: "#/components/parameters/limit" }
        - { $ref: "#/components/parameters/keys" }
        - { $ref: "#/components/parameters/include_docs" }
        - { $ref: "#/components/parameters/conflicts" }
        - { $ref: "#/components/parameters/attachments" }
        - { $ref: "#/components/parameters/update_seq" }
      responses:
        "200": { $ref: "#/components/responses/Listing" }
        default: { $ref: "#/components/responses/Error" }
    post:
      summary: "List local documents, with options in the body"
      parameters:
        - { $ref: "#/components/parameters/key" }
        - { $ref: "#/components/parameters/startkey" }
        - { $ref: "#/components/parameters/endkey" }
        - { $ref: "#/components/parameters/startkey_docid" }
        - { $ref: "#/components/parameters/endkey_docid" }
        - { $ref: "#/components/parameters/inclusive_end" }
        - { $ref: "#/components/parameters/descending" }
        - { $ref: "#/components/parameters/skip" }
        - { $ref: "#/components/parameters/limit" }
        - { $ref: "#/components/parameters/keys" }
        - { $ref: "#/components/parameters/include_docs" }
        - { $ref: "#/components/parameters/conflicts" }
        - { $ref: "#/components/parameters/attachments" }
        - { $ref: "#/components/parameters/update_seq" }
      requestBody:
        content: { application/json: { schema: { type: object, properties: { keys: { type: array } } } } }
      responses:
        "200": { $ref: "#/components/responses/Listing" }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_bulk_docs":
    parameters: [{ $ref: "#/components/parameters/db" }]
    post:
      summary: Write many documents
      parameters:
        - { $ref: "#/components/parameters/w" }
        - { $ref: "#/components/parameters/new_edits" }
        - { $ref: "#/components/parameters/validate" }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [docs]
              properties:
                docs: { type: array, items: { $ref: "#/components/schemas/Document" } }
                new_edits: { type: boolean }
      responses:
        "201": { $ref: "#/components/responses/Bulk" }
        "202": { $ref: "#/components/responses/Bulk" }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_bulk_get":
    parameters: [{ $ref: "#/components/parameters/db" }]
    post:
      summary: Read many revisions
      parameters:
        - { $ref: "#/components/parameters/revs" }
        - { $ref: "#/components/parameters/latest" }
        - { $ref: "#/components/parameters/attachments" }
        - { $ref: "#/components/parameters/atts_since" }
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [docs]
              properties:
                docs:
                  type: array
                  items:
                    type: object
                    required: [id]
                    properties:
                      id: { type: string }
                      rev: { type: string }
                      atts_since: { type: array, items: { type: string } }
      responses:
        "200":
          description: A result for each entry.
          content:
            application/json:
              schema:
                type: object
                required: [results]
                properties:
                  results:
                    type: array
                    items:
                      type: object
                      required: [id, docs]
                      properties:
                        id: { type: [string, "null"] }
                        docs: { type: array, items: { $ref: "#/components/schemas/Revision" } }
            multipart/mixed: {}
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_revs_diff":
    parameters: [{ $ref: "#/components/parameters/db" }]
    post:
      summary: Find missing revisions
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Revisions" } } }
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                additionalProperties:
                  type: object
                  required: [missing]
                  properties:
                    missing: { type: array, items: { type: string } }
                    possible_ancestors: { type: array, items: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_missing_revs":
    parameters: [{ $ref: "#/components/parameters/db" }]
    post:
      summary: Find missing revisions
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Revisions" } } }
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [missing_revs]
                properties: { missing_revs: { $ref: "#/components/schemas/Revisions" } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_ensure_full_commit":
    parameters: [{ $ref: "#/components/parameters/db" }]
    post:
      summary: Confirm that writes are synced
      responses: { "201": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_compact":
    parameters: [{ $ref: "#/components/parameters/db" }]
    post:
      summary: Free the space of replaced revisions
      requestBody: { required: true, content: { application/json: { schema: { type: object } } } }
      responses: { "202": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_trim":
    parameters: [{ $ref: "#/components/parameters/db" }]
    post:
      summary: "Drop tombstones up to a token, a time or now"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [through]
              properties:
                through: { type: string }
                force: { type: boolean, description: "Without it, a trim that would overtake a consumer gets 409." }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_verify":
    parameters: [{ $ref: "#/components/parameters/db" }]
    post:
      summary: "Compare the copies of each range, and check each copy's indexes"
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              properties:
                repair: { type: boolean, description: "Rebuild a damaged copy, if all the others are right." }
                range: { type: integer, description: "Only this range, counted from 0." }
      responses:
        "200":
          description: A report for each log of each range. A newline comes every 10 s until it is ready.
          content:
            application/json:
              schema:
                type: object
                required: [ok, logs]
                properties:
                  ok: { type: boolean }
                  logs:
                    type: array
                    items:
                      type: object
                      required: [range, local, entries, copies]
                      properties:
                        range: { type: string }
                        local: { type: boolean }
                        entries: { type: integer }
                        copies:
                          type: array
                          items:
                            type: object
                            required: [node, status, findings, unlisted]
                            properties:
                              node: { type: string }
                              status: { type: string, enum: [ok, damaged, disputed, unchecked] }
                              reason: { type: string }
                              repaired: { type: boolean }
                              unlisted: { type: integer }
                              findings:
                                type: array
                                items:
                                  type: object
                                  required: [kind, detail]
                                  properties: { kind: { type: string }, detail: { type: string } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_reshard":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: Show the database's q and n, and how far a reshard has got
      responses:
        "200":
          description: The answer.
          content: { application/json: { schema: { $ref: "#/components/schemas/Reshard" } } }
        default: { $ref: "#/components/responses/Error" }
    post:
      summary: Split the ranges, change the number of copies, or both
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              minProperties: 1
              additionalProperties: false
              properties:
                q: { type: integer, minimum: 1, maximum: 256, description: A multiple of the present q. }
                n: { type: integer, minimum: 1, description: At most the number of active nodes. }
      responses: { "202": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
    delete:
      summary: Call a reshard off, before its flip
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_backup":
    parameters:
      - { $ref: "#/components/parameters/db" }
    get:
      summary: Read the head of a backup, which is all of a database but its logs
      responses:
        "200":
          description: The answer.
          content: { application/json: { schema: { $ref: "#/components/schemas/BackupHead" } } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_backup/{range}":
    parameters:
      - { $ref: "#/components/parameters/db" }
      - { name: range, in: path, required: true, schema: { type: integer } }
    post:
      summary: Read the next batch of a backup
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [uuid]
              properties:
                uuid: { type: string }
                q: { type: integer, description: "The head's, and by default the database's first. 409 after a split." }
                local: { type: boolean }
                cursor: { type: object }
      responses:
        "200":
          description: A line of JSON with cursor, done, pending and entries, and then the batch, if there is one.
          content: { application/octet-stream: {} }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_backup/{range}/{blob}":
    parameters:
      - { $ref: "#/components/parameters/db" }
      - { name: range, in: path, required: true, schema: { type: integer } }
      - { name: blob, in: path, required: true, description: A SHA-256 in hex., schema: { type: string } }
    get:
      summary: Read an attachment that a batch names as large
      parameters:
        - { name: uuid, in: query, required: true, schema: { type: string } }
        - { name: q, in: query, description: As for a batch., schema: { type: integer } }
        - { name: length, in: query, required: true, schema: { type: integer } }
      responses:
        "200": { description: Its bytes., content: { application/octet-stream: {} } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_restore":
    parameters:
      - { $ref: "#/components/parameters/db" }
    put:
      summary: Begin a restore
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/BackupHead" } } }
      responses:
        "201":
          description: The database exists, but is not served yet.
          content:
            application/json: { schema: { type: object, required: [uuid], properties: { uuid: { type: string } } } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_restore/{uuid}":
    parameters:
      - { $ref: "#/components/parameters/db" }
      - { name: uuid, in: path, required: true, schema: { type: string } }
    post:
      summary: Finish a restore, and serve the database
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [cursors, progress]
              properties: { cursors: { type: array }, progress: { type: array } }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
    delete:
      summary: Call a restore off
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_restore/{uuid}/{range}":
    parameters:
      - { $ref: "#/components/parameters/db" }
      - { name: uuid, in: path, required: true, schema: { type: string } }
      - { name: range, in: path, required: true, schema: { type: integer } }
    post:
      summary: Store the next batch of a backup
      parameters: [{ name: local, in: query, schema: { type: boolean } }]
      requestBody: { required: true, content: { application/octet-stream: {} } }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_restore/{uuid}/{range}/{blob}":
    parameters:
      - { $ref: "#/components/parameters/db" }
      - { name: uuid, in: path, required: true, schema: { type: string } }
      - { name: range, in: path, required: true, schema: { type: integer } }
      - { name: blob, in: path, required: true, description: A SHA-256 in hex., schema: { type: string } }
    put:
      summary: Store the next 512 KiB of a large attachment
      parameters: [{ name: index, in: query, schema: { type: integer } }]
      requestBody: { required: true, content: { application/octet-stream: {} } }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_consumers":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: List the consumers, with their lag
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [consumers]
                properties:
                  consumers: { type: array, items: { $ref: "#/components/schemas/Consumer" } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_consumers/{name}":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/name" }]
    get:
      summary: Describe a consumer
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                $ref: "#/components/schemas/Consumer"
        default: { $ref: "#/components/responses/Error" }
    put:
      summary: Create a consumer, or change its settings and keep its position
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                since: { type: [string, integer], description: "0, now, a token or a time." }
                include_docs: { type: boolean, default: false }
                channels: { type: array, items: { type: string } }
                selector: { type: object }
                lease: { $ref: "#/components/schemas/Duration" }
                max_attempts: { type: integer, minimum: 1, default: 5 }
                hold: { $ref: "#/components/schemas/Duration" }
      responses: { "201": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
    delete:
      summary: Delete a consumer
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_consumers/{name}/_take":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/name" }]
    post:
      summary: Lease the next batch, after acking the last if `ack` is given
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                limit: { type: integer, minimum: 1, maximum: 10000, default: 100 }
                wait: { $ref: "#/components/schemas/Duration" }
                ack: { type: [string, object], description: "A batch, or the body of an `_ack`." }
                failed: { type: array, items: { $ref: "#/components/schemas/ParkedRow" } }
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [batch, results]
                properties:
                  batch: { type: [string, "null"], description: Null if no free range has rows. }
                  fence: { type: integer, description: Needs 64 bits. }
                  attempt: { type: integer }
                  range: { type: string }
                  lease: { type: number, description: In seconds. }
                  results: { type: array, items: { $ref: "#/components/schemas/Change" } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_consumers/{name}/_ack":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/name" }]
    post:
      summary: Move past a batch, and park its failed rows
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [batch]
              properties:
                batch: { type: string }
                failed: { type: array, items: { $ref: "#/components/schemas/ParkedRow" } }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_consumers/{name}/_extend":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/name" }]
    post:
      summary: Renew a batch's lease
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [batch]
              properties:
                batch: { type: string }
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [ok, lease]
                properties:
                  ok: { const: true }
                  lease: { type: number, description: In seconds. }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_consumers/{name}/_release":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/name" }]
    post:
      summary: Give a batch back
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [batch]
              properties:
                batch: { type: string }
                reason: { type: string }
                failed: { type: boolean, default: true, description: Whether it counts against the rows. }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_consumers/{name}/_parked":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/name" }]
    get:
      summary: List the parked documents
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [results]
                properties:
                  results: { type: array, items: { $ref: "#/components/schemas/ParkedRow" } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_consumers/{name}/_retry":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/name" }]
    post:
      summary: Have parked documents delivered again
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                ids: { type: array, items: { type: string }, description: All of them if absent. }
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [ok, retried]
                properties:
                  ok: { const: true }
                  retried: { type: integer }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_consumers/{name}/_reset":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/name" }]
    post:
      summary: Move the position, and void the batches that are out
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              required: [since]
              properties:
                since: { type: [string, integer], description: "0, now, a token or a time." }
                accept_gap: { type: boolean }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_revs_limit":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: Read how many revisions are remembered
      responses:
        "200": { description: The answer., content: { application/json: { schema: { type: integer } } } }
        default: { $ref: "#/components/responses/Error" }
    put:
      summary: Set how many revisions are remembered
      requestBody: { required: true, content: { application/json: { schema: { type: integer } } } }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_security":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: Read who has access
      responses:
        "200":
          description: The answer.
          content: { application/json: { schema: { $ref: "#/components/schemas/Security" } } }
        default: { $ref: "#/components/responses/Error" }
    put:
      summary: Set who has access
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Security" } } }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_retention":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: Read how long tombstones are kept
      responses:
        "200":
          description: The answer.
          content: { application/json: { schema: { $ref: "#/components/schemas/Retention" } } }
        default: { $ref: "#/components/responses/Error" }
    put:
      summary: Set how long tombstones are kept
      requestBody:
        required: true
        content: { application/json: { schema: { $ref: "#/components/schemas/Retention" } } }
      responses: { "200": { $ref: "#/components/responses/Ok" }, default: { $ref: "#/components/responses/Error" } }
  "/{db}/_shards":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: List the nodes of each range
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [shards]
                properties: { shards: { type: object, additionalProperties: { type: array, items: { type: string } } } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_shards/{id}":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/id" }]
    get:
      summary: Find the range of an id
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [range, nodes]
                properties: { range: { type: string }, nodes: { type: array, items: { type: string } } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_ranges":
    parameters: [{ $ref: "#/components/parameters/db" }]
    get:
      summary: "Read owners, failover logs and watermarks"
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [uuid, ranges]
                properties:
                  uuid: { type: string }
                  ranges: { type: object, additionalProperties: { $ref: "#/components/schemas/Range" } }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_channels/{channel}":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/channel" }]
    get:
      summary: Read a channel's clock
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [channel, ranges]
                properties:
                  channel: { type: string }
                  ranges:
                    type: object
                    additionalProperties:
                      type: object
                      required: [seq, positions, trimmed]
                      properties:
                        seq: { type: integer }
                        positions: { $ref: "#/components/schemas/Positions" }
                        trimmed: { type: integer }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/_seq/{token}":
    parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/token" }]
    get:
      summary: Decode a token
      responses:
        "200":
          description: The answer.
          content:
            application/json:
              schema:
                type: object
                required: [consistent, ranges]
                properties:
                  consistent: { type: boolean }
                  ranges:
                    type: array
                    items:
                      type: object
                      required: [node, range, seq, positions]
                      properties:
                        node: { type: [string, "null"] }
                        range: { type: string }
                        seq: { type: integer }
                        positions: { $ref: "#/components/schemas/Positions" }
                        end: { type: integer }
        default: { $ref: "#/components/responses/Error" }
  "/{db}/{id}": { $ref: "#/components/pathItems/Document" }
  "/{db}/{id}/{name}": { $ref: "#/components/pathItems/Attachment" }
  "/{db}/_design/{id}": { $ref: "#/components/pathItems/Document" }
  "/{db}/_design/{id}/{name}": { $ref: "#/components/pathItems/Attachment" }
  "/{db}/_local/{id}": { $ref: "#/components/pathItems/Document" }
  "/{db}/_local/{id}/{name}": { $ref: "#/components/pathItems/Attachment" }
components:
  securitySchemes:
    basic: { type: http, scheme: basic }
    cookie: { type: apiKey, in: cookie, name: AuthSession }
    bearer: { type: http, scheme: bearer, bearerFormat: JWT }
  pathItems:
    Document:
      parameters: [{ $ref: "#/components/parameters/db" }, { $ref: "#/components/parameters/id" }]
      get:
        summary: Read a document
        parameters:
          - { $ref: "#/components/parameters/rev" }
          - { $ref: "#/components/parameters/latest" }
          - { $ref: "#/components/parameters/revs" }
          - { $ref: "#/components/parameters/revs_info" }
          - { $ref: "#/components/parameters/conflicts" }
          - { $ref: "#/components/parameters/deleted_conflicts" }
          - { $ref: "#/components/parameters/meta" }
          - { $ref: "#/components/parameters/open_revs" }
          - { $ref: "#/components/parameters/attachments" }
          - { $ref: "#/components/parameters/atts_since" }
        responses:
          "200": { $ref: "#/components/responses/Document" }
          "304": { $ref: "#/components/responses/Unchanged" }
          default: { $ref: "#/components/responses/Error" }
      put:
        summary: Write a document
        parameters:
          - { $ref: "#/components/parameters/rev" }
          - { $ref: "#/components/parameters/w" }
          - { $ref: "#/components/parameters/batch" }
          - { $ref: "#/components/parameters/new_edits" }
          - { $ref: "#/components/parameters/validate" }
        requestBody:
          required: true
          content: { application/json: { schema: { $ref: "#/components/schemas/Document" } }, multipart/related: {} }
        responses:
          "201": { $ref: "#/components/responses/Written" }
          "202": { $ref: "#/components/responses/Written" }
          default: { $ref: "#/components/responses/Error" }
      delete:
        summary: Delete a document
        parameters:
          - { $ref: "#/components/parameters/rev" }
          - { $ref: "#/components/parameters/w" }
          - { $ref: "#/components/parameters/batch" }
        responses:
          "200": { $ref: "#/components/responses/Written" }
          "202": { $ref: "#/components/responses/Written" }
          default: { $ref: "#/components/responses/Error" }
      x-copy:
        summary: Copy a document
        parameters:
          - { $ref: "#/components/parameters/Destination" }
          - { $ref: "#/components/parameters/rev" }
          - { $ref: "#/components/parameters/w" }
        responses:
          "201": { $ref: "#/components/responses/Written" }
          "202": { $ref: "#/components/responses/Written" }
          default: { $ref: "#/components/responses/Error" }
    Attachment:
      parameters:
        - { $ref: "#/components/parameters/db" }
        - { $ref: "#/components/parameters/id" }
        - { $ref: "#/components/parameters/name" }
      get:
        summary: Read an attachment
        parameters: [{ $ref: "#/components/parameters/rev" }, { $ref: "#/components/parameters/latest" }]
        responses:
          "200": { $ref: "#/components/responses/Bytes" }
          "206": { $ref: "#/components/responses/Bytes" }
          "304": { $ref: "#/components/responses/Unchanged" }
          default: { $ref: "#/components/responses/Error" }
      put:
        summary: Write an attachment
        parameters: [{ $ref: "#/components/parameters/rev" }, { $ref: "#/components/parameters/w" }]
        requestBody: { required: true, content: { "*/*": {} } }
        responses:
          "201": { $ref: "#/components/responses/Written" }
          "202": { $ref: "#/components/responses/Written" }
          default: { $ref: "#/components/responses/Error" }
      delete:
        summary: Delete an attachment
        parameters: [{ $ref: "#/components/parameters/rev" }, { $ref: "#/components/parameters/w" }]
        responses:
          "200": { $ref: "#/components/responses/Written" }
          "202": { $ref: "#/components/responses/Written" }
          default: { $ref: "#/components/responses/Error" }
  parameters:
    descending: { name: descending, in: query, schema: { type: boolean } }
    inclusive_end: { name: inclusive_end, in: query, schema: { type: boolean } }
    include_docs: { name: include_docs, in: query, schema: { type: boolean } }
    conflicts: { name: conflicts, in: query, schema: { type: boolean } }
    deleted_conflicts: { name: deleted_conflicts, in: query, schema: { type: boolean } }
    attachments: { name: attachments, in: query, schema: { type: boolean } }
    update_seq: { name: update_seq, in: query, schema: { type: boolean } }
    latest: { name: latest, in: query, schema: { type: boolean } }
    revs: { name: revs, in: query, schema: { type: boolean } }
    revs_info: { name: revs_info, in: query, schema: { type: boolean } }
    meta: { name: meta, in: query, schema: { type: boolean } }
    new_edits: { name: new_edits, in: query, schema: { type: boolean } }
    validate: { name: validate, in: query, schema: { type: boolean, default: true } }
    durable: { name: durable, in: query, schema: { type: boolean } }
    active_only: { name: active_only, in: query, schema: { type: boolean } }
    accept_gap: { name: accept_gap, in: query, schema: { type: boolean } }
    backfill: { name: backfill, in: query, schema: { type: boolean } }
    revocations: { name: revocations, in: query, schema: { type: boolean } }
    heartbeat_seq: { name: heartbeat_seq, in: query, schema: { type: boolean } }
    snapshots: { name: snapshots, in: query, schema: { type: boolean } }
    limit: { name: limit, in: query, schema: { type: integer, minimum: 0 } }
    skip: { name: skip, in: query, schema: { type: integer, minimum: 0 } }
    timeout: { name: timeout, in: query, schema: { type: integer, minimum: 0 } }
    count: { name: count, in: query, schema: { type: integer, minimum: 0 } }
    q: { name: q, in: query, schema: { type: integer, minimum: 1 } }
    "n": { name: "n", in: query, schema: { type: integer, minimum: 1 } }
    w: { name: w, in: query, schema: { type: integer, minimum: 1 } }
    seq_interval: { name: seq_interval, in: query, schema: { type: integer, minimum: 1 } }
    rev: { name: rev, in: query, schema: { type: string } }
    since: { name: since, in: query, schema: { type: string } }
    filter: { name: filter, in: query, schema: { type: string } }
    channels: { name: channels, in: query, schema: { type: string } }
    ranges: { name: ranges, in: query, schema: { type: string } }
    heartbeat: { name: heartbeat, in: query, schema: { type: string } }
    open_revs: { name: open_revs, in: query, schema: { type: string } }
    key: { name: key, in: query, schema: { type: string, contentMediaType: application/json } }
    keys: { name: keys, in: query, schema: { type: string, contentMediaType: application/json } }
    startkey: { name: startkey, in: query, schema: { type: string, contentMediaType: application/json } }
    startkey_docid: { name: startkey_docid, in: query, schema: { type: string } }
    endkey_docid: { name: endkey_docid, in: query, schema: { type: string } }
    endkey: { name: endkey, in: query, schema: { type: string, contentMediaType: application/json } }
    doc_ids: { name: doc_ids, in: query, schema: { type: string, contentMediaType: application/json } }
    atts_since: { name: atts_since, in: query, schema: { type: string, contentMediaType: application/json } }
    batch: { name: batch, in: query, schema: { type: string, enum: [ok] } }
    style: { name: style, in: query, schema: { type: string, enum: [main_only, all_docs] } }
    feed: { name: feed, in: query, schema: { type: string, enum: [normal, longpoll, continuous, live, eventsource] } }
    db: { name: db, in: path, required: true, schema: { type: string } }
    id: { name: id, in: path, required: true, schema: { type: string } }
    name: { name: name, in: path, required: true, schema: { type: string } }
    token: { name: token, in: path, required: true, schema: { type: string } }
    node: { name: node, in: path, required: true, schema: { type: string } }
    channel: { name: channel, in: path, required: true, schema: { type: string } }
    Destination: { name: Destination, in: header, required: true, schema: { type: string } }
  responses:
    Error:
      description: A refusal that names its cause. 429 and 503 come with Retry-After.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Ok:
      description: "Done, or with 202 begun."
      content: { application/json: { schema: { $ref: "#/components/schemas/Ok" } } }
    Status:
      description: Healthy.
      content: { application/json: { schema: { $ref: "#/components/schemas/Status" } } }
    Written:
      description: "Synced on `w` copies, or with 202 on fewer."
      content: { application/json: { schema: { $ref: "#/components/schemas/Written" } } }
    Listing:
      description: Rows in the byte order of their ids.
      content: { application/json: { schema: { $ref: "#/components/schemas/Listing" } } }
    Changes:
      description: A page. A continuous feed has a Change on each line.
      content: { application/json: { schema: { $ref: "#/components/schemas/Changes" } }, text/event-stream: {} }
    Document:
      description: "The document, or with `open_revs` its revisions."
      content:
        application/json:
          schema:
            oneOf:
              - { $ref: "#/components/schemas/Document" }
              - { type: array, items: { $ref: "#/components/schemas/Revision" } }
        multipart/related: {}
        multipart/mixed: {}
    Bytes: { description: "The bytes, or with 206 the range asked for.", content: { "*/*": {} } }
    Unchanged: { description: It matches If-None-Match. }
    Bulk:
      description: "A row for each document. 202 if on fewer than `w` copies."
      content:
        application/json:
          schema:
            type: array
            items:
              type: object
              required: [id]
              properties:
                id: { type: string }
                ok: { const: true }
                rev: { type: string }
                error: { type: string }
                reason: { type: string }
  schemas:
    Error:
      type: object
      required: [error, reason]
      properties: { error: { type: string }, reason: { type: string } }
    Ok: { type: object, required: [ok], properties: { ok: { const: true } } }
    Status: { type: object, required: [status], properties: { status: { const: ok } } }
    Duration: { type: [number, string], description: "Seconds, or text such as 500ms, 30s, 5m or 7d." }
    ParkedRow: { type: object, required: [id], properties: { id: { type: string }, reason: { type: string } } }
    Consumer:
      type: object
      required:
        [name, include_docs, lease, max_attempts, hold, pending, lag_seconds, parked, leased, idle_seconds, seq, ranges]
      properties:
        name: { type: string }
        include_docs: { type: boolean }
        channels: { type: array, items: { type: string } }
        selector: { type: object }
        lease: { type: number, description: In seconds. }
        max_attempts: { type: integer }
        hold: { type: number, description: In seconds. }
        pending: { type: [integer, "null"], description: Null if a range cannot be read. }
        lag_seconds: { type: [number, "null"], description: The age of the oldest row that is not acked. }
        parked: { type: integer }
        leased: { type: integer }
        idle_seconds: { type: number }
        seq: { type: string }
        halted: { $ref: "#/components/schemas/Error" }
        ranges: { type: array, items: { $ref: "#/components/schemas/ConsumerRange" } }
    ConsumerRange:
      type: object
      required: [range, pending, lag_seconds, parked, fence, attempts, lease]
      properties:
        range: { type: string }
        pending: { type: [integer, "null"] }
        lag_seconds: { type: [number, "null"] }
        parked: { type: integer }
        fence: { type: integer, description: Needs 64 bits. }
        attempts: { type: integer }
        lease:
          type: [object, "null"]
          required: [rows, attempt, expires_in_seconds]
          properties: { rows: { type: integer }, attempt: { type: integer }, expires_in_seconds: { type: number } }
        error: { type: string, description: Why the range cannot be read. }
    BackupHead:
      type: object
      required: [name, uuid, q, n, createdAt, settings, progress]
      properties:
        name: { type: string }
        uuid: { type: string }
        q: { type: integer }
        n: { type: integer }
        createdAt: { type: number }
        settings: { type: object }
        progress: { type: array, description: "The consumers' progress in each range." }
    MirrorReport:
      type: object
      required: [source, database, databases, pending, refused, lag_seconds]
      properties:
        source: { type: string }
        database: { type: [string, "null"], description: Null for a mirror of every database. }
        databases: { type: integer }
        pending: { type: integer }
        refused: { type: integer }
        lag_seconds: { type: number }
    Written:
      type: object
      required: [ok, id]
      properties: { ok: { const: true }, id: { type: string }, rev: { type: string } }
    Document:
      type: object
      properties:
        _id: { type: string }
        _rev: { type: string }
        _deleted: { type: boolean }
        _revisions:
          type: object
          required: [start, ids]
          properties: { start: { type: integer }, ids: { type: array, items: { type: string } } }
        _conflicts: { type: array, items: { type: string } }
        _attachments: { type: object, additionalProperties: { $ref: "#/components/schemas/Attachment" } }
    Attachment:
      type: object
      properties:
        content_type: { type: string }
        data: { type: string }
        digest: { type: string }
        length: { type: integer }
        revpos: { type: integer }
        stub: { type: boolean }
        follows: { type: boolean }
    Revision:
      type: object
      properties:
        ok: { $ref: "#/components/schemas/Document" }
        missing: { type: string }
        error: { $ref: "#/components/schemas/Error" }
    Database:
      type: object
      required: [db_name, doc_count, doc_del_count, update_seq, sizes, cluster, compact_running, instance_start_time]
      properties:
        db_name: { type: string }
        doc_count: { type: integer }
        doc_del_count: { type: integer }
        update_seq: { type: string }
        sizes: { type: object, additionalProperties: { type: integer } }
        cluster: { type: object, additionalProperties: { type: integer } }
        compact_running: { type: boolean }
        instance_start_time: { type: string }
    Listing:
      type: object
      required: [total_rows, offset, rows]
      properties:
        total_rows: { type: [integer, "null"] }
        offset: { type: [integer, "null"] }
        update_seq: { type: string }
        rows: { type: array, items: { $ref: "#/components/schemas/ListingRow" } }
    ListingRow:
      type: object
      required: [key]
      properties:
        key: {}
        id: { type: string }
        value: { type: object, required: [rev], properties: { rev: { type: string }, deleted: { type: boolean } } }
        doc: { type: [object, "null"] }
        error: { type: string }
    Changes:
      type: object
      required: [results, last_seq, pending]
      properties:
        results: { type: array, items: { $ref: "#/components/schemas/Change" } }
        last_seq: { type: string }
        pending: { type: integer }
    Change:
      type: object
      required: [seq, id, changes]
      properties:
        seq: { type: [string, "null"] }
        id: { type: string }
        changes: { type: array, items: { type: object, required: [rev], properties: { rev: { type: string } } } }
        deleted: { type: boolean }
        removed: { type: array, items: { type: string } }
        revoked: { type: boolean }
        doc: { type: [object, "null"] }
    Updates:
      type: object
      required: [results, last_seq]
      properties:
        results:
          type: array
          items:
            type: object
            required: [db_name, type, seq]
            properties:
              db_name: { type: string }
              type: { type: string, enum: [created, updated, deleted] }
              seq: { type: string }
        last_seq: { type: string }
    Names:
      type: object
      properties: { names: { type: array, items: { type: string } }, roles: { type: array, items: { type: string } } }
    Security:
      type: object
      properties:
        admins: { $ref: "#/components/schemas/Names" }
        members: { $ref: "#/components/schemas/Names" }
        viewers:
          allOf: [{ $ref: "#/components/schemas/Names" }, { type: object, properties: { public: { type: boolean } } }]
        channel_access: { type: boolean, description: Holds members and viewers to their channels. }
        readers: { description: "CouchDB's older name for members, which counts only without them." }
        cloudant: { description: "Cloudant's roles for each name." }
        couchdb_auth_only: { description: "Unless false, the roles in cloudant grant nothing." }
    Revisions: { type: object, additionalProperties: { type: array, items: { type: string } } }
    Retention: { type: object, required: [tombstones], properties: { tombstones: { type: [integer, string, "null"] } } }
    Node:
      type: object
      required: [name, address, zone, state, live, copies]
      properties:
        name: { type: string }
        address: { type: string }
        zone: { type: string }
        state: { type: string }
        protocol:
          { type: integer, description: "The level that it speaks, or last spoke. Absent if it was never reached." }
        unverified: { type: boolean, description: "Present while its address is known only from a copied directory." }
        live: { type: boolean }
        copies: { type: integer }
        stalled: { type: boolean }
        clock_skew_ms: { type: integer }
    Move:
      type: [object, "null"]
      required: [database, range, to, phase, seq, of, from]
      properties:
        database: { type: string }
        range: { type: string }
        to: { type: [string, "null"], description: Null if a reshard is removing the copy. }
        phase: { type: string }
        seq: { type: integer }
        of: { type: integer }
        from: { type: [string, "null"], description: Null if a reshard is adding the copy. }
        waiting_for: { type: [string, "null"], description: Only in `moves`. }
    Reshard:
      type: object
      description: The members after `n` are there only while it is busy.
      required: [busy, q, n]
      properties:
        database: { type: string, description: Only in `/_cluster`. }
        busy: { type: boolean }
        q: { type: integer }
        n: { type: integer }
        target: { type: object, required: [q, n], properties: { q: { type: integer }, n: { type: integer } } }
        phase: { type: string, enum: [adding copies, removing copies, preparing, switching, finishing] }
        progress: { type: number, minimum: 0, maximum: 1, description: How far the phase has got. }
        waiting_for: { type: [string, "null"] }
    Range:
      type: object
      required: [owner, placement, durable, stable, failover_log, copies]
      properties:
        owner: { type: [string, "null"] }
        placement: { type: array, items: { type: string } }
        durable: { type: integer }
        stable: { type: integer }
        failover_log:
          type: array
          items:
            type: object
            required: [uuid, node, seq, base]
            properties:
              uuid: { type: string }
              node: { type: string }
              seq: { type: integer }
              base: { type: object, additionalProperties: { type: integer } }
        copies:
          type: object
          additionalProperties:
            type: object
            required: [live, low, high]
            properties:
              live: { type: boolean }
              low: { type: [integer, "null"] }
              high: { type: [integer, "null"] }
              current: { type: boolean }
              stalled: { type: boolean }
              moving: { type: string }
    Positions:
      type: array
      items: { type: object, required: [branch, seq], properties: { branch: { type: string }, seq: { type: integer } } }
