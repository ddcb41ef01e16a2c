// The page's entry point. It signs in and out, chooses a database, and polls the cluster.
import { errorText, HttpError, request, urlPath } from "./api.js";
import { DatabaseView } from "./database.js";
import { byId, html, redraw, setText } from "./dom.js";
import { poll } from "./poll.js";

const DATABASES_MAX = 1000;

const signingOut = new AbortController();
const { signal } = signingOut;
let isAdmin;
let members = [];
let view;

function show(screen) {
  for (const id of ["sign-in", "empty", "database"]) byId(id).hidden = id !== screen;
}

/** Without `live`, the state of every node is unknown. */
function drawNodes(live) {
  const itemOf = (node) => {
    if (!live) return html("li", { class: "unknown" }, `? ${node} unknown`);
    return live.includes(node)
      ? html("li", { class: "good" }, `✓ ${node}`)
      : html("li", { class: "bad" }, `✕ ${node} down`);
  };
  redraw(byId("nodes"), [members, live], () => members.map(itemOf));
}

function drawChooser(names, chosen) {
  const optionOf = (name) => new Option(name || "Choose one", name, false, name === chosen);
  redraw(byId("databases"), [names, chosen], () => [...new Set([chosen, ...names])].sort().map(optionOf));
  byId("chooser").hidden = names.length === 0;
}

/** The database that the URL names, or the one already shown, or else the first that is not a system database. */
function choose(names) {
  const wanted = new URLSearchParams(location.search).get("db") || view?.name;
  return wanted ?? names.find((name) => !name.startsWith("_")) ?? "";
}

function closeView() {
  view?.close();
  view = undefined;
  show(undefined);
}

async function readCluster() {
  const paths = ["/_membership", `/_all_dbs?limit=${DATABASES_MAX}`];
  const [membership, names] = await Promise.all(paths.map((path) => request(path, { signal })));
  members = membership.cluster_nodes;
  drawNodes(membership.all_nodes);
  const name = choose(names);
  drawChooser(names, name);
  if (name === "") return show("empty");
  const read = (route) => request(urlPath(name, route), { signal });
  const [{ uuid, ranges }, reshard] = await Promise.all([read("_ranges"), read("_reshard")]);
  // A database that is created again under the same name is a different one, even if no poll saw it missing.
  if (view?.uuid !== uuid) closeView();
  view ??= new DatabaseView(name, uuid);
  view.update(ranges, members, reshard);
  show("database");
}

/** The sign-in form goes on asking too, so that it notices the start and the end of an outage. */
async function readSession() {
  const { userCtx, info } = await request("/_session", { signal });
  if (isAdmin !== undefined) return;
  isAdmin = userCtx.roles.includes("_admin");
  byId("sign-out").hidden = info.authenticated !== "cookie";
  if (isAdmin) return;
  if (userCtx.name !== null) setText(byId("refusal"), `${userCtx.name} is not the server's admin.`);
  show("sign-in");
}

async function step() {
  if (!isAdmin) await readSession();
  if (isAdmin) await readCluster();
}

function report(problem, error) {
  // The session has ended. Reloading shows the sign-in form, and clears the data that the session could see.
  if (isAdmin && error?.status === 401) return location.reload();
  setText(byId("problem"), problem && `✕ ${problem} Trying again.`);
  if (!problem) return setText(byId("sign-in-state"), "");
  // A missing database says nothing against the nodes, which the same poll has just read.
  if (error?.status === 404) return closeView();
  drawNodes(undefined);
  view?.markStale();
}

async function signIn(form) {
  setText(byId("refusal"), "");
  try {
    await request("/_session", { method: "POST", body: Object.fromEntries(new FormData(form)) });
    location.reload();
  } catch (error) {
    // An answer stands until the next attempt, but the lack of one only until the coordinator is back.
    setText(byId(error instanceof HttpError ? "refusal" : "sign-in-state"), errorText(error));
  }
}

/** Only the coordinator can remove the cookie. So the data goes at once, and the request is repeated until it works. */
function signOut() {
  signingOut.abort();
  closeView();
  for (const id of ["database", "chooser", "nodes", "sign-out"]) byId(id).remove();
  setText(byId("problem"), "Signing out…");
  const done = new AbortController();
  const reportSignOut = (problem) => {
    const advice = "Keep this tab open until the sign-in form appears, or delete this site's cookies.";
    if (problem) return setText(byId("problem"), `✕ ${problem} You are not signed out yet. ${advice}`);
    done.abort();
    location.reload();
  };
  void poll(done.signal, () => request("/_session", { method: "DELETE" }), reportSignOut);
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  void signIn(event.target);
});
byId("sign-out").addEventListener("click", signOut);
byId("databases").addEventListener("change", (event) => {
  location.search = new URLSearchParams({ db: event.target.value });
});
byId("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  view?.placeToken(byId("token").value.trim());
});
byId("token").addEventListener("input", ({ inputType, target }) => {
  if (inputType === "insertFromPaste" || target.value === "") view?.placeToken(target.value.trim());
});
setText(byId("create"), `curl -X PUT ${location.origin}/demo`);
void poll(signal, step, report);
