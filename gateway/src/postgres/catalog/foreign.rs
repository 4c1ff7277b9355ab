//! Tables whose rows are stored outside PostgreSQL's own heap: foreign tables, and TimescaleDB and Citus tables.
//!
//! A foreign data wrapper may push filters and aggregates down to the remote server, which evaluates them with its own
//! semantics. A cube uses PostgreSQL's semantics. So a cube may read only through a wrapper that pushes nothing down,
//! or through `postgres_fdw` if the remote columns compare like the local ones.

use cubegate_engine::lexer::quote;
use cubegate_engine::model::Model;
use tokio_postgres::Client;

use super::source_schema::{ServerInfo, SourceSchema};
use crate::error::{PgError, SqlState};

/// The foreign tables that a scan of the relations `$1` reads, and the handler of each one's wrapper. A scan of a
/// materialized view reads none.
const FOREIGN_TABLES_SQL: &str = "
    WITH RECURSIVE reached (oid) AS (
        SELECT unnest($1::oid[])
        UNION
        SELECT source.oid FROM reached, LATERAL (
            SELECT inhrelid FROM pg_inherits WHERE inhparent = reached.oid
            UNION ALL
            SELECT d.refobjid FROM pg_class c JOIN pg_rewrite r ON r.ev_class = c.oid AND r.ev_type = '1'
            JOIN pg_depend d ON d.classid = r.tableoid AND d.objid = r.oid AND d.refclassid = c.tableoid
            WHERE c.oid = reached.oid AND c.relkind = 'v') AS source (oid))
    SELECT ftrelid, ftrelid::regclass::text AS name, fdwname::text, coalesce(prosrc, '') AS handler
    FROM reached JOIN pg_foreign_table ON ftrelid = reached.oid JOIN pg_foreign_server s ON s.oid = ftserver
        JOIN pg_foreign_data_wrapper w ON w.oid = srvfdw LEFT JOIN pg_proc p ON p.oid = fdwhandler
    ORDER BY 1";

/// The string columns of the table `$1`. With `$2`, only those of these names.
const STRING_COLUMNS_SQL: &str = "
    SELECT quote_ident(attname), attcollation::regcollation::text FROM pg_attribute
    WHERE attrelid = $1 AND attnum > 0 AND atttypid = ANY ('{text, varchar, bpchar}'::regtype[])
        AND ($2::text[] IS NULL OR attname = ANY ($2)) AND has_column_privilege(attrelid, attnum, 'SELECT')";

const HYPERTABLES_SQL: &str = "SELECT c.oid::regclass::text FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    JOIN _timescaledb_catalog.hypertable h ON (h.schema_name, h.table_name) = (nspname, relname) WHERE c.oid = ANY ($1)";
const CITUS_TABLES_SQL: &str =
    "SELECT logicalrelid::regclass::text FROM pg_dist_partition WHERE logicalrelid::oid = ANY ($1)";

/// Comparisons whose results tell collations apart by letter case, punctuation and digits.
const COMPARISONS: [(&str, &str, &str); 6] =
    [("a", "=", "A"), ("a", "<", "B"), ("A", "<", "a"), ("_b", "<", "a"), ("a c", "<", "ab"), ("10", "<", "9")];

const COPY_HINT: &str = "Copy it into a table or a materialized view, and define the cube on that.";

/// Why no cube may read `relations`, whatever its freshness.
pub async fn find_wrapper_error(client: &Client, relations: &[u32]) -> Result<Option<PgError>, PgError> {
    let rows = client.query(FOREIGN_TABLES_SQL, &[&relations]).await?;
    let unknown = rows.iter().find(|row| !matches!(row.get("handler"), "file_fdw_handler" | "postgres_fdw_handler"));
    Ok(unknown.map(|row| {
        let (table, wrapper): (&str, &str) = (row.get("name"), row.get("fdwname"));
        PgError::new(SqlState::FEATURE_NOT_SUPPORTED, format!("a cube cannot read the foreign table {table}"))
            .detail(format!("The wrapper {wrapper} may have the remote server compare and aggregate by its own rules."))
            .hint(COPY_HINT)
    }))
}

