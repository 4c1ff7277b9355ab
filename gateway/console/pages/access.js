// What each role can read, and the rules that narrow it.

import { call, get } from "../api.js";
import { h } from "../dom.js";
import { moment } from "../format.js";
import { ask, report, toastError } from "../parts/actions.js";
import { code } from "../parts/code.js";
import { live } from "../parts/live.js";
import { badge, button, card, choice, empty, field, heading, muted, table, tabs } from "../parts/widgets.js";

const AUDIT_ENTRIES = 20;

/** @param {Visit} visit */
export function accessPage({ identity, argument, signal }) {
  const roles = live(
    signal,
    () => get("access", signal),
    (access) => byRole(access, argument || identity.role),
  );
  const effective = card("By role", "from PostgreSQL's own grants and policies", roles);
  if (!identity.is_admin) return [heading("Access"), effective];
  return [
    heading(
      "Access",
      button("New rule", () => get("cubes", signal).then(newRule, toastError), "primary"),
    ),
    effective,
    card(
      "Rules",
      null,
      live(signal, () => get("access/rules", signal), ruleTable),
    ),
    card(
      "Recent changes",
      null,
      live(signal, () => get("access/audit", signal), auditTable),
    ),
  ];
}

/** @param {Access[]} access @param {string} wanted */
function byRole(access, wanted) {
  const roles = [...new Set(access.map((it) => it.role))];
  if (roles.length === 0) return empty("No role can read a cube's tables.");
  const role = roles.includes(wanted) ? wanted : roles[0];
  /** @param {string} name */
  const pathOf = (name) => `access/${encodeURIComponent(name)}`;
  return [
    tabs(
      roles.map((name) => [name, pathOf(name)]),
      pathOf(role),
    ),
    table(
      access.filter((it) => it.role === role),
      [
        ["Table", (it) => [h("strong", {}, it.table), muted(it.cube)]],
        ["Rows", (it) => it.columns && (it.row_filter ? h("code", {}, it.row_filter) : badge("ok", "all"))],
        ["Columns", columns],
        ["Through", (it) => muted(it.source)],
      ],
    ),
  ];
}

/** @param {Access} access */
function columns({ columns, hidden_columns: hidden }) {
  if (!columns) return badge("none");
  return hidden ? [badge("stale", "all but"), " ", h("code", {}, hidden)] : badge("ok", "all");
}

/** @param {Rule[]} rules */
function ruleTable(rules) {
  return table(
    rules,
    [
      ["Rule", (rule) => [h("strong", {}, rule.name), muted(rule.cube)]],
      ["Role", (rule) => rule.role],
      ["Rows", (rule) => h("code", {}, rule.rows)],
      ["Hidden columns", (rule) => h("code", {}, rule.hidden_columns)],
      ["State", (rule) => [badge(rule.state), muted(rule.drift)]],
      ["", (rule) => button("Drop", () => dropRule(rule), "danger"), "number"],
    ],
    "There is no rule.",
  );
}

/** @param {AuditEntry[]} entries */
function auditTable(entries) {
  return table(
    entries.toSorted((a, b) => b.changed_at.localeCompare(a.changed_at)).slice(0, AUDIT_ENTRIES),
    [
      ["When", (it) => moment(it.changed_at)],
      ["By", (it) => it.changed_by],
      ["Action", (it) => it.action],
      ["Rule", (it) => it.rule],
      ["Cube", (it) => it.cube],
      ["Role", (it) => it.role],
    ],
    "No rule has been made.",
  );
}

/** The first press shows the SQL of the rule as it stands, and the second runs it. @param {Cube[]} cubes */
function newRule(cubes) {
  const [name, role] = [h("input", { required: true }), h("input", { required: true })];
  const cube = choice(
    cubes.map((it) => [it.name, it.name]),
    "",
  );
  const rows = h("input", { placeholder: "region = 'EUROPE'", spellcheck: "false" });
  const hidden = h("input", { placeholder: "customer.phone, margin", spellcheck: "false" });
  const names = h("div", { class: "columns" }, field("Name", name), field("Cube", cube), field("Role", role));
  const force = h("input", { type: "checkbox" });
  const forcing = h("label", { class: "row" }, force, "FORCE: accept the side effects that the gateway warns of");
  let reviewed = "";
  ask(
    { title: "New access rule", verb: "Continue" },
    [names, field("Only these rows", rows), field("Hide these columns", hidden), forcing],
    async () => {
      const limits = { rows: rows.value.trim() || null, hide_columns: hidden.value.trim() ? [hidden.value] : [] };
      const rule = { name: name.value, cube: cube.value, role: role.value, force: force.checked, ...limits };
      if (JSON.stringify(rule) === reviewed) return report(await call("POST", "access/rules", rule));
      const plan = /** @type {Done} */ (await call("POST", "access/rules", { ...rule, explain: true }));
      reviewed = JSON.stringify(rule);
      return [
        h("p", {}, "Continue to run this in the warehouse:"),
        code(plan.rows.map((line) => line.statement).join("\n")),
      ];
    },
  );
}

/** @param {Rule} rule */
function dropRule({ name, cube, role }) {
  const effect = h("p", {}, `${role} gets back what the rule withheld.`);
  ask({ title: `Drop rule ${name}?`, verb: "Drop", isDangerous: true }, effect, async () => {
    report(await call("DELETE", `access/rules/${encodeURIComponent(name)}?cube=${encodeURIComponent(cube)}`));
  });
}
