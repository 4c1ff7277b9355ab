//! Reads the definitions of the views that a statement names, and of all views beneath them, using the service account.

use std::sync::LazyLock;

use cubegate_engine::catalog::{RelationInfo, ViewInfo};
use cubegate_engine::model::Model;
use cubegate_engine::value::Type;
use cubegate_metastore::FlatView;
use deadpool_postgres::Object;
use foldhash::HashMap;
use tokio_postgres::{Row, types};

use super::planner_catalog::deparse_unless_locked;
use crate::error::PgError;
use crate::postgres::flat_view;

/// The most views and tables that the view names of one statement may reach, in all schemas together.
pub(super) const MAX_RELATIONS: usize = 256;

static RELATIONS_SQL: LazyLock<String> =
    LazyLock::new(|| format_closure_query(include_str!("../sql/view_relations.sql")));

const DEFINITIONS_SQL: &str = "SELECT oid, rtrim(pg_get_viewdef(oid), ';') FROM unnest($1::oid[]) oid";

/// The fields of the planner's catalog that describe views.
#[derive(Default)]
pub struct ViewCatalog {
    pub views: HashMap<u32, ViewInfo>,
    pub relations: HashMap<u32, RelationInfo>,
    /// The user-defined functions that the views call.
    pub function_names: Vec<String>,
    /// A lock kept a definition from being read.
    pub is_incomplete: bool,
}

pub(super) fn format_closure_query(query: &str) -> String {
    [include_str!("../sql/view_closure.sql"), query].concat().replace("{limit}", &MAX_RELATIONS.to_string())
}

impl ViewCatalog {
    /// For the views that have one of `names`, in any schema. A view among `cube_tables` counts as a table.
    pub async fn read(client: &Object, names: &[String], cube_tables: &[u32]) -> Result<ViewCatalog, PgError> {
        let mut catalog = ViewCatalog::default();
        if names.is_empty() {
            return Ok(catalog);
        }
        let statement =
            client.prepare_typed_cached(&RELATIONS_SQL, &[types::Type::NAME_ARRAY, types::Type::OID_ARRAY]).await?;
        let rows = client.query(&statement, &[&names, &cube_tables]).await?;
        // The digest covers no more than the limit, so nothing past it may be relied on.
        if rows.iter().any(|row| row.get("is_truncated")) {
            return Ok(catalog);
        }
        let view_rows = || rows.iter().filter(|row| row.get("is_expandable"));
        let oids: Vec<u32> = view_rows().map(|row| row.get("oid")).collect();
        let definitions =
            deparse_unless_locked(client, async { Ok(client.query(DEFINITIONS_SQL, &[&oids]).await?) }).await?;
        catalog.is_incomplete = definitions.is_none();
        let mut definitions: HashMap<u32, Option<String>> =
            definitions.iter().flatten().map(|row| (row.get(0), row.get(1))).collect();
        for (oid, row) in oids.into_iter().zip(view_rows()) {
            catalog.views.insert(oid, decode_view(row, definitions.remove(&oid).flatten()));
            catalog.function_names.extend(row.get::<_, Vec<String>>("function_names"));
        }
        catalog.relations = rows.iter().map(|row| (row.get("oid"), decode_relation(row))).collect();
        Ok(catalog)
    }

    /// Uses the cube's own spelling for its flat view, if that is as it was made, so that every expression matches.
    pub async fn apply_flat_view(&mut self, client: &Object, model: &Model, view: &FlatView) -> Result<(), PgError> {
        if self.relations.values().any(|relation| relation.schema == view.schema && relation.name == view.name) {
            let oid = deparse_unless_locked(client, flat_view::find_intact_view(client, view, model)).await?;
            self.is_incomplete |= oid.is_none();
            if let Some(info) = oid.flatten().and_then(|oid| self.views.get_mut(&oid)) {
                (info.sql, info.is_deparsed) = (Ok(flat_view::format_select(model)), false);
            }
        }
        Ok(())
    }
}

fn decode_relation(row: &Row) -> RelationInfo {
    RelationInfo {
        schema_oid: row.get("schema_oid"),
        schema: row.get("schema"),
        name: row.get("name"),
        owner: row.get("owner"),
        has_row_security: row.get("has_row_security"),
        forces_row_security: row.get("forces_row_security"),
        may_be_foreign: row.get("may_be_foreign"),
    }
}

fn decode_view(row: &Row, definition: Option<String>) -> ViewInfo {
    let sql = match definition {
        // `NULLIF`, `USING` and others are printed without the operator that they were resolved to.
        _ if row.get("has_user_operator") => Err("a view uses a user-defined operator"),
        // The text of such a constant follows `lc_monetary`.
        Some(sql) if sql.contains("'::money") => Err("a view has a constant of type money"),
        definition => definition.ok_or("a view or one of its tables is locked, or has just been dropped"),
    };
    let (names, types): (Vec<&str>, Vec<u32>) = (row.get("column_names"), row.get("column_types"));
    ViewInfo {
        owner: (!row.get::<_, bool>("is_security_invoker")).then(|| row.get("owner")),
        is_security_barrier: row.get("is_security_barrier"),
        columns: names.into_iter().map(Into::into).zip(types.into_iter().map(Type::from_oid)).collect(),
        dependencies: row.get("dependencies"),
        sql,
        is_deparsed: true,
    }
}

/// The names of the views that read the tables of `models`, each with the name of the fact table if that is what it reads.
pub async fn list_dependent_views<'m>(
    client: &Object,
    models: impl Iterator<Item = &'m Model>,
    max_row_count: i64,
) -> Result<Vec<(String, Option<String>)>, PgError> {
    let (mut schemas, mut names, mut fact_names) = (Vec::new(), Vec::new(), Vec::new());
    for (index, table) in models.flat_map(|model| model.tables.iter().enumerate()) {
        schemas.push(&table.schema);
        names.push(&table.name);
        fact_names.push((index == 0).then_some(&table.name));
    }
    let statement = client.prepare_cached(include_str!("../sql/view_index.sql")).await?;
    let rows = client.query(&statement, &[&schemas, &names, &fact_names, &max_row_count]).await?;
    Ok(rows.iter().map(|row| (row.get(0), row.get(1))).collect())
}
