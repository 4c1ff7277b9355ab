//! Checks on the client's upstream connection whether a statement would succeed, and how its names resolve.
//!
//! The statement is bound but not executed, which makes PostgreSQL check every privilege and describe the result. The
//! same round trip reads the session's settings, the OIDs that the statement's names resolve to, and the applicable
//! policies. The client controls name resolution, so every function, operator and type here is schema-qualified.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use cubegate_engine::catalog::{OtherColumns, Policy, RelationAccess};
use cubegate_engine::lexer::quote;
use cubegate_engine::miss::Miss;
use cubegate_engine::plan::PlanContext;
use cubegate_engine::sql::relations::{RelationName, find_relation_names};
use cubegate_engine::value::{FormatSettings, Type, parse_bool};

use super::access_probe::Privileges;
use super::execution_context::{IN_PIPELINE, SET_POLICY_SEARCH_PATH};
use super::planner_state::{PlanCacheEntry, PlannerState};
use super::request::NOT_UTF8;
use super::session_probe::SessionProbeQuery;
use super::time_zones::TimeZoneCache;
use super::{RouteError, RouteRequest, ValidityToken};
use crate::protocol::backend::RowDescription;
use crate::proxy::connection::ProxyConnection;
use crate::proxy::internal_query::{InternalQuery, InternalQueryError, QueryResult, StatementSource};
use crate::proxy::wait_budget::WaitBudget;

/// The settings that built-in functions follow. The first four are those that [`FormatSettings`] takes.
pub(super) const FUNCTION_SETTINGS: [&str; 11] = [
    "DateStyle",
    "TimeZone",
    "IntervalStyle",
    "extra_float_digits",
    "lc_time",
    "lc_numeric",
    "lc_monetary",
    "bytea_output",
    "timezone_abbreviations",
    "default_text_search_config",
    "quote_all_identifiers",
];

const PUSHDOWN_SQL: &str = "SELECT pg_catalog.current_setting('cubegate.pushdown', true)";

#[derive(Clone)]
pub struct BindCheck {
    pub description: Arc<RowDescription>,
    pub parameter_types: Vec<u32>,
    pub settings: SessionSettings,
    pub context: PlanContext,
    /// A name in the statement means some cube's fact table, or a view of one.
    pub reads_fact_table: bool,
    /// [`Privileges::format_fingerprint`] of `privileges`.
    pub readable_columns: Arc<str>,
    pub(super) privileges: Privileges,
    /// The role may read all of every table of those cubes.
    pub has_full_access: bool,
    /// Why no cube may answer in this session now.
    pub forced_miss: Option<Miss>,
    /// The connection, and the [`RegistrySnapshot::commit_version`](crate::registry::RegistrySnapshot::commit_version), before the check was sent.
    pub validity: ValidityToken,
    pub snapshot: u64,
}

#[derive(Clone)]
pub struct SessionSettings {
    pub pushdown: bool,
    pub result_cache: bool,
    pub is_utf8: bool,
    pub format: FormatSettings,
    pub fingerprint: Arc<str>,
    pub search_path: Vec<String>,
    /// The OID of `current_user`.
    pub role_oid: u32,
    pub statement_timeout: Option<Duration>,
    pub has_idle_timeout: bool,
    pub(super) time_zone: String,
    /// How the session prints [`time_zones::SAMPLE_SQL`], if its zone is a named one.
    pub(super) zone_sample: Vec<String>,
}

/// A custom setting is text, so this is PostgreSQL's own reading of a boolean. Anything else leaves the default.
pub(super) fn is_on(value: &str) -> bool {
    parse_bool(value.trim()) != Some(false)
}

pub(super) fn format_current_setting(name: &str) -> String {
    format!("pg_catalog.current_setting('{name}', true)")
}

/// Reads the settings again, for [`SessionSettings::matches_result`].
pub static SETTINGS_SQL: LazyLock<String> =
    LazyLock::new(|| format!("SELECT {}", FUNCTION_SETTINGS.map(format_current_setting).join(", ")));

