//! The query that turns log entries into rows of a cube's base cuboid, each of which is added or removed.
//!
//! With facts F and lookups D, the change of F ⋈ D is ΔF ⋈ D_old + F_new ⋈ (D_new − D_old). Joining ΔF to D_new would be
//! wrong: a deleted row must be taken from the group that it was counted in. D_old is reconstructed from the lookup and
//! its log. The second term reads the fact table, so it can be left for later, and the result is then F_new ⋈ D_old.

use std::sync::Arc;

use cubegate_engine::lexer::quote;
use cubegate_engine::memory::MemoryManager;
use cubegate_engine::model::{JoinKey, Model, TableId};
use tokio_postgres::Client;

use super::facts::{ExtractPlan, RowSource};
use super::groups::GroupingQuery;
use super::key_index::{TupleIds, format_tuple_ids};
use super::lookup::LoadedLookup;
use super::pipeline;
use super::ranges::SegmentPartitioner;
use super::select::{self, SelectColumns};
use crate::error::PgError;
use crate::postgres::capture::table_log::LogColumn;
use crate::postgres::catalog::source_schema::SourceSchema;

const IS_ADDED: &str = "\"cubegate added\"";

/// Up to this many entries are joined to the lookups by index.
pub const MAX_INDEX_JOIN_ENTRIES: u64 = 2000;
/// For a query with an `entry_limit`, since the planner cannot know how few entries are new.
pub const INDEX_JOIN_SETTINGS: &str = "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off";

pub struct DeltaQuery {
    pub sql: String,
    pub(super) decoder: Arc<DeltaDecoder>,
}

/// Turns the rows of a [`DeltaQuery`] into chunks.
pub struct DeltaDecoder {
    pub(super) plan: Arc<ExtractPlan>,
    pub(super) lookups: Vec<LoadedLookup>,
    /// The boolean column that tells an added row from a removed one.
    pub(super) is_added_column: usize,
}

pub struct DeltaQueryBuilder<'a> {
    pub model: &'a Model,
    /// Its logs hold every column that the cube uses.
    pub source_schema: &'a SourceSchema,
    /// SQL for the snapshot after which fact rows are read.
    pub fact_cursor: String,
    /// The lookups that are joined as of an earlier snapshot, each with SQL for that snapshot.
    pub lookup_cursors: Vec<(TableId, String)>,
    /// At most this many fact entries are read, and joined one by one.
    pub entry_limit: Option<u64>,
    /// Adds the second term.
    pub is_move: bool,
    /// A superset of the fact rows that the second term has to read, if it is known.
    pub moved_rows: Option<TupleIds>,
    /// Restricts the rows to its ranges, and keeps those of different ranges apart.
    pub partitioner: Option<&'a SegmentPartitioner>,
}

impl DeltaDecoder {
    /// A decoder of single rows, which it joins as a build does. It holds the lookups as of the snapshot of `client`, but for
    /// those that are large beside `row_count` rows.
    pub async fn load(
        client: &Client,
        model: &Arc<Model>,
        row_count: u64,
        memory: &Arc<MemoryManager>,
    ) -> Result<Arc<DeltaDecoder>, PgError> {
        let mut columns = SelectColumns::default();
        let is_added_column = columns.add(IS_ADDED.to_owned());
        let plan = ExtractPlan::for_native_engine(client, (model, row_count), memory, columns).await?;
        let (plan, own_model) = (Arc::new(plan), Arc::clone(model));
        let (read, own_plan) = (async |sender| plan.send_lookups(client, &sender).await, Arc::clone(&plan));
        let lookups = pipeline::run_pipeline(client, model, read, move |mut receiver, _| {
            own_plan.read_lookups(&mut receiver, &own_model)
        })
        .await?;
        Ok(Arc::new(DeltaDecoder { plan, lookups, is_added_column }))
    }
}

