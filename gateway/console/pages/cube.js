// One cube: its model, what is stored, and what can be done to it.

import { call, cubePath, get } from "../api.js";
import { h } from "../dom.js";
import { bytes, count, counted, moment, percent, sum } from "../format.js";
import { ask, report } from "../parts/actions.js";
import { code } from "../parts/code.js";
import { announceChange, live } from "../parts/live.js";
import { starDiagram } from "../parts/star.js";
import { isUnfinished, jobTable } from "../parts/tables.js";
import { timeline } from "../parts/timeline.js";
import { badge, button, card, choice, field, figures, heading, meter, problem, row, table } from "../parts/widgets.js";

const RECENT_JOBS = 5;
const CHANGES = [
  { label: "Add a dimension", verb: "add", what: "dimensions", example: "price >= 100 AS is_large" },
  { label: "Add a measure", verb: "add", what: "measures", example: "sum(price * quantity)" },
  { label: "Add a cuboid", verb: "add", what: "cuboids", example: "region, month" },
  { label: "Drop a dimension", verb: "drop", what: "dimensions", example: "is_large" },
  { label: "Drop a measure", verb: "drop", what: "measures", example: "sum(price * quantity)" },
  { label: "Drop a cuboid", verb: "drop", what: "cuboids", example: "region, month" },
  { label: "Set the freshness", verb: "set", what: "freshness", example: "exact, 15 min or manual" },
  { label: "Set the retention", verb: "set", what: "retention", example: "2 years, or none" },
];

/** @param {Visit} visit */
export function cubePage({ argument: name, signal }) {
  const path = cubePath(name);
  /** @returns {Promise<[Cube, Definition, Segment[], Cuboid[]]>} */
  const load = () =>
    Promise.all([
      get(path, signal),
      get(`${path}/definition`, signal),
      get(`${path}/segments`, signal),
      get(`${path}/cuboids`, signal),
    ]);
  const jobs = recentJobs(name, signal);
  return live(signal, load, (data) => draw(...data, jobs));
}

/** The rest of the page loads again when a job starts or ends. @param {string} name @param {AbortSignal} signal */
function recentJobs(name, signal) {
  let unfinished = "";
  /** @param {Job[]} jobs */
  const draw = (jobs) => {
    const before = unfinished;
    unfinished = jobs
      .filter(isUnfinished)
      .map((job) => job.job)
      .join();
    if (unfinished !== before) queueMicrotask(announceChange);
    return jobTable(jobs.slice(0, RECENT_JOBS), "No job has run.");
  };
  return live(
    signal,
    () => get(`jobs?cube=${encodeURIComponent(name)}`, signal),
    draw,
    (jobs) => jobs.some(isUnfinished),
  );
}

/** @param {Cube} cube @param {Definition} definition @param {Segment[]} segments @param {Cuboid[]} cuboids @param {Node} jobs */
function draw(cube, definition, segments, cuboids, jobs) {
  const { dimensions, measures, partition_by: partition } = definition;
  return [
    heading([cube.name, badge(cube.state)], actions(cube)),
    cube.state === "building" ? card("Building", null, jobs) : cube.reason && problem({ message: cube.reason }),
    figures([
      ["Fact rows", count(cube.fact_rows)],
      ["Delta rows", count(cube.delta_rows)],
      ["Rows read upstream", count(cube.upstream_rows)],
      ["Size", bytes(cube.bytes)],
      ["Hit rate", percent(cube.hit_rate)],
      ["Hits", count(cube.hits)],
      ["Freshness", cube.freshness],
      ["Built", moment(cube.built_at)],
    ]),
    card(
      "Model",
      `${counted(dimensions.length, "dimension")} · ${counted(measures.length, "measure")}`,
      starDiagram(definition),
    ),
    card("Segments", partition ? `${cube.segments ?? 0} by ${partition}` : "not partitioned", timeline(segments)),
    card("Cuboids", "most used first", cuboidTable(cuboids)),
    cube.state !== "building" && card("Recent jobs", null, jobs),
    card("Definition", null, code(definition.statement)),
  ];
}

/** @param {Cuboid[]} cuboids */
function cuboidTable(cuboids) {
  const [size, hits] = [sum(cuboids, (it) => it.bytes), sum(cuboids, (it) => it.hits)];
  return table(
    cuboids.toSorted((a, b) => b.hits - a.hits || b.bytes - a.bytes),
    [
      [
        "Dimensions, in sort order",
        (it) => row(it.cuboid === 0 && badge("base"), h("code", {}, it.dimensions || "grand total")),
        "wide",
      ],
      ["Rows", (it) => count(it.rows), "number"],
      ["Size", (it) => meter(it.bytes / size, bytes(it.bytes))],
      ["Hits", (it) => meter(it.hits / hits, count(it.hits))],
    ],
    "Nothing has been built yet.",
  );
}

