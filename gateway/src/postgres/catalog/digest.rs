//! Digests of the catalog rows that a query result depends on.
//!
//! Each digest covers only the objects passed to it. So its cost and its rate of change are independent of the number
//! of other tables, functions and roles in the database, and of changes to them.

use std::sync::{Arc, LazyLock};

use tokio_postgres::types::Type;
use tokio_postgres::{Client, Statement};

use super::views::{MAX_RELATIONS, format_closure_query};
use crate::error::PgError;

pub type Digest = Vec<u8>;

/// Takes the role's OID.
static ROLE_DIGEST_SQL: LazyLock<String> = LazyLock::new(|| format_role_digest("$1::oid"));

/// The catalog objects that a cube depends on.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct WatchedObjects {
    pub relations: Vec<u32>,
    /// The relations whose columns, indexes, policies and rules matter too.
    pub tables: Vec<u32>,
    /// A new relation with one of these names could take a table's place.
    pub relation_names: Vec<String>,
    pub types: Vec<u32>,
    pub collations: Vec<u32>,
    pub functions: Vec<u32>,
    /// A new function or operator with one of these names could capture a call.
    pub routine_names: Vec<String>,
    pub foreign_servers: Vec<u32>,
}

/// The digest of the views that have some names, of all that they read, and of their owners.
pub struct ViewDigest {
    pub digest: Digest,
    /// The OIDs that it covers, as `view_objects.sql` lists them.
    watched: [Vec<u32>; 4],
}

/// `watched_sql` is a query for [`ViewDigest::watched`].
fn format_view_digest(watched_sql: &str) -> String {
    let sql = include_str!("../sql/view_digest.sql");
    sql.replace("{role_digest}", &format_role_digest("owner")).replace("{watched}", watched_sql)
}

/// A query for the digest of the role whose OID the expression `role_sql` gives.
pub fn format_role_digest(role_sql: &str) -> String {
    include_str!("../sql/role_digest.sql").replace("{role}", role_sql)
}

/// The digest statements, prepared on one connection.
pub struct DigestStatements {
    objects: Statement,
    routines: Statement,
    role: Statement,
    /// Finds the objects that some views depend on, too.
    views: Statement,
    known_views: Statement,
}

impl WatchedObjects {
    pub const SQL: &str = include_str!("../sql/digest.sql");
    pub const PARAMETER_TYPES: &[Type] = {
        const OIDS: Type = Type::OID_ARRAY;
        &[OIDS, OIDS, Type::NAME_ARRAY, OIDS, OIDS, OIDS, Type::NAME_ARRAY, OIDS]
    };

    /// `statement` is [`WatchedObjects::SQL`].
    pub async fn read_digest(&self, client: &Client, statement: &Statement) -> Result<Digest, PgError> {
        let WatchedObjects {
            relations,
            tables,
            relation_names,
            types,
            collations,
            functions,
            routine_names,
            foreign_servers,
        } = self;
        Ok(client
            .query_one_scalar(
                statement,
                &[relations, tables, relation_names, types, collations, functions, routine_names, foreign_servers],
            )
            .await?)
    }
}

impl DigestStatements {
    pub async fn prepare(client: &Client) -> Result<DigestStatements, PgError> {
        let views_sql = format_view_digest(&format_closure_query(include_str!("../sql/view_objects.sql")));
        let known_views_sql = format_view_digest("SELECT $2::oid[], $3::oid[], $4::oid[], $5::oid[]");
        let (objects, routines, role, views, known_views) = tokio::try_join!(
            client.prepare_typed(WatchedObjects::SQL, WatchedObjects::PARAMETER_TYPES),
            client.prepare_typed(include_str!("../sql/routine_digest.sql"), &[Type::NAME_ARRAY]),
            client.prepare(&ROLE_DIGEST_SQL),
            client.prepare_typed(&views_sql, &[Type::NAME_ARRAY]),
            client.prepare_typed(&known_views_sql, &[Type::NAME_ARRAY]),
        )?;
        Ok(DigestStatements { objects, routines, role, views, known_views })
    }

    pub async fn read_objects(&self, client: &Client, watched: &WatchedObjects) -> Result<Digest, PgError> {
        watched.read_digest(client, &self.objects).await
    }

    /// Covers the functions, collations and types that have these names, and all operators and casts.
    pub async fn read_routines(&self, client: &Client, names: &[String]) -> Result<Digest, PgError> {
        Ok(client.query_one_scalar(&self.routines, &[&names]).await?)
    }

    /// Following the views' dependencies costs as much as the digest, so that is done only if `last` is out of date.
    pub async fn read_views(
        &self,
        client: &Client,
        names: &[String],
        last: Option<&Arc<ViewDigest>>,
    ) -> Result<Arc<ViewDigest>, PgError> {
        if let Some(last) = last.filter(|last| last.watched[0].len() <= MAX_RELATIONS) {
            let [relations, objects, schemas, owners] = &last.watched;
            let row = client.query_one(&self.known_views, &[&names, relations, objects, schemas, owners]).await?;
            if row.get::<_, &[u8]>(0) == last.digest {
                return Ok(Arc::clone(last));
            }
        }
        let row = client.query_one(&self.views, &[&names]).await?;
        Ok(Arc::new(ViewDigest { digest: row.get(0), watched: [1, 2, 3, 4].map(|index| row.get(index)) }))
    }

    pub async fn read_role(&self, client: &Client, role: u32) -> Result<Digest, PgError> {
        Ok(client.query_one_scalar(&self.role, &[&role]).await?)
    }
}
