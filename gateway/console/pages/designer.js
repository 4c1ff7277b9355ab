// Designing a cube from the catalog's tables, joins and columns.

import { call, cubePath, failureOf, get } from "../api.js";
import { fill, h, redraw } from "../dom.js";
import { roughly } from "../format.js";
import { ask, toastError } from "../parts/actions.js";
import { code, saveDraft } from "../parts/code.js";
import { Draft, reference } from "../parts/draft.js";
import { estimator } from "../parts/estimate.js";
import { starDiagram } from "../parts/star.js";
import { button, card, choice, empty, field, heading, muted, problem, row, table, toggle } from "../parts/widgets.js";

/** @import { Item, Member } from "../parts/draft.js" */

/** @type {[string, string][]} */
const FRESHNESS = [
  ["exact", "Exact"],
  ["15 min", "Within 15 minutes"],
  ["1 hour", "Within an hour"],
  ["1 day", "Within a day"],
  ["manual", "Manual"],
];

/** @param {Visit} visit */
export function designerPage({ signal }) {
  const content = h("div", { class: "designer" });
  get("tables", signal).then(
    (tables) => fill(content, new Designer(tables, signal).draw()),
    (error) => fill(content, problem(failureOf(error))),
  );
  return [heading("Designer"), content];
}

class Designer {
  draft = new Draft();
  choices = h("div", { class: "stack" });
  preview = h("div", { class: "stack preview" });

  /** @param {Table[]} tables @param {AbortSignal} signal */
  constructor(tables, signal) {
    this.tables = tables;
    this.signal = signal;
    this.estimate = estimator(signal);
  }

  draw() {
    const { members } = this.draft;
    redraw(
      this.choices,
      this.basics(),
      members.length > 0 && [this.joins(), members.map((it) => this.columns(it)), this.expressions()],
    );
    this.drawPreview();
    return [this.choices, this.preview];
  }

  drawPreview() {
    if (this.draft.members.length === 0) {
      fill(this.preview, card("Estimate", null, empty("Choose a fact table to begin.")));
      return;
    }
    const statement = this.draft.statement();
    const edit = h("a", { class: "button", href: "#/sql", onclick: () => saveDraft(statement) }, "Edit as SQL");
    fill(
      this.preview,
      card("Estimate", [edit, button("Create cube", () => this.create(), "primary")], this.estimate.element),
      card("Model", null, starDiagram(this.draft.star(), { isNarrow: true })),
      card("Statement", null, code(statement)),
    );
    this.estimate.follow(statement);
  }

  /** @param {Partial<Pick<Draft, "name" | "partition" | "freshness">>} settings */
  set(settings) {
    Object.assign(this.draft, settings);
    this.drawPreview();
  }

  /** @param {number} oid @param {Member["link"]} [link] Without one, the table starts a new design. */
  async add(oid, link) {
    const table = this.tables.find((it) => it.oid === oid);
    if (!table) return;
    try {
      /** @type {[TableColumn[], TableJoin[]]} */
      const [columns, joins] = await Promise.all([
        get(`tables/${oid}/columns`, this.signal),
        get(`tables/${oid}/joins`, this.signal),
      ]);
      if (!link) {
        const partition =
          columns.find((it) => it.kind === "time") ??
          columns.find((it) => it.kind === "integer" && /date|day/i.test(it.name));
        this.draft = Object.assign(new Draft(), { name: table.name, partition: partition?.name ?? "" });
      } else if (!this.draft.members.includes(link.parent) || this.joinedBy(link.join)) {
        return;
      }
      this.draft.add({ table, columns, joins, link });
      this.draw();
    } catch (error) {
      if (!this.signal.aborted) toastError(error);
    }
  }

  /** @param {TableJoin} join */
  joinedBy(join) {
    return this.draft.members.find((member) => member.link?.join === join);
  }

  /** @returns {[string, string][]} */
  tableOptions() {
    /** @param {Table} it */
    const label = (it) => `${it.schema}.${it.name}${it.rows === null ? "" : ` (${roughly(it.rows)} rows)`}`;
    return [["", "Choose a table"], ...this.tables.map((it) => option(String(it.oid), label(it)))];
  }

  basics() {
    const { members, name, partition, freshness } = this.draft;
    const fact = field(
      "Fact table",
      choice(this.tableOptions(), String(members[0]?.table.oid), (oid) => this.add(Number(oid))),
    );
    if (members.length === 0) return card("Facts", "largest first", fact);
    const input = h("input", { value: name });
    input.addEventListener("input", () => this.set({ name: input.value }));
    const ordered = members[0].columns
      .filter((it) => it.kind === "time" || it.kind === "integer")
      .map((it) => option(it.name));
    return card(
      "Facts",
      null,
      fact,
      h(
        "div",
        { class: "columns" },
        field("Cube name", input),
        field(
          "Partition by",
          choice([["", "Nothing"], ...ordered], partition, (partition) => this.set({ partition })),
        ),
        field(
          "Freshness",
          choice(FRESHNESS, freshness, (freshness) => this.set({ freshness })),
        ),
      ),
    );
  }

