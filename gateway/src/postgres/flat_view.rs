//! A cube's flat view: the join of its tables, with the dimensions and the measured columns as named columns.
//!
//! The view is `security_invoker`, so it exposes nothing to a role that the tables would not. It is created without
//! grants, because `CREATE OR REPLACE VIEW` resets that option and keeps the grants.
//!
//! Queries on the view are planned from the gateway's own SQL for it, but only while PostgreSQL deparses the view to
//! the same text as at its creation. A swapped table, a renamed column or a replaced view changes that text.

use cubegate_engine::lexer::{MAX_NAME_BYTES, quote};
use cubegate_engine::model::{Model, TableId};
use cubegate_metastore::{FlatView, ResolvedModel};
use tokio_postgres::Client;

use super::extract::select;
use super::{LOCK_TIMEOUT, format_search_path};
use crate::error::{PgError, SqlState};

/// What the comment on each of our views starts with.
const COMMENT_PREFIX: &str = "The flat view of cube ";

/// A view's text outlasts a dump, and its parse tree a renaming. One that has neither was rewritten by someone.
const CHECKSUMS_SQL: &str = "ARRAY[md5(pg_get_viewdef(c.oid)), (SELECT md5(ev_action::text) FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1')]";

const GRANTS_SQL: &str = "
    SELECT format('GRANT SELECT ON %s TO %s%s;', c.oid::regclass, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'),
        CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM pg_class c, aclexplode(relacl) WHERE c.oid = to_regclass($1) AND privilege_type = 'SELECT' AND grantee <> relowner";

const FIND_VIEW_SQL: &str = "
    SELECT c.oid, md5(pg_get_viewdef(c.oid) || $3), obj_description(c.oid, 'pg_class'), {checksums},
        ARRAY(SELECT unnest(reloptions)) = '{security_invoker=true}'
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = $1::text::name AND c.relname = $2::text::name AND c.relkind = 'v'";

struct InstalledView {
    oid: u32,
    digest: Option<String>,
    comment: Option<String>,
    checksums: Vec<Option<String>>,
    is_invoker: bool,
}

/// Whether it is a view that was made with `mark` and that nobody has rewritten.
fn is_managed_view(comment: Option<&str>, checksums: &[Option<String>], comment_prefix: &str) -> bool {
    comment.is_some_and(|it| it.starts_with(comment_prefix) && checksums.iter().flatten().any(|sum| it.contains(sum)))
}

pub fn format_select(model: &Model) -> String {
    let mut items: Vec<(String, String)> = Vec::new();
    let mut add = |sql: String, names: &[String]| {
        let truncated_names = names.iter().map(|name| name[..name.floor_char_boundary(MAX_NAME_BYTES)].to_owned());
        let unused_name = truncated_names.into_iter().find(|name| items.iter().all(|(_, taken)| taken != name));
        items.extend(unused_name.map(|name| (sql, name)));
    };
    for dimension in &model.dimensions {
        dimension
            .expression()
            .into_iter()
            .for_each(|it| add(format!("({})", it.sql), std::slice::from_ref(&dimension.name)));
    }
    let measured = model.measures.iter().flat_map(|measure| measure.expressions()).flat_map(|it| it.columns.clone());
    let partition = model.partition.iter().map(|partition| (TableId::FACT, partition.column.clone()));
    let mut shown: Vec<_> = model
        .dimensions
        .iter()
        .filter_map(|it| it.expression()?.as_bare_column())
        .map(|(table, name)| (table, name.clone()))
        .collect();
    for (table, name) in measured.chain(partition) {
        if !shown.contains(&(table, name.clone())) {
            let qualified = format!("{}_{name}", model.table(table).alias);
            add(select::format_column(model.table(table), &name), &[name.clone(), qualified]);
            shown.push((table, name));
        }
    }
    let items: Vec<_> = items.iter().map(|(sql, name)| format!("{sql} AS {}", quote::identifier(name))).collect();
    let filter = model.filter.as_ref().map(|filter| format!(" WHERE ({})", filter.sql)).unwrap_or_default();
    format!("SELECT {} FROM {}{filter}", items.join(", "), select::format_from(model, model.table_ids()))
}

fn format_comment(cube_name: &str) -> String {
    format!("{COMMENT_PREFIX}{}.", quote::identifier(cube_name))
}

async fn find_view(client: &Client, view: &FlatView, model: &Model) -> Result<Option<InstalledView>, PgError> {
    let row = client
        .query_opt(
            &FIND_VIEW_SQL.replace("{checksums}", CHECKSUMS_SQL),
            &[&view.schema, &view.name, &format_select(model)],
        )
        .await?;
    Ok(row.map(|row| InstalledView {
        oid: row.get(0),
        digest: row.get(1),
        comment: row.get(2),
        checksums: row.get(3),
        is_invoker: row.get(4),
    }))
}

/// The view's OID, if it is still what [`install_view`] made of this model.
pub async fn find_intact_view(client: &Client, view: &FlatView, model: &Model) -> Result<Option<u32>, PgError> {
    let is_intact = |found: &InstalledView| found.is_invoker && found.digest.is_some() && found.digest == view.digest;
    Ok(find_view(client, view, model).await?.filter(is_intact).map(|found| found.oid))
}

pub fn format_create_view(view: &FlatView, model: &Model) -> String {
    let name = quote::qualified(&view.schema, &view.name);
    format!("CREATE VIEW {name} WITH (security_invoker = true) AS {};", format_select(model))
}

/// Makes the view anew, with the grants that it had, and gives its digest. Unless it is to `keep` it, this only shows that it could.
pub async fn install_view(
    client: &Client,
    view: &FlatView,
    resolved: &ResolvedModel,
    should_commit: bool,
) -> Result<Option<String>, PgError> {
    let model = &resolved.model;
    client.batch_execute(&format!("BEGIN; SET LOCAL lock_timeout = '{LOCK_TIMEOUT}'")).await?;
    let result = async {
        let name = quote::qualified(&view.schema, &view.name);
        let grants: Vec<String> = client.query_scalar(GRANTS_SQL, &[&name]).await?;
        remove_view(client, view, model).await?;
        let path = format_search_path(&resolved.search_path);
        let sql = format!(
            "SET LOCAL search_path = {path}; {} SET LOCAL search_path = pg_catalog, pg_temp",
            format_create_view(view, model)
        );
        client.batch_execute(&sql).await?;
        let Some(InstalledView { digest, checksums, .. }) = find_view(client, view, model).await? else {
            return Ok(None);
        };
        let checksums: Vec<_> = checksums.into_iter().flatten().collect();
        let comment = quote::literal(&format!("{} Checksums: {}", format_comment(&model.name), checksums.join(" ")));
        client.batch_execute(&format!("COMMENT ON VIEW {name} IS {comment}; {}", grants.concat())).await?;
        Ok(digest)
    };
    let result: Result<_, PgError> = result.await;
    client.batch_execute(if should_commit { "COMMIT" } else { "ROLLBACK" }).await?;
    result.map_err(|error| match error.code {
        SqlState::LOCK_NOT_AVAILABLE => error.hint("The view or one of its tables is in use. Try again."),
        _ => PgError { message: format!("could not create the cube's view: {}", error.message), ..error }.hint(
            "It takes PostgreSQL 15 or later, a free name, a schema in which the service account may create, \
             and no object that depends on the old view.",
        ),
    })
}

/// A view that someone else has put in its place is left alone.
pub async fn remove_view(client: &Client, view: &FlatView, model: &Model) -> Result<(), PgError> {
    if find_view(client, view, model)
        .await?
        .is_some_and(|it| is_managed_view(it.comment.as_deref(), &it.checksums, &format_comment(&model.name)))
    {
        let name = quote::qualified(&view.schema, &view.name);
        client.batch_execute(&format!("SET LOCAL lock_timeout = '2s'; DROP VIEW {name}")).await?;
    }
    Ok(())
}

/// Puts `new_name` in the place of the cube's name in the view's comment. `client` must be in a transaction.
pub async fn rename_in_comment(client: &Client, view: &FlatView, model: &Model, new_name: &str) -> Result<(), PgError> {
    let comment = find_view(client, view, model).await?.and_then(|found| found.comment).unwrap_or_default();
    if let Some(checksums) = comment.strip_prefix(&format_comment(&model.name)) {
        let name = quote::qualified(&view.schema, &view.name);
        let comment = quote::literal(&(format_comment(new_name) + checksums));
        client.batch_execute(&format!("SET LOCAL lock_timeout = '2s'; COMMENT ON VIEW {name} IS {comment}")).await?;
    }
    Ok(())
}

/// Drops the views of all cubes.
pub async fn uninstall_views(client: &Client) -> Result<(), PgError> {
    let sql = format!(
        "SELECT c.oid::regclass::text, comment, {CHECKSUMS_SQL} FROM pg_class c, obj_description(c.oid, 'pg_class') comment
         WHERE relkind = 'v' AND pg_has_role(relowner, 'USAGE') AND starts_with(comment, $1)"
    );
    for row in client.query(&sql, &[&COMMENT_PREFIX]).await? {
        if is_managed_view(row.get(1), &row.get::<_, Vec<_>>(2), COMMENT_PREFIX) {
            client.batch_execute(&format!("DROP VIEW {}", row.get::<_, &str>(0))).await?;
        }
    }
    Ok(())
}
