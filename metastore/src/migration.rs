//! Applies the files of `migrations/`, and records each with its checksum in the table `_sqlx_migrations`.

use ring::digest::{SHA384, digest};

use crate::Error;
use crate::connection::Connection;
use crate::format_revoke_schema_access;

/// The advisory lock under which one gateway at a time migrates: "cubemeta" in ASCII.
const MIGRATION_LOCK: i64 = 0x6375_6265_6d65_7461;

/// The description and the SQL of each version, from version 1.
pub(crate) const MIGRATIONS: [(&str, &str); 8] = [
    ("cubes", include_str!("../migrations/0001_cubes.sql")),
    ("access rules", include_str!("../migrations/0002_access_rules.sql")),
    ("query log", include_str!("../migrations/0003_query_log.sql")),
    ("suspect ranges", include_str!("../migrations/0004_suspect_ranges.sql")),
    ("encrypted query text", include_str!("../migrations/0005_encrypted_query_text.sql")),
    ("access guards", include_str!("../migrations/0006_access_guards.sql")),
    ("deferred jobs", include_str!("../migrations/0007_deferred_jobs.sql")),
    ("join conditions", include_str!("../migrations/0008_join_conditions.sql")),
];

/// `IF NOT EXISTS` would need the right to create schemas even when a DBA has made this one.
const CREATE_HISTORY_SQL: &str = "
    DO $$ BEGIN IF to_regnamespace('cubegate') IS NULL THEN CREATE SCHEMA cubegate; END IF; END $$;
    CREATE TABLE IF NOT EXISTS _sqlx_migrations (
        version bigint PRIMARY KEY, description text NOT NULL, installed_on timestamptz NOT NULL DEFAULT now(),
        success boolean NOT NULL, checksum bytea NOT NULL, execution_time bigint NOT NULL)";

/// Returns the instance ID. It is one transaction, so no table is ever open to the roles that default privileges name.
pub(crate) async fn apply_migrations(connection: Connection) -> Result<i32, Error> {
    let mut transaction = connection.begin("BEGIN").await?;
    transaction.execute("SELECT pg_advisory_xact_lock($1)", &[&MIGRATION_LOCK]).await?;
    transaction.execute_script(CREATE_HISTORY_SQL).await?;
    let applied: Vec<Vec<u8>> =
        transaction.query_column("SELECT checksum FROM _sqlx_migrations ORDER BY version", &[]).await?;
    if applied.len() > MIGRATIONS.len() {
        return Err(Error::UnknownVersion(applied.len()));
    }
    for ((description, sql), version) in MIGRATIONS.into_iter().zip(1..) {
        let checksum = digest(&SHA384, sql.as_bytes());
        match applied.get(version - 1) {
            Some(recorded) if recorded == checksum.as_ref() => {}
            Some(_) => return Err(Error::UnknownVersion(version)),
            None => {
                transaction.execute_script(sql).await?;
                let sql = "INSERT INTO _sqlx_migrations VALUES ($1, $2, DEFAULT, true, $3, -1)";
                transaction.execute(sql, &[&(version as i64), &description, &checksum.as_ref()]).await?;
            }
        }
    }
    transaction.execute_script(&format_revoke_schema_access("cubegate")).await?;
    let instance = transaction.query_value("SELECT id FROM instance", &[]).await?;
    transaction.commit().await.map(|()| instance)
}
