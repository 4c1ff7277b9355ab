//! JDBC options with which Spark's workers read the same data as the build's own transaction.

use std::path::Path;

use cubegate_engine::lexer::{self, TokenKind, quote};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value as Json, json};
use tokio_postgres::Client;

use crate::error::PgError;
use crate::postgres::SERVICE_SETTINGS;
use crate::protocol::tls::SslMode;
use crate::proxy::upstream::Upstream;

/// A worker queues behind any DDL that waits for the build's own locks. PostgreSQL cannot see that deadlock.
const LOCK_TIMEOUT: &str = "2s";

/// All but the password. They hold while the transaction of `client` lasts.
pub async fn build_jdbc_options(client: &Client, upstream: &Upstream) -> Result<Json, PgError> {
    let sql = "SELECT pg_catalog.pg_export_snapshot(), pg_catalog.current_setting('search_path')";
    let row = client.query_typed_one(sql, &[]).await?;
    let (snapshot, path) = (quote::literal(row.get(0)), row.get::<_, &str>(1));
    let settings = &*SERVICE_SETTINGS;
    let begin = format!(
        "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {snapshot}; {settings};
         SET search_path = {path}; SET lock_timeout = '{LOCK_TIMEOUT}'"
    );
    let host = if upstream.host().contains(':') { &format!("[{}]", upstream.host()) } else { upstream.host() };
    let database = utf8_percent_encode(upstream.database(), NON_ALPHANUMERIC);
    let mut options = json!({
        "driver": "org.postgresql.Driver",
        "url": format!("jdbc:postgresql://{host}:{}/{database}", upstream.port()),
        "user": upstream.config.get_user(),
        "ApplicationName": "cubegate spark",
        "fetchsize": "10000",
        "tcpKeepAlive": "true",
        "sessionInitStatement": begin,
        // Spark asks for a query's columns without running the statement above.
        "currentSchema": path,
        "options": format!("-c lock_timeout={LOCK_TIMEOUT} -c standard_conforming_strings=on"),
        "sslmode": match upstream.tls.mode {
            SslMode::Disable => "disable",
            SslMode::Prefer => "prefer",
            SslMode::Require => "require",
            SslMode::VerifyCa => "verify-ca",
            SslMode::VerifyFull => "verify-full",
        },
    });
    if let Some(file) = &upstream.tls.root_file {
        options["sslrootcert"] = format_path(file);
    } else if upstream.tls.mode == SslMode::VerifyFull {
        options["sslfactory"] = "org.postgresql.ssl.DefaultJavaSSLFactory".into();
    }
    if let Some((certificate, key)) = &upstream.tls.identity_files {
        options["sslcert"] = format_path(certificate);
        options["sslkey"] = format_path(key);
    }
    Ok(options)
}

fn format_path(file: &Path) -> Json {
    std::path::absolute(file).as_deref().unwrap_or(file).to_string_lossy().into()
}

/// JDBC takes a `?` in an operator for a parameter, unless it is doubled.
pub fn escape_question_marks(sql: &str) -> String {
    let (mut escaped, mut copied) = (String::new(), 0);
    for operator in lexer::tokenize(sql).filter(|token| token.kind == TokenKind::Operator) {
        escaped.extend([&sql[copied..operator.start], &operator.text.replace('?', "??")]);
        copied = operator.end();
    }
    escaped + &sql[copied..]
}
