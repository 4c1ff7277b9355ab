//! Reads the PostgreSQL catalog data that the planner needs, using the service account.

use std::sync::Arc;

use cubegate_engine::catalog::{Catalog, ColumnInfo, Policy, Routine, TableInfo, Volatility};
use cubegate_engine::lexer::keywords::KeywordSet;
use cubegate_engine::lexer::{self, Token};
use cubegate_engine::value::Type;
use deadpool_postgres::Object;
use foldhash::HashMap;
use tokio::sync::OnceCell;
use tokio_postgres::Row;

use crate::error::{PgError, SqlState};
use crate::postgres::functions::IS_MANAGED_AGGREGATE_SQL;

/// Printing a policy or a view locks its tables. One that a migration holds must not delay queries on the others.
const BEGIN_DEPARSE_SQL: &str = "BEGIN; SET LOCAL lock_timeout = '20ms'";

/// The words of the policies that access rules install beside their filters. A condition made of nothing else depends
/// only on the role and on catalog rows that the catalog version covers.
static CATALOG_CONDITION_WORDS: KeywordSet = KeywordSet::new(
    "select case when then else end not exists from where and or any all array as true false pg_policy pg_attribute p a \
    polrelid polpermissive polname attrelid attname attnum attisdropped has_table_privilege has_column_privilege lateral \
    row_security_active pg_has_role polroles unnest starts_with is null current_user regclass oid name text boolean bool ?column?",
);

/// A child of a plain table may have dropped a NOT NULL, a foreign table's is not enforced, and one can be NOT VALID.
/// A unique index does not cover the children of a plain table.
const COLUMNS_SQL: &str = "
    WITH RECURSIVE columns AS (
        SELECT a.attrelid, a.attnum, a.atttypid AS base FROM pg_attribute a
        WHERE a.attrelid = ANY($1) AND a.attnum > 0 AND NOT a.attisdropped
        UNION ALL
        SELECT c.attrelid, c.attnum, t.typbasetype FROM columns c JOIN pg_type t ON t.oid = c.base AND t.typtype = 'd'
    )
    SELECT r.oid, n.nspname::text, r.relname::text, a.attname::text, c.base, t.typtype = 'e',
        a.atttypid, a.atttypmod, a.attcollation, coalesce(l.collisdeterministic, true),
        a.attnotnull AND (r.relkind = 'p' OR (r.relkind = 'r' AND NOT r.relhassubclass))
            AND NOT EXISTS (SELECT FROM pg_constraint k WHERE k.conrelid = r.oid AND k.contype = 'n' AND NOT k.convalidated),
        (r.relkind = 'p' OR NOT r.relhassubclass) AND EXISTS (
            SELECT FROM pg_index i JOIN pg_opclass o ON o.oid = i.indclass[0]
            WHERE (i.indrelid, i.indnkeyatts, i.indkey[0], i.indcollation[0]) = (r.oid, 1, a.attnum, a.attcollation)
                AND i.indisunique AND i.indisvalid AND i.indimmediate AND i.indpred IS NULL AND o.opcdefault)
    FROM columns c
        JOIN pg_type t ON t.oid = c.base AND t.typtype <> 'd'
        JOIN pg_attribute a USING (attrelid, attnum)
        JOIN pg_class r ON r.oid = a.attrelid
        JOIN pg_namespace n ON n.oid = r.relnamespace
        LEFT JOIN pg_collation l ON l.oid = a.attcollation
    ORDER BY r.oid, a.attnum";

/// A policy without USING lets no row be read and hides none. Only a plain table's rows stay the same until a commit.
const POLICIES_SQL: &str = "
    SELECT polrelid, p.oid, polpermissive, polroles, polname::text, EXISTS (
        SELECT FROM pg_depend d JOIN pg_class c ON c.oid = refobjid
        WHERE (d.classid, d.objid, d.refclassid) = (p.tableoid, p.oid, c.tableoid) AND c.oid <> polrelid
            AND (relkind NOT IN ('r', 'm') OR relrowsecurity OR relhassubclass))
        OR polqual::text ~ ':relid ([1-9]\\d{0,3}|1[0-5]\\d{3}) '
    FROM pg_policy p WHERE polrelid = ANY($1) AND polcmd IN ('r', '*') AND polqual IS NOT NULL ORDER BY p.oid";
