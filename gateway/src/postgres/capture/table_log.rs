//! The log of one table, which all cubes of a metastore share: its name, its columns and its state in the catalog.
//!
//! An entry is one changed row, with an old and a new value for each logged column. A cube adds the columns that it uses
//! and never drops one, so installing a cube needs no knowledge of the others.

use bytes::Buf;
use cubegate_engine::lexer::quote;
use cubegate_engine::model::Table;
use cubegate_metastore::CubeId;
use ring::digest::{SHA256, digest};
use tokio_postgres::types::Type;
use tokio_postgres::{Client, Row};

use super::trigger_functions::{self, FUNCTION_SUFFIXES};
use crate::error::PgError;

/// At this size the triggers stop logging, and the table's cubes are rebuilt.
pub const MAX_LOG_BYTES: u64 = 1 << 30;
/// Twice this many values fit in one row of a log, whatever their types.
const MAX_LOGGED_COLUMNS: usize = 100;

/// The values of a log's column `change`. Any other value means that any row of the relation may have changed.
pub mod change {
    pub const INSERT: u8 = b'I';
    pub const UPDATE: u8 = b'U';
    pub const DELETE: u8 = b'D';
    /// Rows have been inserted without entries, into the block group of `position`.
    pub const BULK_INSERT: u8 = b'B';
}

pub struct TableLog {
    /// What the names of its table, functions and triggers start with.
    pub prefix: String,
    pub table_oid: u32,
    /// The columns that the cube uses, in the order of `Model::collect_used_columns`. `None` if a log cannot hold one.
    pub used_columns: Vec<Option<LogColumn>>,
    /// Those, and the columns that are logged for other cubes.
    pub(super) logged_columns: Vec<LogColumn>,
    /// The value columns that the log has now.
    pub(super) existing_names: Vec<String>,
    /// The OID of the log, if it exists.
    pub oid: Option<u32>,
    /// Differs once the log is truncated, renamed or made anew. `None` unless it can be read.
    pub identity: Option<String>,
    /// Whether the functions log all of `logged_columns`, and are as they were installed.
    pub has_current_functions: bool,
    /// The table has row security. A member of `pg_read_all_data` could read hidden rows from a log without it, so until the
    /// log has it too, the triggers log no values. Otherwise the log must not have it, which would fail `pg_dump`.
    pub(super) needs_row_security: bool,
    has_row_security: bool,
}

#[derive(Clone, Debug)]
pub struct LogColumn {
    pub name: String,
    pub(super) number: i16,
    pub(super) type_oid: u32,
    log_type_oid: u32,
    pub(super) log_type_sql: String,
    /// It is logged by its type's output function.
    pub(super) is_text: bool,
    /// Its own type, if the log has another.
    cast_sql: Option<String>,
    collation_sql: Option<String>,
    /// It is an integer, or a numeric with a declared scale.
    pub has_fixed_scale: bool,
}

/// A cube ID of the metastore that the name `prefix` belongs to. The names of format version 1 start alike.
pub fn parse_instance(prefix: &str) -> Option<CubeId> {
    Some(CubeId(i64::from_str_radix(prefix.strip_prefix("cubegate_")?.get(..8)?, 16).ok()? << 32))
}

/// It is made of the metastore that has given out `cube` and of the table's name. An OID would differ in a restored dump,
/// and `pg_restore --clean` would then not find the objects that it wants to drop.
pub fn format_table_prefix(cube: CubeId, table: &Table) -> String {
    let digest = digest(&SHA256, quote::qualified(&table.schema, &table.name).as_bytes());
    format!("cubegate_{:08x}_{:016x}_", cube.0 >> 32, digest.as_ref().get_u64())
}

impl TableLog {
    /// `required_names` includes `used_names`, and has more if the cube joins the table twice.
    pub async fn read(
        client: &Client,
        prefix: String,
        table_oid: u32,
        used_names: &[&str],
        required_names: &[&str],
    ) -> Result<TableLog, PgError> {
        let (log_name, function_names) =
            (format!("{prefix}log"), FUNCTION_SUFFIXES.map(|suffix| format!("{prefix}{suffix}")).to_vec());
        let state_sql = include_str!("../sql/log_state.sql")
            .replace("{intact_function_count}", &trigger_functions::format_intact_count("$3"));
        let column_rows =
            client.query_typed(include_str!("../sql/log_columns.sql"), &[(&table_oid, Type::OID)]).await?;
        let state = client
            .query_typed_one(
                &state_sql,
                &[(&log_name, Type::NAME), (&table_oid, Type::OID), (&function_names, Type::NAME_ARRAY)],
            )
            .await?;
        let existing_names: Vec<String> = state.get("columns");
        let mut free_slots = MAX_LOGGED_COLUMNS.saturating_sub(existing_names.len() / 2);
        let is_logged = |column: &LogColumn| {
            existing_names.contains(&column.format_log_name('o'))
                || (required_names.contains(&column.name.as_str())
                    && free_slots.checked_sub(1).inspect(|&rest| free_slots = rest).is_some())
        };
        let logged_columns: Vec<_> = column_rows.iter().filter_map(LogColumn::from_row).filter(is_logged).collect();
        let mut log = TableLog {
            prefix,
            table_oid,
            used_columns: used_names
                .iter()
                .map(|name| logged_columns.iter().find(|it| it.name == *name).cloned())
                .collect(),
            logged_columns,
            existing_names,
            oid: state.get("oid"),
            identity: state.get("identity"),
            has_current_functions: false,
            needs_row_security: state.get("needs_row_security"),
            has_row_security: state.get("has_row_security"),
        };
        let bodies: Vec<String> = state.get("bodies");
        log.has_current_functions = state.get::<_, i64>("intact_function_count") == FUNCTION_SUFFIXES.len() as i64
            && trigger_functions::list_functions(&log).iter().all(|function| bodies.contains(&function.body));
        Ok(log)
    }

