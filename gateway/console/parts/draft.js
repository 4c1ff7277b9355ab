// A cube being designed, and the statement that would create it.

/**
 * A table in the cube.
 * @typedef {object} Member
 * @property {Table} table
 * @property {string} alias
 * @property {TableColumn[]} columns
 * @property {TableJoin[]} joins What the catalog suggests joining to it.
 * @property {{parent: Member, join: TableJoin}} [link] How it is joined, unless it is the fact table.
 *
 * A dimension or a measure. One that was typed belongs to no table.
 * @typedef {{sql: string, name: string, member?: Member}} Item
 */

export class Draft {
  name = "";
  partition = "";
  freshness = "exact";
  /** The fact table comes first. @type {Member[]} */
  members = [];
  /** @type {Item[]} */
  dimensions = [];
  /** @type {Item[]} */
  measures = [];

  /** A table that is joined twice gets an alias. @param {Omit<Member, "alias">} member */
  add(member) {
    let alias = member.table.name;
    for (let number = 2; this.members.some((it) => it.alias === alias); number++)
      alias = `${member.table.name}_${number}`;
    this.members.push({ ...member, alias });
  }

  /** Whatever depends on it goes too. @param {Member} member */
  remove(member) {
    for (const child of this.members.filter((it) => it.link?.parent === member)) this.remove(child);
    this.members = this.members.filter((it) => it !== member);
    this.dimensions = this.dimensions.filter((it) => it.member !== member);
    this.measures = this.measures.filter((it) => it.member !== member);
  }

  /** @param {"dimensions" | "measures"} kind @param {Item} item */
  has(kind, item) {
    return this[kind].some((it) => it.sql === item.sql);
  }

  /** @param {"dimensions" | "measures"} kind @param {Item} item */
  flip(kind, item) {
    this[kind] = this.has(kind, item) ? this[kind].filter((it) => it.sql !== item.sql) : [...this[kind], item];
  }

  statement() {
    const [fact, ...lookups] = this.members;
    /** @param {Item[]} items */
    const list = (items) => items.map((item) => `\n    ${item.sql}`).join(",");
    return [
      `CREATE CUBE ${identifier(this.name)}`,
      `FROM ${source(fact)}`,
      ...lookups.map((member) => `    JOIN ${source(member)} ON ${condition(member)}`),
      this.dimensions.length > 0 && `DIMENSIONS (${list(this.dimensions)}\n)`,
      `MEASURES (${list([{ sql: "count(*)", name: "" }, ...this.measures])}\n)`,
      this.partition && `PARTITION BY ${reference(fact, this.partition)}`,
      this.freshness !== "exact" && `WITH (freshness = '${this.freshness}')`,
    ]
      .filter(Boolean)
      .join("\n");
  }

  /** @returns {Star} */
  star() {
    return {
      tables: this.members.map((member) => ({ name: member.table.name, alias: member.alias, keys: keys(member) })),
      dimensions: this.dimensions.map(({ name, member }) => ({ name, table: member?.alias ?? null })),
      measures: ["count(*)", ...this.measures.map((item) => item.sql)],
    };
  }
}

/** A column as SQL. @param {Member} member @param {string} name */
export function reference(member, name) {
  return `${aliasOf(member)}.${member.columns.find((column) => column.name === name)?.sql ?? identifier(name)}`;
}

/** @param {string} name */
function identifier(name) {
  return /^[a-z_][a-z0-9_]*$/.test(name) ? name : `"${name.replaceAll('"', '""')}"`;
}

/** @param {Member} member */
function aliasOf({ table, alias }) {
  return alias === table.name ? table.sql : identifier(alias);
}

/** @param {Member} member */
function source(member) {
  const { table, alias } = member;
  return `${table.schema_sql}.${table.sql}${alias === table.name ? "" : ` AS ${aliasOf(member)}`}`;
}

/** @param {Member} member */
function keys({ link }) {
  if (!link) return [];
  const { parent, join } = link;
  return join.columns.map((name, index) => ({
    column: join.lookup_columns[index],
    parent: parent.alias,
    parent_column: name,
  }));
}

/** @param {Member} member */
function condition(member) {
  const parent = member.link?.parent ?? member;
  return keys(member)
    .map((key) => `${reference(member, key.column)} = ${reference(parent, key.parent_column)}`)
    .join(" AND ");
}