impl SessionSettings {
    /// Gives `format` the rules of the session's time zone, if they can be confirmed within `budget`.
    pub async fn add_zone_rules(&mut self, time_zones: &TimeZoneCache, budget: &WaitBudget<'_>) {
        let adding = time_zones.add_rules(&self.format, &self.time_zone, &self.zone_sample);
        if let Ok(Ok(Some(format))) = budget.wait(tokio::time::timeout(budget.remaining() / 2, adding)).await {
            self.format = format;
        }
    }

    /// A condition that holds while the settings that built-in functions follow are these.
    pub fn format_settings_condition(&self) -> String {
        let test = |(name, value)| {
            format!("{} OPERATOR(pg_catalog.=) {}", format_current_setting(name), quote::literal(value))
        };
        FUNCTION_SETTINGS.into_iter().zip(self.fingerprint.split('\0')).map(test).collect::<Vec<_>>().join(" AND ")
    }

    pub fn matches_result(&self, result: &QueryResult) -> bool {
        decode_text_values(result).iter().eq(self.fingerprint.split('\0').take(FUNCTION_SETTINGS.len()))
    }
}

/// A timeout as `current_setting` prints it. `None` if it is off.
pub fn parse_timeout(value: &str) -> Option<Duration> {
    const UNITS: [(&str, u64); 5] = [("ms", 1), ("s", 1000), ("min", 60_000), ("h", 3_600_000), ("d", 86_400_000)];
    let parse = |(unit, millis): (&str, u64)| Some(value.strip_suffix(unit)?.parse::<u64>().ok()? * millis);
    UNITS.into_iter().find_map(parse).map(Duration::from_millis)
}

fn decode_text_values(result: &QueryResult) -> Vec<String> {
    result.values().flatten().map(|value| String::from_utf8_lossy(value.unwrap_or_default()).into_owned()).collect()
}

/// The items of an array of one dimension and no NULL, as PostgreSQL prints it.
pub(super) fn parse_array_items(array: &str) -> Vec<String> {
    let (mut items, mut item, mut is_quoted, mut chars) = (Vec::new(), String::new(), false, array.chars().skip(1));
    while let Some(c) = chars.next() {
        match c {
            '"' => is_quoted = !is_quoted,
            '\\' => item.extend(chars.next()),
            ',' | '}' if !is_quoted => items.extend(Some(std::mem::take(&mut item)).filter(|item| !item.is_empty())),
            _ => item.push(c),
        }
    }
    items
}

pub async fn read_pushdown_setting(
    connection: &mut ProxyConnection,
    pending_set_statements: &[&str],
) -> Result<bool, RouteError> {
    let results =
        connection.run_internal_queries(pending_set_statements, &[InternalQuery::from_sql(PUSHDOWN_SQL)]).await?;
    Ok(decode_text_values(&results[0]).iter().all(|value| is_on(value)))
}

/// The columns of the tables outside every cube that the statement names.
pub async fn read_other_columns(
    connection: &mut ProxyConnection,
    request: &RouteRequest<'_>,
    context: &PlanContext,
) -> Result<Vec<(RelationName<'static>, OtherColumns)>, RouteError> {
    let names = find_relation_names(request.query.tokens)
        .filter(|name| !context.tables.iter().any(|(planner_state, _)| planner_state == name));
    let names: BTreeSet<_> = names.map(RelationName::into_owned).collect();
    let columns_of = |name: &RelationName| {
        format!(
            "SELECT a.attname, CASE WHEN c.collisdeterministic IS NOT FALSE THEN a.atttypid END \
             FROM pg_catalog.pg_attribute a LEFT JOIN pg_catalog.pg_collation c ON c.oid OPERATOR(pg_catalog.=) a.attcollation \
             WHERE a.attrelid OPERATOR(pg_catalog.=) pg_catalog.to_regclass({})::pg_catalog.oid \
                 AND a.attnum OPERATOR(pg_catalog.>) 0 AND NOT a.attisdropped ORDER BY a.attnum",
            quote::literal(&name.to_sql())
        )
    };
    let statements: Vec<_> = names.iter().map(columns_of).collect();
    let results = connection
        .run_internal_queries(
            request.pending_set_statements,
            &statements.iter().map(|sql| InternalQuery::from_sql(sql)).collect::<Vec<_>>(),
        )
        .await?;
    let columns = |result: &QueryResult| {
        let column = |[name, oid]: &[String; 2]| (name.as_str().into(), oid.parse().ok().and_then(Type::from_oid));
        decode_text_values(result).as_chunks().0.iter().map(column).collect()
    };
    Ok(names
        .into_iter()
        .zip(&results)
        .filter(|(_, result)| result.row_count > 0)
        .map(|(name, result)| (name, columns(result)))
        .collect())
}

