//! Aggregates that PostgreSQL lacks, installed so that a query which calls one can also be forwarded.
//!
//! They are created in `public`, which is on the default `search_path`. An aggregate is recognized as cubegate's by its
//! transition function, so a user's function of the same name is never matched to a cube, replaced or dropped.

use cubegate_engine::model::{Function, Model};
use tokio_postgres::Client;
use tokio_postgres::types::Type as WireType;

use crate::error::{PgError, SqlState};

/// True of the row `p` of `pg_proc` if it is one of these aggregates.
pub const IS_MANAGED_AGGREGATE_SQL: &str = "(p.prokind = 'a' AND p.pronamespace = to_regnamespace('public') AND EXISTS (
    SELECT FROM pg_aggregate a JOIN pg_proc step ON step.oid = a.aggtransfn
    WHERE a.aggfnoid = p.oid AND step.pronamespace = p.pronamespace AND step.proname = format('cubegate_%s_step', p.proname)))";

/// Gateways on one database take turns.
const INSTALL_LOCK_SQL: &str = "SELECT pg_advisory_xact_lock(hashtextextended('cubegate functions', 0))";

/// SQL for the hash that `approx_count_distinct` keeps of a value that is not NULL.
///
/// PostgreSQL's own hashes ignore the sign of a `numeric` and fold the halves of a `bigint` into one, and it has none
/// for a row within a row. So those are hashed as text.
pub fn format_hash(value: &str) -> String {
    let is_of = |types: &[WireType]| {
        let oids: Vec<_> = types.iter().map(WireType::oid).collect();
        format!(
            "pg_catalog.pg_typeof(COALESCE({value}, NULL))::pg_catalog.oid OPERATOR(pg_catalog.=) \
             ANY (ARRAY{oids:?}::pg_catalog.oid[])"
        )
    };
    format!(
        "CASE WHEN {} THEN pg_catalog.hashtextextended(pg_catalog.trim_scale({value}::pg_catalog.text::numeric)::pg_catalog.text, 0) \
         WHEN {} THEN pg_catalog.hashtextextended({value}::pg_catalog.text, 0) \
         ELSE pg_catalog.hash_record_extended(ROW({value}), 0) END",
        is_of(&[WireType::INT8, WireType::NUMERIC]),
        is_of(&[WireType::RECORD]),
    )
}

/// SQL for a `float8` as `approx_percentile` rounds it.
pub fn format_rounding(value: &str) -> String {
    let scaled = format!("pg_catalog.float8mul({value}, 70368744177665)");
    format!(
        "CASE WHEN pg_catalog.float8lt(pg_catalog.float8abs({value}), 1e290) \
         THEN pg_catalog.float8pl(pg_catalog.float8mi({scaled}, pg_catalog.float8mi({scaled}, {value})), 0) ELSE {value} END"
    )
}

/// The SQL that creates an aggregate, after clearing away what is left of an earlier one.
fn format_install_script(function: Function) -> String {
    let creation = match function {
        Function::ApproxDistinct => {
            include_str!("functions/approx_count_distinct.sql").replace("{hash}", &format_hash("value"))
        }
        Function::Percentile => {
            include_str!("functions/approx_percentile.sql").replace("{rounded}", &format_rounding("value"))
        }
        Function::Intersect => include_str!("functions/intersect_count.sql").to_owned(),
        _ => include_str!("functions/sum_last.sql").to_owned(),
    };
    [
        format_removal_script(function),
        creation,
        include_str!("functions/grant.sql").replace("{routines}", &format_routines_query(function)),
    ]
    .concat()
}

fn format_removal_script(function: Function) -> String {
    include_str!("functions/remove.sql")
        .replace("{routines}", &format_routines_query(function))
        .replace("{name}", function.name())
}

/// A query for an aggregate's overloads and the functions behind them.
fn format_routines_query(function: Function) -> String {
    let name = function.name();
    format!(
        "SELECT p.oid::regprocedure, p.prokind FROM pg_proc p WHERE p.pronamespace = to_regnamespace('public')
    AND (p.proname IN ('cubegate_{name}_step', 'cubegate_{name}_final') OR p.proname = '{name}' AND {IS_MANAGED_AGGREGATE_SQL})"
    )
}

/// The SQL that installs what the model's measures need and the warehouse lacks, or why it cannot be installed.
pub async fn format_missing_aggregates(client: &Client, model: &Model) -> Result<String, PgError> {
    check_aggregates(client, model).await?.into_iter().collect()
}

/// For each such aggregate, its script or what is in the way.
async fn check_aggregates(client: &Client, model: &Model) -> Result<Vec<Result<String, PgError>>, PgError> {
    let sql = format!(
        "SELECT bool_and({IS_MANAGED_AGGREGATE_SQL}), NOT pg_is_in_recovery() AND has_schema_privilege(to_regnamespace('public'), 'CREATE')
         FROM pg_proc p WHERE p.proname = $1 AND p.pronamespace = to_regnamespace('public')"
    );
    let mut findings = Vec::new();
    for function in list_required_aggregates(model) {
        let row = client.query_one(&sql, &[&function.name()]).await?;
        let install_error =
            |code, reason: &str| PgError::new(code, format!("cannot install function {}: {reason}", function.name()));
        findings.push(match (row.get(0), row.get(1)) {
            (Some(true), _) => continue,
            (Some(false), _) => {
                Err(install_error(SqlState::DUPLICATE_FUNCTION, "schema public has another of that name")
                    .hint("Rename that function or move it to another schema, or leave the measure out."))
            }
            (None, Some(true)) => Ok(format_install_script(function)),
            (None, _) => Err(install_error(SqlState::INSUFFICIENT_PRIVILEGE, "the service account cannot create it")
                .hint("Grant the service account CREATE on schema public of a primary, or leave the measure out.")),
        });
    }
    Ok(findings)
}

fn list_required_aggregates(model: &Model) -> impl Iterator<Item = Function> {
    Function::INSTALLED.into_iter().filter(|&function| model.measures.iter().any(|it| it.function == function))
}

/// Installs what is [`format_missing_aggregates`]. What has come in the way since the definition was checked does not hold up a build.
pub async fn install_aggregates(service_pool: &super::ServicePool, model: &Model) -> Result<(), PgError> {
    if list_required_aggregates(model).next().is_none() {
        return Ok(());
    }
    let (client, mut driver) = service_pool.connect().await?;
    let installing = async {
        client.batch_execute(&format!("BEGIN; {INSTALL_LOCK_SQL}")).await?;
        let scripts: String = check_aggregates(&client, model).await?.into_iter().flatten().collect();
        Ok::<_, PgError>(client.batch_execute(&(scripts + "COMMIT")).await?)
    };
    driver.run(installing).await
}

/// Removes every aggregate that was installed. It fails, and removes none, if a view or the like depends on one.
pub async fn uninstall_aggregates(client: &Client) -> Result<(), PgError> {
    Ok(client
        .batch_execute(&format!("{INSTALL_LOCK_SQL}; {}", Function::INSTALLED.map(format_removal_script).concat()))
        .await?)
}
