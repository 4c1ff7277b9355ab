//! Endpoints for roles' read access and for access rules.

use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::input::{Body, Fragment, Name, Path, Query, format_clause};
use super::output::{Done, listed};
use super::{ApiRouter, JsonResult};
use crate::http::connection::ApiConnection;
use crate::http::error::ApiError;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_access))
        .routes(routes!(list_rules, create_rule))
        .routes(routes!(drop_rule))
        .routes(routes!(list_audit))
}

listed!(Access, "SHOW ACCESS");
listed!(Rule, "SHOW ACCESS RULES");
listed!(AuditEntry, "SHOW ACCESS AUDIT");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RoleFilter {
    role: Option<Name>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CubeFilter {
    cube: Option<Name>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewRule {
    name: Name,
    cube: Name,
    role: Name,
    /// The predicate of the rows that the role may read.
    rows: Option<Fragment>,
    /// Each as in SQL: `column` or `table.column`.
    #[serde(default)]
    hide_columns: Vec<Fragment>,
    #[serde(default)]
    force: bool,
    /// Change nothing, and return the SQL that would run.
    #[serde(default)]
    explain: bool,
}

/// SHOW ACCESS
#[utoipa::path(get, path = "/access", tag = "access", params(("role" = Option<String>, Query)),
    responses((status = OK, description = "For each role and table", body = Vec<Access>)))]
async fn list_access(mut connection: ApiConnection, Query(filter): Query<RoleFilter>) -> JsonResult<Vec<Access>> {
    connection.query_rows(&format!("SHOW ACCESS{}", format_clause("FOR", filter.role))).await
}

/// SHOW ACCESS RULES
#[utoipa::path(get, path = "/access/rules", tag = "access",
    responses((status = OK, description = "The rules", body = Vec<Rule>)))]
async fn list_rules(mut connection: ApiConnection) -> JsonResult<Vec<Rule>> {
    connection.query_rows("SHOW ACCESS RULES").await
}

/// CREATE ACCESS RULE
#[utoipa::path(post, path = "/access/rules", tag = "access", request_body = NewRule,
    responses((status = CREATED, description = "In force", body = Done),
        (status = OK, description = "Explained", body = Done)))]
async fn create_rule(mut connection: ApiConnection, Body(rule): Body<NewRule>) -> Result<Response, ApiError> {
    let NewRule { name, cube, role, rows, hide_columns, force, explain } = rule;
    let rows = format_clause("ROWS", rows.map(|predicate| format!("({predicate})")));
    let hidden: String = hide_columns.iter().map(|column| format!(" HIDE COLUMNS ({column})")).collect();
    let force = if force { " FORCE" } else { "" };
    let statement = format!("CREATE ACCESS RULE {name} ON CUBE {cube} FOR {role}{rows}{hidden}{force}");
    if explain {
        return connection.run_command(&format!("EXPLAIN {statement}")).await.map(Done::into_response);
    }
    connection.run_command(&statement).await.map(Done::into_created_response)
}

/// DROP ACCESS RULE
#[utoipa::path(delete, path = "/access/rules/{rule}", tag = "access",
    params(("rule" = String, Path), ("cube" = Option<String>, Query)),
    responses((status = OK, description = "Dropped", body = Done)))]
async fn drop_rule(
    mut connection: ApiConnection,
    Path(rule): Path<Name>,
    Query(filter): Query<CubeFilter>,
) -> Result<Done, ApiError> {
    connection.run_command(&format!("DROP ACCESS RULE {rule}{}", format_clause("ON CUBE", filter.cube))).await
}

/// SHOW ACCESS AUDIT
#[utoipa::path(get, path = "/access/audit", tag = "access",
    responses((status = OK, description = "Every change to a rule", body = Vec<AuditEntry>)))]
async fn list_audit(mut connection: ApiConnection) -> JsonResult<Vec<AuditEntry>> {
    connection.query_rows("SHOW ACCESS AUDIT").await
}