const POLICY_TEXTS_SQL: &str = "SELECT oid, pg_get_expr(polqual, polrelid) FROM pg_policy WHERE polrelid = $1";

const BUILT_IN_ROUTINES_SQL: &str = "
    SELECT proname::text, n.nspname::text, max(provolatile::text), bool_or(prokind = 'a'), bool_or(proretset), false, false, false, false
    FROM pg_proc p JOIN pg_namespace n ON n.oid = pronamespace WHERE p.oid < 16384 AND nspname = 'pg_catalog' GROUP BY 1, 2";

const CUSTOM_CASTS_SQL: &str = "
    SELECT EXISTS (SELECT FROM pg_cast c JOIN pg_type s ON s.oid = c.castsource
        WHERE c.oid >= 16384 AND c.casttarget < 16384 AND (c.castsource < 16384 OR s.typtype = 'e')),
        current_setting('server_version_num')::int";

/// They are read once for each major version of the server.
#[derive(Default)]
pub struct BuiltInRoutines(parking_lot::Mutex<HashMap<i32, Arc<OnceCell<RoutinesByName>>>>);

type RoutinesByName = Arc<HashMap<String, Routine>>;

impl BuiltInRoutines {
    async fn get_or_load(&self, client: &Object, server_version: i32) -> Result<RoutinesByName, PgError> {
        let cell = Arc::clone(self.0.lock().entry(server_version / 10_000).or_default());
        let reading = async {
            let rows = client.query(BUILT_IN_ROUTINES_SQL, &[]).await?;
            Ok(Arc::new(rows.iter().map(|row| (row.get(0), decode_routine(row, true))).collect()))
        };
        cell.get_or_try_init(|| reading).await.cloned()
    }
}

/// The names that stand before a parenthesis.
pub fn list_called_names(tokens: &[Token]) -> Vec<String> {
    tokens
        .windows(2)
        .filter(|pair| pair[1].is("("))
        .filter_map(|pair| Some(pair[0].to_identifier()?.into_owned()))
        .collect()
}

/// The names after `COLLATE`, with their schemas.
pub fn list_collation_names(tokens: &[Token]) -> Vec<String> {
    let starts = (0..tokens.len()).filter(|&index| tokens[index].is("collate"));
    starts
        .flat_map(|index| tokens[index + 1..].iter().take(3))
        .filter_map(|it| Some(it.to_identifier()?.into_owned()))
        .collect()
}

/// Runs `printing` in a transaction of its own. `None` if a table was locked.
pub(super) async fn deparse_unless_locked<T>(
    client: &Object,
    deparse: impl Future<Output = Result<T, PgError>>,
) -> Result<Option<T>, PgError> {
    client.batch_execute(BEGIN_DEPARSE_SQL).await?;
    let deparsed = deparse.await;
    client.batch_execute("ROLLBACK").await?;
    match deparsed {
        Err(error) if error.code == SqlState::LOCK_NOT_AVAILABLE => Ok(None),
        deparsed => deparsed.map(Some),
    }
}