    /// Without its schema.
    pub fn format_name(&self) -> String {
        format!("{}log", self.prefix)
    }

    pub fn format_qualified_name(&self) -> String {
        format!("cubegate_tracking.{}log", self.prefix)
    }

    pub fn list_function_names(&self) -> impl Iterator<Item = String> {
        FUNCTION_SUFFIXES.iter().map(|suffix| format!("{}{suffix}", self.prefix))
    }

    pub fn has_wrong_row_security(&self) -> bool {
        self.needs_row_security != self.has_row_security
    }

    pub fn has_used_columns(&self) -> bool {
        self.used_columns.iter().flatten().all(|column| self.existing_names.contains(&column.format_log_name('o')))
    }

    pub fn find_used_column(&self, name: &str) -> Option<&LogColumn> {
        self.used_columns.iter().flatten().find(|column| column.name == name)
    }

    /// A query for the entries that the snapshot `seen_sql` does not see.
    pub fn format_unseen_entries(&self, seen_sql: &str) -> String {
        // Scanning from the snapshot's xmin would read all that was logged since the oldest open transaction began. Without
        // the upper bound, the planner expects a third of the log where `seen_sql` is not a constant.
        format!(
            "SELECT * FROM {0} WHERE xid OPERATOR(pg_catalog.>=) pg_catalog.pg_snapshot_xmax({seen_sql})
                 AND xid OPERATOR(pg_catalog.<=) '{1}'::pg_catalog.xid8
             UNION ALL SELECT * FROM {0} WHERE xid OPERATOR(pg_catalog.=) ANY (ARRAY(SELECT pg_catalog.pg_snapshot_xip({seen_sql})))",
            self.format_qualified_name(),
            u64::MAX
        )
    }
}

impl LogColumn {
    fn from_row(row: &Row) -> Option<LogColumn> {
        Some(LogColumn {
            log_type_oid: row.get::<_, Option<u32>>("log_type")?,
            name: row.get("name"),
            number: row.get("attnum"),
            type_oid: row.get("type"),
            log_type_sql: row.get("log_type_sql"),
            is_text: row.get("is_text"),
            cast_sql: row.get("cast_sql"),
            collation_sql: row.get("collation_sql"),
            has_fixed_scale: row.get("has_fixed_scale"),
        })
    }

    /// The log's column for the old value if `side` is `o`, and for the new one if it is `n`.
    pub fn format_log_name(&self, side: char) -> String {
        format!("{side}{}_{}", self.number, self.log_type_oid)
    }

    /// Whether an entry's old and new values differ in any bit. Equal values of most types can print differently.
    pub(super) fn format_is_changed(&self) -> String {
        let [old, new] = ['o', 'n'].map(|side| self.format_log_name(side));
        let exact_types = [
            Type::BOOL,
            Type::INT2,
            Type::INT4,
            Type::INT8,
            Type::DATE,
            Type::TIMESTAMP,
            Type::TIMESTAMPTZ,
            Type::UUID,
            Type::TEXT,
        ];
        // This operator is several times as fast.
        match exact_types.iter().any(|ty| ty.oid() == self.log_type_oid) {
            true => format!("{old} IS DISTINCT FROM {new}"),
            false => format!("record_image_ne(ROW({old}), ROW({new}))"),
        }
    }

    /// A select list item that gives `value_sql`, a logged value, the name, type and collation of the table's column.
    pub fn format_restored_value(&self, value_sql: &str) -> String {
        let cast = self.cast_sql.as_ref().map(|sql| format!("::{sql}")).unwrap_or_default();
        let collation = self.collation_sql.as_ref().map(|sql| format!(" COLLATE {sql}")).unwrap_or_default();
        format!("({value_sql}){cast}{collation} AS {}", quote::identifier(&self.name))
    }
}
