//! Listing, changing and maintaining cubes.

use axum::Json;
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::alteration::Alteration;
use super::input::{Body, Constant, Name, Path, Wait, bad_request, format_clause};
use super::output::{Done, listed};
use super::{ApiRouter, JsonResult};
use crate::error::PgError;
use crate::http::connection::ApiConnection;
use crate::http::error::ApiError;

pub fn routes() -> ApiRouter {
    ApiRouter::new()
        .routes(routes!(list_cubes))
        .routes(routes!(show_cube, alter_cube, drop_cube))
        .routes(routes!(list_segments))
        .routes(routes!(list_cuboids))
        .routes(routes!(refresh_cube))
        .routes(routes!(merge_segments))
        .routes(routes!(optimize_cube))
        .routes(routes!(verify_cube))
}

listed!(Cube, "SHOW CUBES");
listed!(Segment, "SHOW SEGMENTS");
listed!(Cuboid, "SHOW CUBOIDS");
listed!(Check, "VERIFY CUBE name");

/// With neither a range nor `full`, what has changed is read.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Refresh {
    from: Option<Constant>,
    to: Option<Constant>,
    #[serde(default)]
    full: bool,
    #[serde(default)]
    wait: Wait,
}

/// Values of the partition column, both included. Without them, every segment is merged.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Merge {
    from: Option<Constant>,
    to: Option<Constant>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Optimize {
    #[serde(default)]
    wait: Wait,
}

/// Unless `full`, a sample is compared.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Verify {
    #[serde(default)]
    full: bool,
}

/// SHOW CUBES
#[utoipa::path(get, path = "/cubes", tag = "cubes",
    responses((status = OK, description = "By name", body = Vec<Cube>)))]
async fn list_cubes(mut connection: ApiConnection) -> JsonResult<Vec<Cube>> {
    connection.query_rows("SHOW CUBES").await
}

/// SHOW CUBES FOR cube
#[utoipa::path(get, path = "/cubes/{cube}", tag = "cubes", params(("cube" = String, Path)),
    responses((status = OK, description = "The cube", body = Cube)))]
async fn show_cube(mut connection: ApiConnection, Path(cube): Path<Name>) -> JsonResult<Cube> {
    let Json(mut cubes) = connection.query_rows(&format!("SHOW CUBES FOR {cube}")).await?;
    Ok(Json(cubes.pop().ok_or_else(|| PgError::from(cubegate_metastore::Error::CubeDropped))?))
}

/// ALTER CUBE
#[utoipa::path(patch, path = "/cubes/{cube}", tag = "cubes", params(("cube" = String, Path)), request_body = Alteration,
    responses((status = OK, description = "Changed", body = Done),
        (status = ACCEPTED, description = "Started", body = Done)))]
async fn alter_cube(
    mut connection: ApiConnection,
    Path(cube): Path<Name>,
    Body(alteration): Body<Alteration>,
) -> Result<Done, ApiError> {
    connection.run_command(&format!("ALTER CUBE {cube} {}", alteration.into_sql()?)).await
}

/// DROP CUBE
#[utoipa::path(delete, path = "/cubes/{cube}", tag = "cubes", params(("cube" = String, Path)),
    responses((status = OK, description = "Dropped", body = Done)))]
async fn drop_cube(mut connection: ApiConnection, Path(cube): Path<Name>) -> Result<Done, ApiError> {
    connection.run_command(&format!("DROP CUBE {cube}")).await
}

/// SHOW SEGMENTS
#[utoipa::path(get, path = "/cubes/{cube}/segments", tag = "cubes", params(("cube" = String, Path)),
    responses((status = OK, description = "By range", body = Vec<Segment>)))]
async fn list_segments(mut connection: ApiConnection, Path(cube): Path<Name>) -> JsonResult<Vec<Segment>> {
    connection.query_rows(&format!("SHOW SEGMENTS FOR {cube}")).await
}

/// SHOW CUBOIDS
#[utoipa::path(get, path = "/cubes/{cube}/cuboids", tag = "cubes", params(("cube" = String, Path)),
    responses((status = OK, description = "By number", body = Vec<Cuboid>)))]
async fn list_cuboids(mut connection: ApiConnection, Path(cube): Path<Name>) -> JsonResult<Vec<Cuboid>> {
    connection.query_rows(&format!("SHOW CUBOIDS FOR {cube}")).await
}

/// REFRESH CUBE
#[utoipa::path(post, path = "/cubes/{cube}/refresh", tag = "cubes", params(("cube" = String, Path)),
    request_body = Option<Refresh>,
    responses((status = OK, description = "Refreshed", body = Done),
        (status = ACCEPTED, description = "Started", body = Done)))]
async fn refresh_cube(
    mut connection: ApiConnection,
    Path(cube): Path<Name>,
    Body(Refresh { from, to, full, wait }): Body<Refresh>,
) -> Result<Done, ApiError> {
    let scope = match (full, format_range_clause(from, to)?) {
        (false, range) => range,
        (true, range) if range.is_empty() => " FULL".into(),
        (true, _) => return Err(bad_request("a full refresh takes no range")),
    };
    connection.run_command(&format!("REFRESH CUBE {cube}{scope}{wait}")).await
}

/// ALTER CUBE .. MERGE SEGMENTS
#[utoipa::path(post, path = "/cubes/{cube}/merge", tag = "cubes", params(("cube" = String, Path)),
    request_body = Option<Merge>, responses((status = OK, description = "Merged", body = Done)))]
async fn merge_segments(
    mut connection: ApiConnection,
    Path(cube): Path<Name>,
    Body(Merge { from, to }): Body<Merge>,
) -> Result<Done, ApiError> {
    connection.run_command(&format!("ALTER CUBE {cube} MERGE SEGMENTS{}", format_range_clause(from, to)?)).await
}

/// OPTIMIZE CUBE
#[utoipa::path(post, path = "/cubes/{cube}/optimize", tag = "cubes", params(("cube" = String, Path)),
    request_body = Option<Optimize>,
    responses((status = OK, description = "Optimized", body = Done),
        (status = ACCEPTED, description = "Started", body = Done)))]
async fn optimize_cube(
    mut connection: ApiConnection,
    Path(cube): Path<Name>,
    Body(Optimize { wait }): Body<Optimize>,
) -> Result<Done, ApiError> {
    connection.run_command(&format!("OPTIMIZE CUBE {cube}{wait}")).await
}

/// VERIFY CUBE
#[utoipa::path(post, path = "/cubes/{cube}/verify", tag = "cubes", params(("cube" = String, Path)),
    request_body = Option<Verify>,
    responses((status = OK, description = "Each check and its result", body = Vec<Check>)))]
async fn verify_cube(
    mut connection: ApiConnection,
    Path(cube): Path<Name>,
    Body(Verify { full }): Body<Verify>,
) -> JsonResult<Vec<Check>> {
    connection.query_rows(&format!("VERIFY CUBE {cube}{}", if full { " FULL" } else { "" })).await
}

fn format_range_clause(from: Option<Constant>, to: Option<Constant>) -> Result<String, ApiError> {
    if from.is_some() != to.is_some() {
        return Err(bad_request("a range needs both \"from\" and \"to\""));
    }
    Ok(format_clause("FROM", from) + &format_clause("TO", to))
}
