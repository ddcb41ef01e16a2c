// Signs in, chooses a database, and keeps looking at the cluster.
import { reasonOf, request, rest } from "./api.js";
import { DatabaseView } from "./database.js";
import { byId, html, redraw, setText } from "./dom.js";

const LOOK_MS = 500;
/** A look at many ranges is dear, so the page rests this many times as long as the last one took. */
const REST_FACTOR = 3;
const REST_MS_MAX = 3000;
const DATABASES_MAX = 1000;

let view;

function show(screen) {
  for (const id of ["sign-in", "empty", "database"]) byId(id).hidden = id !== screen;
  byId("chooser").hidden = screen !== "database";
}

function drawNodes({ cluster_nodes: members, all_nodes: live }) {
  const itemOf = (node) =>
    live.includes(node) ? html("li", { class: "good" }, `✓ ${node}`) : html("li", { class: "bad" }, `✕ ${node} down`);
  redraw(byId("nodes"), [members, live], () => members.map(itemOf));
}

/** The database that the address names, or else the first of the user's own. */
function choose(names) {
  const wanted = new URLSearchParams(location.search).get("db") || view?.name;
  return wanted ?? names.find((name) => !name.startsWith("_")) ?? names[0];
}

async function look() {
  const [membership, names] = await Promise.all([request("/_membership"), request(`/_all_dbs?limit=${DATABASES_MAX}`)]);
  drawNodes(membership);
  const name = choose(names);
  if (name === undefined) return show("empty");
  const options = [...new Set([...names, name])];
  redraw(byId("databases"), [options, name], () => options.map((each) => new Option(each, each, false, each === name)));
  byId("chooser").hidden = false;
  view ??= new DatabaseView(name);
  try {
    await view.refresh(membership.cluster_nodes);
    show("database");
  } catch (error) {
    if (error.status !== 404) throw error;
    // One that is created under the same name later is another database.
    view.close();
    view = undefined;
    byId("database").hidden = true;
    throw error;
  }
}

async function watch() {
  for (;;) {
    const began = performance.now();
    let problem = "";
    try {
      await look();
    } catch (error) {
      // The session has ended. A fresh page holds none of its data.
      if (error.status === 401) return location.reload();
      problem = `✕ ${reasonOf(error)} Trying again.`;
    }
    setText(byId("problem"), problem);
    document.body.classList.toggle("stale", problem !== "");
    await rest(Math.min(REST_MS_MAX, Math.max(LOOK_MS, (performance.now() - began) * REST_FACTOR)));
  }
}

function complain(error) {
  setText(byId("problem"), `✕ ${reasonOf(error)}`);
}

async function start() {
  const { userCtx, info } = await request("/_session");
  byId("sign-out").hidden = info.authenticated !== "cookie";
  if (userCtx.roles.includes("_admin")) return watch();
  if (userCtx.name !== null) setText(byId("refusal"), `${userCtx.name} is not the server's admin.`);
  show("sign-in");
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  request("/_session", { method: "POST", body: Object.fromEntries(new FormData(event.target)) }).then(
    () => location.reload(),
    (error) => setText(byId("refusal"), reasonOf(error)),
  );
});
byId("sign-out").addEventListener("click", () => {
  request("/_session", { method: "DELETE" }).then(() => location.reload(), complain);
});
byId("databases").addEventListener("change", (event) => {
  location.search = new URLSearchParams({ db: event.target.value });
});
byId("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  void view?.place(byId("token").value.trim());
});
byId("token").addEventListener("input", ({ inputType, target }) => {
  if (inputType === "insertFromPaste" || target.value === "") void view?.place(target.value.trim());
});
setText(byId("create"), `curl -X PUT ${location.origin}/demo`);
start().catch(complain);
