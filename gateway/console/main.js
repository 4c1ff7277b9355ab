// The frame around the pages, and which of them the address names.

import { call, get } from "./api.js";
import { fill, h } from "./dom.js";
import { accessPage } from "./pages/access.js";
import { cubePage } from "./pages/cube.js";
import { cubesPage } from "./pages/cubes.js";
import { designerPage } from "./pages/designer.js";
import { jobsPage } from "./pages/jobs.js";
import { loginPage } from "./pages/login.js";
import { overviewPage } from "./pages/overview.js";
import { queriesPage } from "./pages/queries.js";
import { sqlPage } from "./pages/sql.js";
import { toastError } from "./parts/actions.js";
import { brand, button } from "./parts/widgets.js";

/** @type {{path: string, title: string, isForAll?: boolean, open: (visit: Visit) => Child}[]} */
const PAGES = [
  { path: "overview", title: "Overview", open: overviewPage },
  { path: "cubes", title: "Cubes", isForAll: true, open: (visit) => (visit.argument ? cubePage : cubesPage)(visit) },
  { path: "designer", title: "Designer", open: designerPage },
  { path: "queries", title: "Queries", open: queriesPage },
  { path: "jobs", title: "Jobs", open: jobsPage },
  { path: "access", title: "Access", isForAll: true, open: accessPage },
  { path: "sql", title: "SQL", isForAll: true, open: sqlPage },
];

/** @type {Identity | null} */
let identity = null;
let visit = new AbortController();

/** @param {Identity | null} who */
function become(who) {
  identity = who;
  show();
}

function show() {
  visit.abort();
  visit = new AbortController();
  if (!identity) {
    fill(document.body, loginPage(become));
    return;
  }
  const [path, argument = ""] = location.hash.slice("#/".length).split("/");
  const pages = PAGES.filter((page) => page.isForAll || identity?.is_admin);
  const current = pages.find((page) => page.path === path) ?? pages[0];
  const links = pages.map((page) =>
    h("a", { href: `#/${page.path}`, "aria-current": page === current && "page" }, page.title),
  );
  const content = current.open({ identity, argument: decoded(argument), signal: visit.signal });
  document.title = `${current.title} · ${identity.database} · cubegate`;
  fill(document.body, h("aside", {}, brand(), h("nav", {}, links), account(identity)), h("main", {}, content));
  scrollTo(0, 0);
}

/** An address that was typed may hold a bare percent sign. @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** @param {Identity} who */
function account(who) {
  return h(
    "footer",
    {},
    h("a", { href: "api/v1/openapi.json" }, "OpenAPI"),
    h("div", {}, h("strong", {}, who.role), h("small", {}, who.database)),
    button("Log out", logOut),
  );
}

async function logOut() {
  try {
    await call("DELETE", "session");
    sessionStorage.clear();
    become(null);
  } catch (error) {
    toastError(error);
  }
}

addEventListener("hashchange", show);
addEventListener("logged-out", () => identity && become(null));
become(await get("session").catch(() => null));