/// With the tables that have these OIDs, and the user-defined functions of these names. Also returns whether every
/// policy could be read. One that could not has no text, so the roles that it binds are forwarded.
pub async fn read_catalog(
    client: &Object,
    oids: &[u32],
    routine_names: &[String],
    built_in_routines: &BuiltInRoutines,
) -> Result<(Catalog, bool), PgError> {
    let routines_sql = include_str!("../sql/routines.sql").replace("{is_ours}", IS_MANAGED_AGGREGATE_SQL);
    let (columns, policies, routines, server) = tokio::try_join!(
        async { client.query(&client.prepare_cached(COLUMNS_SQL).await?, &[&oids]).await },
        async { client.query(&client.prepare_cached(POLICIES_SQL).await?, &[&oids]).await },
        async { client.query(&client.prepare_cached(&routines_sql).await?, &[&routine_names]).await },
        async { client.query_one(&client.prepare_cached(CUSTOM_CASTS_SQL).await?, &[]).await },
    )?;
    let built_in_routines = built_in_routines.get_or_load(client, server.get(1)).await?;
    let mut catalog = Catalog { has_custom_casts: server.get(0), built_in_routines, ..Catalog::default() };
    for row in columns {
        let table = || TableInfo { schema: row.get(1), name: row.get(2), columns: Vec::new(), policies: Vec::new() };
        catalog.tables.entry(row.get(0)).or_insert_with(table).columns.push(decode_column(&row));
    }
    let mut is_complete = true;
    for (oid, table) in &mut catalog.tables {
        let rows: Vec<&Row> = policies.iter().filter(|row| row.get::<_, u32>(0) == *oid).collect();
        if !rows.is_empty() {
            let deparsed =
                deparse_unless_locked(client, async { Ok(client.query(POLICY_TEXTS_SQL, &[oid]).await?) }).await?;
            is_complete &= deparsed.is_some();
            // A text is NULL when the table was dropped while this was read. The catalog version has then moved.
            let mut texts: HashMap<u32, Option<String>> =
                deparsed.iter().flatten().map(|row| (row.get(0), row.get(1))).collect();
            table.policies = rows
                .into_iter()
                .map(|row| decode_policy(row, texts.remove(&row.get(1)).flatten().unwrap_or_default()))
                .collect();
        }
    }
    for row in routines {
        catalog.user_routines.entry(row.get(0)).or_default().push(decode_routine(&row, false));
    }
    Ok((catalog, is_complete))
}

fn decode_policy(row: &Row, using: String) -> Policy {
    let name: &str = row.get(4);
    // The server prints an alias that is used twice as `p_1`.
    let is_known_word = |token: Token| {
        token.to_identifier().is_none_or(|word| {
            CATALOG_CONDITION_WORDS.contains(word.trim_end_matches(|it: char| it == '_' || it.is_ascii_digit()))
        })
    };
    let reads_only_catalog = (name == "cubegate_allow_all" || name.starts_with("cubegate_guard_"))
        && !using.is_empty()
        && lexer::tokenize(&using).all(is_known_word);
    let is_volatile = !reads_only_catalog && row.get(5);
    let using = if reads_only_catalog { replace_error_with_false(using) } else { using };
    Policy { oid: row.get(1), permissive: row.get(2), roles: row.get(3), using, reads_only_catalog, is_volatile }
}

/// A guard raises its error by casting the text after `THEN` to boolean.
fn replace_error_with_false(mut condition: String) -> String {
    let message = lexer::tokenize(&condition).skip_while(|token| !token.is("then")).nth(1);
    if let Some(span) = message.map(|token| token.start..token.end()) {
        condition.replace_range(span, "'false'");
    }
    condition
}

fn decode_column(row: &Row) -> ColumnInfo {
    let ty = if row.get(5) { Some(Type::Enum(row.get(4))) } else { Type::from_oid(row.get(4)) };
    let has_variants = |ty: Type| {
        ty.is_float()
            || matches!(ty, Type::Numeric | Type::Interval)
            || (ty == Type::Bpchar && row.get::<_, i32>(7) < 0)
    };
    ColumnInfo {
        name: row.get::<_, &str>(3).into(),
        ty,
        type_signature: (row.get(6), row.get(7), row.get(8)),
        equal_means_identical: row.get(9) && !ty.is_none_or(has_variants),
        not_null: row.get(10),
        is_unique: row.get(11),
    }
}

fn decode_routine(row: &Row, built_in: bool) -> Routine {
    let volatility = match row.get(2) {
        "i" => Volatility::Immutable,
        "s" => Volatility::Stable,
        _ => Volatility::Volatile,
    };
    Routine {
        schema: row.get(1),
        is_built_in: built_in,
        volatility,
        is_aggregate: row.get(3),
        returns_set: row.get(4),
        is_installed: row.get(5),
        overlaps_built_in: row.get(6),
        takes_built_in_types: row.get(7),
        takes_numbers: row.get(8),
    }
}
