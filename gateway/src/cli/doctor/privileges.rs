//! Checks the service account's privileges on the database, the metastore and each cube's tables.

use cubegate_engine::lexer::quote::{identifier_if_needed, qualified};
use cubegate_metastore::{CubeRecord, Freshness, Metastore};
use tokio_postgres::Client;

use super::{Databases, DoctorReport};
use crate::error::PgError;
use crate::postgres::catalog::digest::{DigestStatements, WatchedObjects};
use crate::postgres::catalog::source_schema::{ServerInfo, SourceSchema};

const ACCOUNT_SQL: &str = "SELECT quote_ident(rolname) AS role, quote_ident(current_database()) AS database,
    rolsuper OR rolcreaterole OR to_regrole('cubegate_admin') IS NOT NULL AS has_admins,
    coalesce(has_schema_privilege(to_regnamespace('cubegate_tracking'), 'CREATE'),
             has_database_privilege(current_database(), 'CREATE')) AS may_track,
    pg_is_in_recovery() AS is_standby
    FROM pg_roles WHERE rolname = current_user";

/// Why the account cannot read all of a table, and the fix.
const UNREADABLE_TABLE_SQL: &str = "SELECT cause, fix FROM
    (SELECT (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
             WHERE (n.nspname, c.relname) = ($1::text, $2::text)), quote_ident(current_user)) AS t (oid, role),
    LATERAL (VALUES
        (oid IS NULL, 'does not exist', 'Restore it, or drop the cube.'),
        (oid IS NOT NULL AND NOT has_schema_privilege(to_regnamespace(quote_ident($1)), 'USAGE'), 'is in a closed schema',
         format('GRANT USAGE ON SCHEMA %I TO %s', $1, role)),
        (NOT has_table_privilege(oid, 'SELECT'), 'cannot be read', format('GRANT SELECT ON %I.%I TO %s', $1, $2, role)),
        (row_security_active(oid), 'has row security that binds the service account', format('ALTER ROLE %s BYPASSRLS', role))
    ) AS findings (holds, cause, fix) WHERE holds LIMIT 1";

pub async fn check_account(report: &mut DoctorReport, client: &Client) -> Result<(), PgError> {
    let row = client.query_one(ACCOUNT_SQL, &[]).await?;
    let [role, database] = ["role", "database"].map(|name| row.get::<_, &str>(name));
    check_catalog_access(report, client).await;
    let subject = "exact freshness";
    if row.get("is_standby") {
        report.warn(
            subject,
            "the warehouse is a standby",
            "Create cubes WITH (freshness = '15 min'), or use the primary.",
        );
    } else if row.get("may_track") {
        report.ok(subject, format!("{role} may install change tracking on the tables that it owns"));
    } else {
        let message = format!("{role} may not create the schema cubegate_tracking, or tables in it");
        report.warn(subject, message, format!("GRANT CREATE ON DATABASE {database} TO {role}"));
    }
    match row.get("has_admins") {
        true => report.ok("administrators", "superusers, and members of cubegate_admin"),
        false => report.warn(
            "administrators",
            "only superusers, because there is no role cubegate_admin",
            "CREATE ROLE cubegate_admin",
        ),
    }
    Ok(())
}

/// Runs the statements that every answer depends on, which fail if a catalog or a function has been revoked.
async fn check_catalog_access(report: &mut DoctorReport, client: &Client) {
    let reading = async {
        let statements = DigestStatements::prepare(client).await?;
        ServerInfo::read(client).await?;
        statements.read_objects(client, &WatchedObjects::default()).await?;
        statements.read_routines(client, &[]).await?;
        Ok::<_, PgError>(
            client
                .batch_execute("SELECT pg_current_snapshot(), pg_conf_load_time(), pg_postmaster_start_time()")
                .await?,
        )
    };
    match reading.await {
        Ok(()) => report.ok("catalogs", "the service account can read them"),
        Err(error) => {
            report.fail("catalogs", error, "Grant the service account what PUBLIC has by default on that object.")
        }
    }
}

pub async fn check_metastore(report: &mut DoctorReport, databases: &Databases, client: &Client) -> Result<(), PgError> {
    let (subject, inspection) = ("metastore", Metastore::inspect(&databases.metastore).await?);
    if inspection.is_read_only {
        report.fail(subject, "its database is a standby", "Put it in a writable database with --metastore.");
    } else if let Some(grant) = &inspection.missing_grant {
        report.fail(subject, "its account may not create or use the schema cubegate", grant);
    } else {
        report.ok(subject, if inspection.exists { "it is in place" } else { "the gateway will create it" });
    }
    if inspection.is_published {
        let message = "a FOR ALL TABLES publication would send it to subscribers";
        report.warn(subject, message, "Put it in another database with --metastore.");
    }
    if inspection.exists && !inspection.is_read_only && inspection.missing_grant.is_none() {
        for cube in Metastore::open(&databases.metastore).await?.list_cubes().await? {
            let subject = format!("cube {}", identifier_if_needed(&cube.resolved.model.name));
            let result = check_cube(report, &subject, client, &cube).await;
            report.record_result(&subject, result);
        }
    }
    Ok(())
}

async fn check_cube(
    report: &mut DoctorReport,
    subject: &str,
    client: &Client,
    cube: &CubeRecord,
) -> Result<(), PgError> {
    let failure_count = report.failure_count;
    for table in &cube.resolved.model.tables {
        if let Some(row) = client.query_opt(UNREADABLE_TABLE_SQL, &[&table.schema, &table.name]).await? {
            let message = format!("{} {}", qualified(&table.schema, &table.name), row.get::<_, &str>("cause"));
            report.fail(subject, message, row.get::<_, &str>("fix"));
        }
    }
    if report.failure_count == failure_count {
        let source_schema =
            SourceSchema::read(client, &ServerInfo::read(client).await?, cube.id, &cube.resolved).await?;
        if let Some(error) = source_schema.source_error {
            return Err(error);
        }
        match source_schema.tracking_error.filter(|_| cube.options.freshness == Freshness::Exact) {
            Some(tracking_error) => {
                report.fail(subject, tracking_error, "Remove the cause, or ALTER CUBE .. SET (freshness = '15 min').")
            }
            None => report.ok(subject, "the service account has what it needs"),
        }
    }
    Ok(())
}
