//! The parts of the OpenAPI document that all operations share: the security scheme and the error response.

use utoipa::OpenApi as _;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{Content, OpenApi, Ref, ResponseBuilder, Server};

use super::API_ROOT;
use crate::http::error::ApiError;

#[derive(utoipa::OpenApi)]
#[openapi(
    info(description = "Each request runs a statement as the caller's PostgreSQL role, and gets what SQL would."),
    components(schemas(ApiError)),
    security(("basic" = []))
)]
struct BaseDocument;

pub fn build_document(operations: OpenApi) -> OpenApi {
    let mut document = BaseDocument::openapi().merge_from(operations);
    document.servers = Some(vec![Server::new(API_ROOT)]);
    let basic = SecurityScheme::Http(Http::new(HttpAuthScheme::Basic));
    document.components.get_or_insert_default().add_security_scheme("basic", basic);
    let error = ResponseBuilder::new()
        .description("401 without a login, 403 without the right, and otherwise the status that fits the SQLSTATE")
        .content("application/json", Content::new(Some(Ref::from_schema_name("Error"))))
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.post, &mut path.patch, &mut path.delete].into_iter().flatten() {
            operation.responses.responses.insert("default".into(), error.clone().into());
        }
    }
    document
}
