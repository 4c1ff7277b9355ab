//! Runs the blocking half of a build concurrently with the async half, which performs the upstream I/O.

use cubegate_engine::build::{BuildError, Collator};
use cubegate_engine::model::manifest::Field;
use cubegate_engine::model::{Function, Model};
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::Client;
use tokio_postgres::types::Type as WireType;

use super::copy::{self, CopyReceiver, CopySender};
use super::field_decoder::format_distinct_order;
use crate::error::{PgError, SqlState};
use crate::util::task;

struct SortRequest {
    field: Field,
    texts: Vec<String>,
    reply: oneshot::Sender<Vec<u32>>,
}

struct UpstreamCollator(mpsc::UnboundedSender<SortRequest>);

impl Collator for UpstreamCollator {
    fn rank_texts(&self, field: Field, texts: &[&str]) -> Result<Vec<u32>, BuildError> {
        let (reply, ranks) = oneshot::channel();
        let request = SortRequest { field, texts: texts.iter().map(|&text| text.to_owned()).collect(), reply };
        self.0.send(request).ok().and_then(|()| ranks.blocking_recv().ok()).ok_or(BuildError::Cancelled)
    }
}

/// Gives `work`, on a thread of its own, the rows that `read` copies and a collator that asks `sorter`.
pub async fn run_pipeline<T: Send + 'static, ReadFuture: Future<Output = Result<(), PgError>>>(
    sort_client: &Client,
    model: &Model,
    read: impl FnOnce(CopySender) -> ReadFuture,
    work: impl FnOnce(CopyReceiver, &dyn Collator) -> Result<T, PgError> + Send + 'static,
) -> Result<T, PgError> {
    let (sender, receiver) = copy::create_channel();
    let (requests, mut pending) = mpsc::unbounded_channel();
    let worker = task::spawn_blocking(move || work(receiver, &UpstreamCollator(requests)));
    let working = async {
        worker.await.map_err(|panic| PgError::new(SqlState::INTERNAL_ERROR, format!("the build failed: {panic}")))?
    };
    let sorting = async {
        while let Some(SortRequest { field, texts, reply }) = pending.recv().await {
            // The worker is gone only if it failed, which `working` reports.
            let _ = reply.send(rank_texts(sort_client, model, field, &texts).await?);
        }
        Ok(())
    };
    let ((), (), result) = tokio::try_join!(biased; read(sender), sorting, working)?;
    Ok(result)
}

async fn rank_texts(sort_client: &Client, model: &Model, field: Field, texts: &[String]) -> Result<Vec<u32>, PgError> {
    let expression = field.expression(model).expect("text comes from an expression");
    let key = match (field, &expression.collation) {
        (Field::Measure(id), _) if model.measure(id).function.state_function() == Function::CountDistinct => {
            format_distinct_order(model.measure(id), "t.v")
        }
        (_, Some(collation)) => {
            format!("t.v::{} COLLATE {}", expression.ty.map_or("text", |ty| ty.sql_name()), collation.sql)
        }
        (_, None) => format!("t.v::{}", expression.type_sql),
    };
    let sql = format!(
        "SELECT pg_catalog.array_agg(r.rank::pg_catalog.oid ORDER BY r.n)
         FROM (SELECT t.n, pg_catalog.dense_rank() OVER (ORDER BY {key}) AS rank
               FROM pg_catalog.unnest($1) WITH ORDINALITY AS t (v, n)) AS r"
    );
    let rows = sort_client.query_typed(&sql, &[(&texts, WireType::TEXT_ARRAY)]).await?;
    Ok(rows.first().and_then(|row| row.get::<_, Option<Vec<u32>>>(0)).unwrap_or_default())
}
