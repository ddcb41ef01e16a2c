// One round's database, users and model. Every answer is searched for what must not be in it.
import { pbkdf2Sync } from "node:crypto";
import { text as readText } from "node:stream/consumers";
import { Client } from "../../support/client.js";
import { Database } from "../../support/database.js";
import { samplesOn } from "../../support/samples.js";
import { CHANNEL_SECURITY, setRoles } from "../../support/teams.js";
import { contentOf, Markers, typeOf } from "./markers.js";
import { channelsOf, Model } from "./model.js";

export const IDS = ["n0", "n1", "n2", "n3", "n4", "n5", "n6", "n7", "n8/é", "n9 %"];
export const DESIGN_ID = "_design/app";
export const FILE_NAMES = ["a.txt", "b.txt"];
/** Some names begin with others, and some hold the characters that separate names elsewhere. */
const NAMES = ["ann", "ann/x", "zoë 山", "ann,zoë 山"];
const TEAMS = ["red", "red/2", "blå", "red,blå"];

/** The password of teams.js under a weak hash. Real ones would take much of a round's time. */
const CHEAP_ACCOUNT = {
  type: "user",
  password_scheme: "pbkdf2",
  iterations: 10,
  salt: "salt",
  derived_key: pbkdf2Sync("pw", "salt", 10, 20, "sha1").toString("hex"),
};

const VIEWERS = { names: ["viewer"] };
/** The kinds of database, and what an anonymous client may do in each. */
export const KINDS = [
  { anonymous: "reads", security: { members: { names: NAMES }, viewers: { ...VIEWERS, public: true } } },
  { anonymous: "writes", security: { members: {} } },
  { anonymous: "is refused", security: { members: { names: NAMES }, viewers: VIEWERS } },
];

/** On request, both functions quote the markers that they are shown, in a refusal or in an error of their own. */
const DESIGN = {
  validate_doc_update: `function (doc, old) {
    var seen = JSON.stringify([old && old.secret, old && old._attachments, doc._attachments]);
    if (doc.quote === "forbidden") throw { forbidden: seen };
    if (doc.quote === "unauthorized") throw { unauthorized: seen };
    if (doc.quote === "error") throw new Error(seen);
    if (doc.quote === "text") throw seen;
  }`,
  filters: {
    all: "function () { return true }",
    probe: "function (doc, req) { return JSON.stringify(doc).indexOf(req.query.marker) >= 0 }",
    quote: `function (doc, req) {
      if (doc._rev === req.query.rev) throw new Error(JSON.stringify([doc.secret, doc._attachments]));
      return true;
    }`,
  },
};

export const inlineFile = (marker) => ({ content_type: typeOf(marker), data: btoa(contentOf(marker)) });

/** A continuous feed has the content type of JSON, but is many values. */
function parseIfJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return undefined;
  }
}

export class World {
  model = new Model();
  /** The operations of docs/openapi.yaml that a restricted user has asked for. */
  driven = new Set();
  counts = { requests: 0, required: 0, written: 0, refused: 0 };
  #lastRequest = "";

  constructor(random, admin, name) {
    this.random = random;
    this.markers = new Markers(random);
    this.db = new Database(admin, `/${name}`);
  }

  async begin({ anonymous, security }) {
    const { http, path } = this.db;
    this.samples = await samplesOn(http, path.slice(1));
    this.check(
      (await http.put(`${path}/_security`, { ...CHANNEL_SECURITY, ...security })).status === 200,
      "No _security",
    );
    for (const name of [...NAMES, "viewer", "boss"]) {
      await http.put(`/_users/org.couchdb.user:${encodeURIComponent(name)}`, { name, roles: [], ...CHEAP_ACCOUNT });
    }
    const user = (name, more) => ({ name, roles: [], isWriter: true, locals: new Map(), tokens: [], had: [], ...more });
    this.boss = user("boss", { isAdmin: true, http: (await setRoles(this.db, "boss", ["boss"])).http });
    this.named = [...NAMES.map((name) => user(name)), user("viewer", { isWriter: anonymous === "writes" })];
    for (const each of this.named) await this.changeRoles(each);
    this.anonymous = user(null, { isWriter: anonymous === "writes", http: new Client(http.url), had: ["!"] });
    this.members = anonymous === "is refused" ? this.named : [...this.named, this.anonymous];

    const [marker, file] = [this.markers.create(), this.markers.create()];
    const [{ rev }] = await this.db.write([
      { _id: DESIGN_ID, secret: marker, ...DESIGN, _attachments: { [FILE_NAMES[0]]: inlineFile(file) } },
    ]);
    this.model.add({ id: DESIGN_ID, rev, deleted: false, channels: [], marker, files: { [FILE_NAMES[0]]: file } });
  }

  async changeRoles(user) {
    user.roles = this.some(TEAMS, 0.4);
    user.http = (await setRoles(this.db, user.name, user.roles)).http;
    user.had.push(...channelsOf(user));
  }

  pickUser() {
    return this.random.chance(0.1) ? this.boss : this.random.pick(this.members);
  }

  pickChannel() {
    const { random } = this;
    return random.chance(0.6)
      ? `role:${random.pick(TEAMS.slice(0, -1))}`
      : random.pick(channelsOf(random.pick(this.named)));
  }

  some(items, probability = 0.5) {
    return items.filter(() => this.random.chance(probability));
  }

  /** Some of the options, each with one of its values. */
  options(choices, probability = 0.3) {
    const chosen = this.some(Object.entries(choices), probability);
    return Object.fromEntries(chosen.map(([name, values]) => [name, this.random.pick([values].flat())]));
  }

  /** Sends a request for an operation of docs/openapi.yaml. `at` has the values of the parameters in its path. */
  async ask(user, operation, { at = {}, path, head, ...options } = {}) {
    const [method, template] = operation.split(" ");
    const filled = template
      .replace("/{db}", this.db.path)
      .replace(/{(\w+)}/g, (_, name) => encodeURIComponent(at[name]));
    const response = await user.http.open(head ? "HEAD" : method, path ?? filled, options);
    const text = await readText(response);
    const answer = { status: response.statusCode, headers: response.headers, text, body: parseIfJson(text) };
    const who = JSON.stringify({ name: user.name, roles: user.roles });
    const request = `${head ? "HEAD" : method} ${path ?? filled} ${JSON.stringify(options)}`;
    this.#lastRequest = `${who} sent ${request}\nand got ${answer.status} ${answer.text.slice(0, 3000)}`;
    this.counts.requests++;
    if (!user.isAdmin) this.driven.add(operation);
    return { ...answer, markers: this.markers.findIn(`${JSON.stringify(answer.headers)} ${answer.text}`) };
  }

  /** As `ask`, and fails if the answer holds a marker that the user may not see, or lacks one of `required`. */
  async read(user, operation, request, required = []) {
    const answer = await this.ask(user, operation, request);
    this.checkMarkers(user, answer, required);
    return answer;
  }

  checkMarkers(user, { markers }, required = []) {
    for (const marker of markers) this.check(this.model.maySee(user, marker), `The answer leaks ${marker}`);
    for (const marker of required) this.check(markers.has(marker), `The answer lacks ${marker}`);
    if (!user.isAdmin) this.counts.required += required.length;
  }

  check(holds, problem) {
    if (!holds) throw new Error(`${problem}.\n${this.#lastRequest}`);
  }
}