  joins() {
    const offers = this.draft.members.flatMap((parent) => parent.joins.map((join) => ({ parent, join })));
    /** @param {{parent: Member, join: TableJoin}} link */
    const control = (link) => {
      const member = this.joinedBy(link.join);
      const name = this.tables.find((it) => it.oid === link.join.lookup)?.name ?? "";
      return toggle(name, Boolean(member), () => {
        if (!member) return this.add(link.join.lookup, link);
        this.draft.remove(member);
        return this.draw();
      });
    };
    const listed = table(
      offers,
      [
        ["Lookup", control],
        [
          "On",
          ({ parent, join }) =>
            h("code", {}, `${parent.alias}.${join.columns.join(", ")} = ${join.lookup_columns.join(", ")}`),
          "wide",
        ],
        ["Found by", ({ join }) => muted(join.is_foreign_key ? "foreign key" : "name"), "number"],
      ],
      "The catalog suggests no join.",
    );
    return card(
      "Joins",
      button("Other join", () => this.otherJoin()),
      listed,
    );
  }

  otherJoin() {
    const sources = this.draft.members.flatMap((parent) => parent.columns.map((column) => ({ parent, column })));
    const source = choice(
      sources.map(({ parent, column }, index) => [String(index), `${parent.alias}.${column.name}`]),
      "",
    );
    const key = h("select", { required: true });
    const lookup = choice(this.tableOptions(), "", async (oid) => {
      /** @type {TableColumn[]} */
      const columns = oid ? await get(`tables/${oid}/columns`, this.signal) : [];
      const unique = columns.find((it) => it.is_unique);
      fill(
        key,
        columns.map((it) => h("option", { value: it.name, selected: it === unique }, it.name)),
      );
    });
    ask(
      { title: "Join a lookup", verb: "Join" },
      [field("Column", source), field("Lookup", lookup), field("Its unique key", key)],
      () => {
        const { parent, column } = sources[Number(source.value)];
        const join = {
          lookup: Number(lookup.value),
          columns: [column.name],
          lookup_columns: [key.value],
          is_foreign_key: false,
        };
        parent.joins.push(join);
        return this.add(join.lookup, { parent, join });
      },
    );
  }

  /** @param {string} label @param {"dimensions" | "measures"} kind @param {Item} item */
  chip(label, kind, item) {
    return toggle(label, this.draft.has(kind, item), () => {
      this.draft.flip(kind, item);
      this.draw();
    });
  }

  /** @param {Member} member */
  columns(member) {
    /** @param {TableColumn} column */
    const measures = ({ name, kind }) => {
      const sql = reference(member, name);
      const functions = {
        integer: ["sum", "min", "max"],
        number: ["sum", "min", "max"],
        time: ["min", "max"],
        other: [],
      }[kind];
      const calls = [...functions.map((it) => [it, `${it}(${sql})`]), ["distinct", `count(DISTINCT ${sql})`]];
      return h(
        "div",
        { class: "chips" },
        calls.map(([label, sql]) => this.chip(label, "measures", { sql, name, member })),
      );
    };
    const listed = table(member.columns, [
      ["Column", (it) => [h("code", {}, it.name), " ", h("small", { class: "muted" }, it.type)], "wide"],
      ["Values", (it) => roughly(it.values), "number"],
      [
        "Group by",
        ({ name }) => this.chip("dimension", "dimensions", { sql: reference(member, name), name, member }),
        "tight",
      ],
      ["Measures", measures, "number"],
    ]);
    listed.classList.add("compact");
    return card(member.alias, `${roughly(member.table.rows)} rows`, listed);
  }

  expressions() {
    /** @param {"dimensions" | "measures"} kind @param {string} label @param {string} placeholder */
    const entry = (kind, label, placeholder) => {
      const input = h("input", { required: true, placeholder, spellcheck: "false" });
      /** @param {Event} event */
      const onsubmit = (event) => {
        event.preventDefault();
        this.draft.flip(kind, { sql: input.value, name: input.value });
        this.draw();
      };
      const typed = this.draft[kind].filter((item) => !item.member).map((item) => this.chip(item.sql, kind, item));
      return [h("form", { class: "entry", onsubmit }, field(label, input), h("button", {}, "Add")), row(typed)];
    };
    return card(
      "Expressions",
      null,
      entry("dimensions", "Computed dimension", "price >= 100 AS is_large"),
      entry("measures", "Computed measure", "sum(price * quantity)"),
    );
  }

  create() {
    const [name, statement] = [this.draft.name, this.draft.statement()];
    ask({ title: `Create ${name}?`, verb: "Create" }, code(statement), async (signal) => {
      await call("POST", "cubes", { statement, wait: false }, signal);
      location.hash = `#/${cubePath(name)}`;
    });
  }
}

/** @param {string} value @returns {[string, string]} */
function option(value, label = value) {
  return [value, label];
}