/// Binds the client's statement, and runs `then` in the same round trip.
async fn bind_statement<const N: usize>(
    connection: &mut ProxyConnection,
    request: &RouteRequest<'_>,
    next_sql: Option<&str>,
) -> Result<[QueryResult; N], RouteError> {
    let source = match request.statement_name.filter(|_| !request.is_nested) {
        Some(name) => StatementSource::Prepared(name),
        None => StatementSource::Text { sql: request.query.sql(), types: request.parameter_types },
    };
    let statement = InternalQuery { source, parameters: request.parameters, result_formats: None };
    let queries: Vec<_> = [statement].into_iter().chain(next_sql.map(InternalQuery::from_sql)).collect();
    let results =
        connection.run_internal_queries(request.pending_set_statements, &queries).await.map_err(|query_error| {
            match query_error {
                InternalQueryError::RolledBack(error)
                    if error.code != crate::error::SqlState::FEATURE_NOT_SUPPORTED =>
                {
                    RouteError::InvalidStatement(error)
                }
                query_error => query_error.into(),
            }
        })?;
    results.try_into().map_err(|_| RouteError::Retry)
}

/// Checks a statement that has the same names as an `earlier` one, in a session that has not changed since.
pub async fn check_reusing_settings(
    connection: &mut ProxyConnection,
    request: &RouteRequest<'_>,
    earlier: &BindCheck,
) -> Result<BindCheck, RouteError> {
    let [QueryResult { description, parameter_types, .. }] = bind_statement(connection, request, None).await?;
    Ok(BindCheck { description: Arc::new(description), parameter_types, ..earlier.clone() })
}

/// `snapshot` is that of the last barrier.
pub async fn check_statement(
    connection: &mut ProxyConnection,
    request: &RouteRequest<'_>,
    planner_state: &PlannerState,
    cache_entry: &PlanCacheEntry,
    snapshot: u64,
) -> Result<BindCheck, RouteError> {
    let (probe, validity) = (
        SessionProbeQuery::new(&connection.protocol_state, request, planner_state, cache_entry),
        ValidityToken::now(&connection.protocol_state),
    );
    let [statement, values] = bind_statement(connection, request, Some(&probe.sql)).await?;
    let mut bind_check = probe.decode_result(statement, &decode_text_values(&values), validity, snapshot);
    // The text of a Query is read before its own SETs take effect.
    bind_check.settings.is_utf8 &= connection.protocol_state.reported_setting("client_encoding") == Some(b"UTF8");
    if connection.protocol_state.reported_setting("standard_conforming_strings") != Some(b"on") {
        bind_check.forced_miss = Some(NONDEFAULT_SYNTAX);
    } else if !bind_check.settings.is_utf8 && !bind_check.settings.search_path.iter().all(|schema| schema.is_ascii()) {
        bind_check.forced_miss = Some(NOT_UTF8);
    }
    let column_queries = bind_check.privileges.format_column_queries();
    if !column_queries.is_empty() {
        let queries: Vec<_> = column_queries.iter().map(|(_, sql)| InternalQuery::from_sql(sql)).collect();
        let results = connection.run_internal_queries(request.pending_set_statements, &queries).await?;
        for ((owner, _), result) in column_queries.iter().zip(&results) {
            bind_check.privileges.add_columns(*owner, &decode_text_values(result));
        }
    }
    bind_check.readable_columns = bind_check.privileges.format_fingerprint().into();
    if !bind_check.context.restricted_tables.is_empty() && bind_check.forced_miss.is_none() {
        evaluate_catalog_policies(connection, request, planner_state, &mut bind_check).await?;
    }
    if !planner_state.abbreviation_checks.is_empty() {
        let queries: Vec<_> =
            planner_state.abbreviation_checks.iter().map(|(_, check)| InternalQuery::from_sql(&check.sql)).collect();
        let results = connection.run_internal_queries(request.pending_set_statements, &queries).await?;
        let differing = planner_state
            .abbreviation_checks
            .iter()
            .zip(&results)
            .filter(|((_, check), result)| decode_text_values(result) != [&*check.expected]);
        bind_check.context.excluded_cubes = differing.map(|((cube, _), _)| *cube).collect();
    }
    bind_check.has_full_access &= bind_check.context.restricted_tables.is_empty();
    Ok(bind_check)
}