/// Why triggers on `tables` would miss writes: an extension sends those to chunks or shards.
pub async fn find_extension_error(
    client: &Client,
    server: &ServerInfo,
    tables: &[u32],
) -> Result<Option<PgError>, PgError> {
    let extensions = [
        (server.has_timescaledb, HYPERTABLES_SQL, "a TimescaleDB hypertable", "a continuous aggregate"),
        (server.has_citus, CITUS_TABLES_SQL, "a Citus table", "a rollup table"),
    ];
    for (_, sql, kind, alternative) in extensions.into_iter().filter(|(is_installed, ..)| *is_installed) {
        if let Some(table) = client.query_scalar::<String, _>(sql, &[&tables]).await?.pop() {
            let message = format!("cannot track changes to {table}: it is {kind}");
            return Ok(Some(PgError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).hint(format!(
                "Use WITH (freshness = '15 min') or WITH (freshness = 'manual'), which install nothing in the \
                 warehouse, or {alternative} instead of a cube."
            ))));
        }
    }
    Ok(None)
}

/// Fails if the remote server compares a string column of a `postgres_fdw` table otherwise than its local type says.
pub async fn verify_collations(client: &Client, model: &Model, source_schema: &SourceSchema) -> Result<(), PgError> {
    let is_through_view = source_schema.roots().any(|root| root.kind == "v");
    let used: Vec<&str> = model.table_ids().flat_map(|table| model.collect_used_columns(table)).collect();
    let roots: Vec<u32> = source_schema.roots().map(|root| root.oid).collect();
    for table in client.query(FOREIGN_TABLES_SQL, &[&roots]).await? {
        let (oid, name): (u32, &str) = (table.get("ftrelid"), table.get("name"));
        if table.get::<_, &str>("handler") != "postgres_fdw_handler" {
            continue;
        }
        for row in client.query(STRING_COLUMNS_SQL, &[&oid, &(!is_through_view).then_some(&used)]).await? {
            let (column, collation): (&str, &str) = (row.get(0), row.get(1));
            if !has_local_order(client, name, column, collation).await? || ignores_case(client, name, column).await? {
                let message = format!("the remote server compares column {column} of {name} by other rules");
                return Err(PgError::new(SqlState::COLLATION_MISMATCH, message)
                    .hint(format!("Declare the column with the remote column's type and collation. {COPY_HINT}")));
            }
        }
    }
    Ok(())
}

/// The empty prefix of a column has its collation, so the wrapper has the remote server evaluate the comparisons.
async fn has_local_order(client: &Client, table: &str, column: &str, collation: &str) -> Result<bool, PgError> {
    let agreements = COMPARISONS.map(|(left, operator, right)| {
        format!(
            "(left({column}, 0) || '{left}' {operator} '{right}') = ('{left}' COLLATE {collation} {operator} '{right}')"
        )
    });
    let sql = format!(
        "SELECT EXISTS (SELECT FROM {table} WHERE {}) OR NOT EXISTS (SELECT FROM {table} WHERE {column} IS NOT NULL)",
        agreements.join(" AND ")
    );
    Ok(client.query_one_scalar(&sql, &[]).await?)
}

/// Whether the remote type, such as `citext`, finds a value by another spelling.
async fn ignores_case(client: &Client, table: &str, column: &str) -> Result<bool, PgError> {
    let sql = format!(
        "SELECT CASE WHEN v = upper(v) THEN lower(v) ELSE upper(v) END
         FROM (SELECT {column}::text COLLATE \"C\" FROM {table} WHERE upper({column}) <> lower({column}) LIMIT 1) s (v)"
    );
    let Some(case_variant) = client.query_opt_scalar::<String, _>(&sql, &[]).await? else { return Ok(false) };
    let case_variant = quote::literal(&case_variant);
    let sql = format!(
        "WITH found AS MATERIALIZED (SELECT {column} FROM {table} WHERE {column} = {case_variant})
         SELECT EXISTS (SELECT FROM found WHERE {column} <> {case_variant})"
    );
    Ok(client.query_one_scalar(&sql, &[]).await?)
}
