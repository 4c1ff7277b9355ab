//! Runs a rule's DDL on a given connection, when there is no client session to run it on.

use cubegate_metastore::Metastore;
use cubegate_metastore::access::AccessRule;
use futures_util::future::BoxFuture;
use tokio::sync::mpsc;
use tokio_postgres::Client;

use super::rules;
use crate::admin::{Caller, CallerRequest};
use crate::error::PgError;

/// The DDL runs on `client`, whose role must own the rule's tables.
pub async fn drop_rule_with_client(metastore: &Metastore, client: &Client, rule: &AccessRule) -> Result<(), PgError> {
    let (caller, request_loop) = create_caller(client).await?;
    let dropping = async move { rules::drop_rule(metastore, &caller, &rule.name, Some(&rule.cube), true).await };
    tokio::join!(dropping, request_loop).0
}

/// Also returns the future that runs the caller's statements on `client`. It ends when the caller is dropped.
pub async fn create_caller(client: &Client) -> Result<(Caller, BoxFuture<'_, ()>), PgError> {
    let (requests, mut pending) = mpsc::unbounded_channel();
    let role = client.query_one_scalar("SELECT current_user::text", &[]).await?;
    let (search_path, date_style, time_zone, statement_timeout, is_in_transaction, cancel) = Default::default();
    let request_loop = async move {
        while let Some(request) = pending.recv().await {
            match request {
                CallerRequest::JobStarted(_) => {}
                CallerRequest::Notice(text) => tracing::warn!("{text}"),
                CallerRequest::Sql(sql, reply) => drop(reply.send(query_text_rows(client, &sql).await)),
            }
        }
    };
    Ok((
        Caller {
            role,
            is_admin: true,
            search_path,
            date_style,
            time_zone,
            statement_timeout,
            is_in_transaction,
            pending_xid: None,
            requests,
            cancel,
        },
        Box::pin(request_loop),
    ))
}

async fn query_text_rows(client: &Client, sql: &str) -> Result<Vec<Vec<Option<String>>>, PgError> {
    Ok(client.simple_query(sql).await?.iter().filter_map(crate::postgres::to_text_row).collect())
}