impl DeltaQueryBuilder<'_> {
    /// A query for the rows that `decoder` takes. No lookup may be pending, or have changed since `decoder` was loaded.
    pub fn build_for_decoder(&self, decoder: &Arc<DeltaDecoder>) -> DeltaQuery {
        let RowSource::Rows(columns_sql, tables) = &decoder.plan.source else {
            unreachable!("a loaded decoder takes single rows")
        };
        let facts = self.format_logged_rows(TableId::FACT, &self.fact_cursor, self.entry_limit);
        let source = self.format_source(&facts, &select::format_left_joins(self.model, tables.iter().copied()));
        DeltaQuery { sql: format!("SELECT {columns_sql} FROM {source}"), decoder: Arc::clone(decoder) }
    }

    /// For each pending lookup, the lookup of the fact table that leads to it, and a query for the keys of that one which
    /// reach a change. `None` if a pending lookup is reached by several foreign keys of the fact table.
    pub fn list_changed_key_queries(&self) -> Option<Vec<(TableId, String)>> {
        let format_query = |(lookup, cursor): &(TableId, String)| {
            let mut path = self.model.with_parents([*lookup].into()).into_iter().skip(1);
            let (root, descendants) = (path.next()?, path.collect::<Vec<_>>());
            let (table, mut parents) =
                (self.model.table(root), descendants.iter().flat_map(|&id| self.model.list_parents(id)));
            let source = match descendants.split_last() {
                _ if parents.any(|parent| parent == TableId::FACT) => return None,
                None => format!("{} AS {}", format_changes_name(root), quote::identifier(&table.alias)),
                Some((_, parents)) => format!(
                    "{}{} WHERE {}",
                    select::format_table(table),
                    select::format_left_joins(self.model, parents.iter().copied()),
                    self.format_reaches_change(*lookup)
                ),
            };
            let columns: Vec<_> = table.keys.iter().map(|key| select::format_column(table, &key.column)).collect();
            Some((
                root,
                format!(
                    "WITH {} SELECT {} FROM {source}",
                    self.format_net_changes(*lookup, cursor),
                    columns.join(", ")
                ),
            ))
        };
        self.lookup_cursors.iter().map(format_query).collect()
    }

    /// A query whose rows the warehouse has joined and grouped.
    pub fn build(&self) -> DeltaQuery {
        let model = self.model;
        let segment_key = self.partitioner.and_then(|partitioner| partitioner.format_segment_key(model));
        let measures: Vec<_> = model.measure_ids().collect();
        let mut grouping = GroupingQuery::new(
            model,
            model.dimension_ids(),
            &measures,
            segment_key.into_iter().chain([IS_ADDED.to_owned()]),
        );
        let is_added_column = grouping.columns.add(IS_ADDED.to_owned());
        let partition = select::format_partition_column(model).filter(|_| self.partitioner.is_some());
        let partition_column = partition.map(|column| grouping.columns.add(format!("pg_catalog.max({column})")));
        let format_groups = |facts: &str, joins: &str| grouping.format_query(&self.format_source(facts, joins));
        let mut ctes: Vec<_> =
            self.lookup_cursors.iter().map(|(lookup, cursor)| self.format_net_changes(*lookup, cursor)).collect();
        let old_joins: String = model.table_ids().skip(1).map(|lookup| self.format_old_join(lookup)).collect();
        let logged_facts = self.format_logged_rows(TableId::FACT, &self.fact_cursor, self.entry_limit);
        let query = match self.is_move && !self.lookup_cursors.is_empty() {
            false => format_groups(&logged_facts, &old_joins),
            true => {
                ctes.push(self.format_moved_facts());
                let [removed, added] =
                    [false, true].map(|is_added| format!("SELECT {is_added} AS {IS_ADDED}, * FROM \"cubegate moved\""));
                let new_joins = select::format_left_joins(model, model.table_ids());
                format!(
                    "({}) UNION ALL ({})",
                    format_groups(&format!("{logged_facts} UNION ALL {removed}"), &old_joins),
                    format_groups(&added, &new_joins)
                )
            }
        };
        let sql = if ctes.is_empty() { query } else { format!("WITH {}\n{query}", ctes.join(",\n")) };
        let plan =
            Arc::new(ExtractPlan::from_groups(RowSource::Groups(sql.clone()), partition_column, grouping.decoders));
        DeltaQuery { sql, decoder: Arc::new(DeltaDecoder { plan, lookups: Vec::new(), is_added_column }) }
    }

    fn format_range_filter(&self) -> String {
        self.partitioner.map_or("true".to_owned(), |it| select::format_range_filter(self.model, it.ranges()))
    }

    /// What follows `FROM`, for the rows of the query `facts` in place of the fact table's.
    fn format_source(&self, facts: &str, joins: &str) -> String {
        let alias = quote::identifier(&self.model.table(TableId::FACT).alias);
        let (facts, range_filter) = (format!("({facts}) AS {alias}"), self.format_range_filter());
        let check = select::format_single_match_check(self.model, &facts, joins, &range_filter);
        format!("{facts}{joins} WHERE {range_filter} AND {check} AND {}", select::format_filter(self.model))
    }

    fn list_columns(&self, table: TableId) -> impl Iterator<Item = &LogColumn> {
        self.source_schema.logs[table.index()].used_columns.iter().flatten()
    }

    /// Each item is preceded by a comma.
    fn format_column_list(&self, table: TableId, qualifier: &str) -> String {
        self.list_columns(table).map(|column| format!(", {}", quote::qualified(qualifier, &column.name))).collect()
    }

    /// A query for the old and new rows of the entries after `cursor`: [`IS_ADDED`], then the used columns. An update that
    /// changes none of those gives no row.
    fn format_logged_rows(&self, table: TableId, cursor: &str, limit: Option<u64>) -> String {
        let entries = self.source_schema.logs[table.index()].format_unseen_entries(cursor);
        let limit = limit.map(|limit| format!(" LIMIT {limit}")).unwrap_or_default();
        let relations = self.source_schema.relations.iter().filter(|it| it.table == table && it.stores_rows());
        let relations = relations.map(|relation| relation.oid.to_string()).collect::<Vec<_>>().join(",");
        let format_value = |column: &LogColumn| {
            let value = format!(
                "CASE WHEN is_added THEN {} ELSE {} END",
                column.format_log_name('n'),
                column.format_log_name('o')
            );
            format!(", {}", column.format_restored_value(&value))
        };
        let [old_row, new_row] = ['o', 'n']
            .map(|side| self.list_columns(table).map(|it| it.format_log_name(side)).collect::<Vec<_>>().join(", "));
        // A partition that has come and gone between two probes has entries, and no rows.
        format!(
            "SELECT is_added AS {IS_ADDED}{} FROM ({entries}{limit}) AS entries, (VALUES (false), (true)) AS sides (is_added)
             WHERE relation OPERATOR(pg_catalog.=) ANY ('{{{relations}}}'::pg_catalog.oid[]) AND CASE
                 WHEN change OPERATOR(pg_catalog.=) 'U' THEN pg_catalog.record_image_ne(ROW({old_row}), ROW({new_row}))
                 WHEN is_added THEN change OPERATOR(pg_catalog.=) 'I' ELSE change OPERATOR(pg_catalog.=) 'D' END",
            self.list_columns(table).map(format_value).collect::<String>()
        )
    }

    /// A CTE with the rows that `lookup` has gained and lost since `cursor`.
    fn format_net_changes(&self, lookup: TableId, cursor: &str) -> String {
        let (columns, rows) = (self.format_column_list(lookup, "r"), self.format_logged_rows(lookup, cursor, None));
        let weighted_rows = format!(
            r#"SELECT CASE WHEN {IS_ADDED} THEN 1 ELSE '-1' END AS "cubegate weight"{columns} FROM ({rows}) AS r"#
        );
        format!(
            r#"{} AS MATERIALIZED (SELECT "cubegate total" OPERATOR(pg_catalog.>) 0 AS {IS_ADDED}, * FROM ({}) AS r)"#,
            format_changes_name(lookup),
            format_totals(&columns, &weighted_rows)
        )
    }

    /// The equalities of the join of `lookup`, between the alias `left` and the columns that `format_right` gives.
    fn format_key_match(&self, lookup: TableId, left: &str, format_right: impl Fn(&JoinKey) -> String) -> String {
        let equalities = self
            .model
            .table(lookup)
            .keys
            .iter()
            .map(|key| format!("{} = {}", quote::qualified(left, &key.column), format_right(key)));
        equalities.collect::<Vec<_>>().join(" AND ")
    }

    fn format_parent_match(&self, lookup: TableId, left: &str) -> String {
        self.format_key_match(lookup, left, |key| {
            select::format_column(self.model.table(key.parent), &key.parent_column)
        })
    }

    fn format_old_join(&self, lookup: TableId) -> String {
        if self.lookup_cursors.iter().all(|(pending, _)| *pending != lookup) {
            return select::format_left_joins(self.model, [lookup]);
        }
        let (table, changes) = (self.model.table(lookup), format_changes_name(lookup));
        let (current, changed) = ("cubegate current", "cubegate changed");
        if let Some(condition) = &table.condition {
            let (alias, condition) = (quote::identifier(&table.alias), select::format_expression(condition));
            return format!(
                " LEFT JOIN ({}) AS {alias} ON {} AND {condition}",
                self.format_old_rows(lookup),
                self.format_parent_match(lookup, &table.alias)
            );
        }
        // With the join's condition inside, each branch can use an index. That is slower than hashing for many rows.
        let format_branch_filter = |alias| {
            if self.entry_limit.is_some() { self.format_parent_match(lookup, alias) } else { "true".to_owned() }
        };
        format!(
            r#" LEFT JOIN LATERAL (
                SELECT{} FROM {} AS "{current}" WHERE {} AND NOT EXISTS (SELECT FROM {changes} AS "{changed}" WHERE "{changed}".{IS_ADDED} AND {})
                UNION ALL SELECT{} FROM {changes} AS "{changed}" WHERE {} AND NOT "{changed}".{IS_ADDED}
            ) AS {} ON {}"#,
            &self.format_column_list(lookup, current)[1..],
            quote::qualified(&table.schema, &table.name),
            format_branch_filter(current),
            self.format_key_match(lookup, changed, |key| quote::qualified(current, &key.column)),
            &self.format_column_list(lookup, changed)[1..],
            format_branch_filter(changed),
            quote::identifier(&table.alias),
            self.format_parent_match(lookup, &table.alias)
        )
    }

    /// A query for the rows that `lookup` had at its cursor, where a key can have several.
    fn format_old_rows(&self, lookup: TableId) -> String {
        let (table, changes, columns) =
            (self.model.table(lookup), format_changes_name(lookup), self.format_column_list(lookup, "r"));
        let is_changed = self.format_key_match(lookup, "c", |key| quote::qualified("r", &key.column));
        let current_rows = format!("FROM {} AS r WHERE", quote::qualified(&table.schema, &table.name));
        format!(
            r#"SELECT{0} {current_rows} NOT EXISTS (SELECT FROM {changes} AS c WHERE {is_changed})
            UNION ALL SELECT{0} FROM ({1}) AS r, pg_catalog.generate_series(1, "cubegate total") AS "cubegate copy""#,
            &columns[1..],
            format_totals(
                &columns,
                &format!(
                    r#"SELECT 1 AS "cubegate weight"{columns} {current_rows} EXISTS (SELECT FROM {changes} AS c WHERE {is_changed})
                UNION ALL SELECT OPERATOR(pg_catalog.-) "cubegate total"{columns} FROM {changes} AS r"#
                )
            )
        )
    }

    /// A CTE with the fact rows that reach a changed key. The first changed lookup on a row's path is reached by the same
    /// key before and after, so following the current rows finds them all.
    fn format_moved_facts(&self) -> String {
        let (model, fact) = (self.model, self.model.table(TableId::FACT));
        let lookups = || self.lookup_cursors.iter().map(|(lookup, _)| *lookup);
        let parents = model.with_parents(lookups().flat_map(|lookup| model.list_parents(lookup)).collect());
        let columns = &self.format_column_list(TableId::FACT, &fact.alias)[1..];
        let source = self.moved_rows.as_ref().map_or_else(
            || select::format_table(fact),
            |rows| {
                let alias = quote::identifier(&fact.alias);
                let relations = self.source_schema.relations.iter().filter(|it| it.table == TableId::FACT);
                let scans = relations.filter_map(|relation| {
                    let tuple_ids = format_tuple_ids(rows.get(&relation.oid)?);
                    Some(format!(
                        "SELECT{columns} FROM ONLY {} AS {alias} WHERE ctid OPERATOR(pg_catalog.=) ANY ({tuple_ids})",
                        relation.name
                    ))
                });
                let union = scans.reduce(|sql, scan| sql + " UNION ALL " + &scan);
                format!(
                    "({}) AS {alias}",
                    union.unwrap_or_else(|| format!("SELECT{columns} FROM {} WHERE false", select::format_table(fact)))
                )
            },
        );
        format!(
            r#""cubegate moved" AS MATERIALIZED (SELECT{columns} FROM {source}{} WHERE {} AND {})"#,
            select::format_left_joins(model, parents),
            self.format_range_filter(),
            select::format_disjunction(lookups().map(|lookup| self.format_reaches_change(lookup)))
        )
    }

    fn format_reaches_change(&self, lookup: TableId) -> String {
        let (changes, alias) = (format_changes_name(lookup), "cubegate changed");
        format!(r#"EXISTS (SELECT FROM {changes} AS "{alias}" WHERE {})"#, self.format_parent_match(lookup, alias))
    }
}

fn format_changes_name(lookup: TableId) -> String {
    format!("\"cubegate changes {}\"", lookup.0)
}

/// Each distinct row of `weighted_rows` whose weights do not add up to zero, with that total. `columns` are of the alias `r`.
/// Rows are compared in binary, because equal values can print differently.
fn format_totals(columns: &str, weighted_rows: &str) -> String {
    format!(
        r#"SELECT DISTINCT ON ("cubegate row") "cubegate total"{columns}
        FROM (SELECT *, pg_catalog.sum("cubegate weight") OVER (PARTITION BY "cubegate row") AS "cubegate total"
              FROM (SELECT *, pg_catalog.record_send(ROW(0{columns})) AS "cubegate row" FROM ({weighted_rows}) AS r) AS r) AS r
        WHERE "cubegate total" OPERATOR(pg_catalog.<>) 0"#
    )
}