/** @param {Cube} cube */
function actions({ name, state }) {
  const path = cubePath(name);
  /** @param {string} verb @param {string} effect @param {string} method @param {string} target @param {object} [body] */
  const simple = (verb, effect, method, target, body) =>
    button(verb, () =>
      ask({ title: `${verb} ${name}?`, verb }, h("p", {}, effect), async (signal) =>
        report(await call(method, target, body, signal)),
      ),
    );
  return [
    button("Refresh", () => refresh(name)),
    simple("Optimize", "Cuboids are added and dropped to suit the query log.", "POST", `${path}/optimize`, {
      wait: false,
    }),
    simple("Merge", "All segments become one. Queries gain, and the next refresh reads more.", "POST", `${path}/merge`),
    button("Verify", () => verify(name)),
    button("Change", () => change(name)),
    button("Join", () => addJoin(name)),
    button("Rename", () => rename(name)),
    state === "disabled"
      ? simple("Enable", "The cube is refreshed and used again.", "PATCH", path, { enabled: true })
      : simple("Disable", "Its queries go to the warehouse until it is enabled.", "PATCH", path, { enabled: false }),
    button("Drop", () => drop(name), "danger"),
  ];
}

/** @param {string} name */
function refresh(name) {
  const [from, to] = [h("input", { required: true }), h("input", { required: true })];
  const range = h("fieldset", { class: "columns", disabled: true }, field("From", from), field("To, inclusive", to));
  /** @type {[string, string][]} */
  const scopes = [
    ["changes", "What has changed"],
    ["range", "A range of the partition column"],
    ["full", "Everything"],
  ];
  const scope = choice(scopes, "changes", (value) => range.toggleAttribute("disabled", value !== "range"));
  ask({ title: `Refresh ${name}`, verb: "Refresh" }, [field("Read", scope), range], async () => {
    const what = scope.value === "range" ? { from: from.value, to: to.value } : { full: scope.value === "full" };
    report(await call("POST", `${cubePath(name)}/refresh`, { ...what, wait: false }));
  });
}

/** @param {string} name */
function verify(name) {
  const effect = h("p", {}, "Samples are compared with the warehouse. A segment that differs is rebuilt.");
  ask({ title: `Verify ${name}`, verb: "Verify" }, effect, async (signal) =>
    table(/** @type {Check[]} */ (await call("POST", `${cubePath(name)}/verify`, {}, signal)), [
      ["Result", (it) => badge(it.result)],
      ["Check", (it) => it.check],
      ["Subject", (it) => it.subject],
      ["Detail", (it) => it.detail],
    ]),
  );
}

/** @param {string} name */
function change(name) {
  const value = h("input", { required: true, placeholder: CHANGES[0].example, spellcheck: "false" });
  const kind = choice(
    CHANGES.map(({ label }, index) => [String(index), label]),
    "0",
    (index) => value.setAttribute("placeholder", CHANGES[Number(index)].example),
  );
  ask({ title: `Change ${name}`, verb: "Apply" }, [field("Change", kind), field("Value", value)], async (signal) => {
    const { verb, what } = CHANGES[Number(kind.value)];
    const body = { [verb]: { [what]: verb === "set" ? value.value : [value.value] }, wait: false };
    report(await call("PATCH", cubePath(name), body, signal));
  });
}

/** @param {string} name */
function addJoin(name) {
  const schema = h("input", { placeholder: "by search_path", spellcheck: "false" });
  const lookup = h("input", { required: true, placeholder: "shops", spellcheck: "false" });
  const condition = h("input", { required: true, placeholder: "shops.id = shop_id", spellcheck: "false" });
  const fields = [field("Schema", schema), field("Table", lookup), field("On", condition)];
  ask({ title: `Join a lookup to ${name}`, verb: "Join" }, fields, async (signal) => {
    const join = { schema: schema.value || null, table: lookup.value, on: condition.value };
    report(await call("PATCH", cubePath(name), { add_joins: [join], wait: false }, signal));
  });
}

/** @param {string} name */
function rename(name) {
  const newName = h("input", { required: true, value: name, spellcheck: "false" });
  ask({ title: `Rename ${name}`, verb: "Rename" }, field("New name", newName), async (signal) => {
    await call("PATCH", cubePath(name), { name: newName.value }, signal);
    location.hash = `#/${cubePath(newName.value)}`;
  });
}

/** @param {string} name */
function drop(name) {
  const effect = h("p", {}, "Its files and triggers are removed. The warehouse's tables stay as they are.");
  ask({ title: `Drop ${name}?`, verb: "Drop", isDangerous: true }, effect, async () => {
    await call("DELETE", cubePath(name));
    location.hash = "#/cubes";
  });
}