/// Evaluates the policies that read only the catalogs, and takes out those that decide nothing. A table that they open
/// to the role whole is no longer restricted.
async fn evaluate_catalog_policies(
    connection: &mut ProxyConnection,
    request: &RouteRequest<'_>,
    planner_state: &PlannerState,
    bind_check: &mut BindCheck,
) -> Result<(), RouteError> {
    let tables = &planner_state.planner.catalog.tables;
    let list_policies = |(access, applying): &(RelationAccess, Vec<u32>)| -> Vec<&Policy> {
        tables
            .get(&access.oid)
            .into_iter()
            .flat_map(|table| &table.policies)
            .filter(|it| applying.contains(&it.oid))
            .collect()
    };
    let policies: Vec<_> = bind_check
        .context
        .restricted_tables
        .iter()
        .flat_map(list_policies)
        .filter(|it| it.reads_only_catalog)
        .collect();
    let statements: Vec<_> = policies.iter().map(|policy| format!("SELECT {}", policy.using)).collect();
    if statements.is_empty() {
        return Ok(());
    } else if !connection.can_roll_back() {
        return Err(IN_PIPELINE.into());
    }
    let queries: Vec<_> = statements.iter().map(|sql| InternalQuery::from_sql(sql)).collect();
    for (policy, result) in policies.iter().zip(
        connection
            .run_internal_queries(&[request.pending_set_statements, &[SET_POLICY_SEARCH_PATH]].concat(), &queries)
            .await?,
    ) {
        match (policy.permissive, decode_text_values(&result) == ["t"]) {
            (true, true) => {}
            (false, false) => bind_check.forced_miss = Some(BLOCKED_BY_GUARD),
            _ => bind_check
                .context
                .restricted_tables
                .iter_mut()
                .for_each(|(_, applying)| applying.retain(|oid| *oid != policy.oid)),
        }
    }
    bind_check.context.restricted_tables.retain(|restricted| {
        let policies = list_policies(restricted);
        !(policies.iter().all(|it| it.permissive) && policies.iter().any(|it| it.reads_only_catalog))
    });
    Ok(())
}

pub const BLOCKED_BY_GUARD: Miss = Miss::Session("an access rule blocks one of the cube's tables");

pub(super) const NONDEFAULT_SYNTAX: Miss =
    Miss::Session("standard_conforming_strings, transform_null_equals or array_nulls is not at its default");

#[cfg(test)]
mod tests {
    #[test]
    fn array_items_are_unquoted() {
        assert_eq!(
            super::parse_array_items(r#"{pg_catalog,"a, \"b\" \\ }","NULL"}"#),
            ["pg_catalog", r#"a, "b" \ }"#, "NULL"]
        );
        assert_eq!(super::parse_array_items("{}"), [""; 0]);
    }
}
