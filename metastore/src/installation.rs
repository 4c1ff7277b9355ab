//! Checks whether a database has a metastore or can host one, and removes the metastore.

use crate::Error;
use crate::Metastore;
use crate::MetastoreAddress;
use crate::connection::Connection;
use crate::migration::MIGRATIONS;
use crate::rows::impl_from_row;

pub struct MetastoreStatus {
    pub exists: bool,
    pub is_read_only: bool,
    /// The statement that the account needs someone to run, if any.
    pub missing_grant: Option<String>,
    /// Logical replication would copy its tables.
    pub is_published: bool,
}
impl_from_row!(MetastoreStatus { exists, is_read_only, missing_grant, is_published });

const INSPECT_SQL: &str = "SELECT pg_is_in_recovery() AS is_read_only,
    EXISTS (SELECT FROM pg_class WHERE relnamespace = to_regnamespace('cubegate') AND relname = 'instance') AS exists,
    EXISTS (SELECT FROM pg_publication WHERE puballtables) AS is_published,
    CASE WHEN to_regnamespace('cubegate') IS NULL AND NOT has_database_privilege(current_database(), 'CREATE')
            THEN format('GRANT CREATE ON DATABASE %I TO %I', current_database(), current_user)
        ELSE (SELECT format('GRANT %s TO %I', nspowner::regrole, current_user) FROM pg_namespace
            WHERE nspname = 'cubegate' AND NOT (has_schema_privilege(oid, 'USAGE') AND has_schema_privilege(oid, 'CREATE')))
    END AS missing_grant";

/// A DBA may have made the schema, or keep other things in it.
const DROP_SCHEMA_SQL: &str = "DO $$ BEGIN DROP SCHEMA cubegate;
    EXCEPTION WHEN insufficient_privilege OR dependent_objects_still_exist THEN NULL; END $$";

impl Metastore {
    /// Changes nothing.
    pub async fn inspect(address: &MetastoreAddress) -> Result<MetastoreStatus, Error> {
        let mut connection = Connection::acquire(&address.create_pool()).await?;
        connection.query(INSPECT_SQL, &[]).await?.pop().ok_or(Error::MissingRow)
    }

    /// Drops the tables that the migrations create. Returns whether the schema has gone too.
    pub async fn destroy(self) -> Result<bool, Error> {
        let lines = MIGRATIONS.iter().flat_map(|(_, sql)| sql.lines());
        let tables = lines.filter_map(|line| line.strip_prefix("CREATE TABLE ")?.split(' ').next());
        let sql = format!("DROP TABLE {}_sqlx_migrations", tables.map(|name| format!("{name}, ")).collect::<String>());
        let mut transaction = self.begin_write().await?;
        transaction.execute_script(&sql).await?;
        transaction.execute(DROP_SCHEMA_SQL, &[]).await?;
        let is_schema_dropped = transaction.query_value("SELECT to_regnamespace('cubegate') IS NULL", &[]).await?;
        transaction.commit().await?;
        Ok(is_schema_dropped)
    }
}
