//! Builds segments from the rows of the upstream database.
//!
//! A build reads everything at the single snapshot of its caller's transaction, with `row_security = off`, so that a
//! policy causes an error instead of hiding rows. The async task only transfers bytes. Other threads decode, join and
//! sort them while PostgreSQL sends the next blocks.

pub mod copy;
mod delta;
pub mod delta_query;
mod engine_selection;
mod facts;
mod field_decoder;
mod groups;
mod joins;
pub mod key_index;
mod keys;
mod lookup;
mod overlay;
mod partition_pruner;
mod pipeline;
mod ranges;
pub mod reader;
mod sample;
pub(crate) mod select;
pub mod slices;
mod spark;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use cubegate_engine::build::{BuildError, ChunkEncoder, Collator, SegmentLoader};
use cubegate_engine::cube::CubeVersion;
use cubegate_engine::model::Model;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::storage::{Storage, StorageError};
use cubegate_metastore::BuildEngine;
use tokio_postgres::Client;
use tokio_util::sync::CancellationToken;

pub use self::keys::verify_keys;
pub use self::overlay::{MAX_LISTED_VALUES, build_overlay};
pub use self::partition_pruner::read_partition_pruner;
pub use self::sample::estimate_cube;

use self::copy::{CopyReceiver, CopySender};
use self::facts::{BuildScope, ExtractPlan, RowSource};
use self::key_index::{KeyIndex, KeyIndexWriter};
pub use self::ranges::SegmentPartitioner;
use self::select::SelectColumns;
use super::ServicePool;
use crate::error::{PgError, SqlState};
use crate::util::task::StopOnDrop;

pub struct CubeBuilder<'a> {
    /// In a REPEATABLE READ transaction. After an error it may still be in the middle of a COPY.
    pub snapshot_client: &'a Client,
    /// Idle. It orders text while the other connection is busy.
    pub sort_client: &'a Client,
    pub service_pool: &'a ServicePool,
    pub engine: BuildEngine,
    pub storage: &'a Arc<Storage>,
    pub on_progress: &'a (dyn Fn(BuildProgress) + Send + Sync),
    pub cancel: &'a CancellationToken,
    /// Receives the fact rows, if the gateway reads them one by one.
    pub key_index: Option<&'a Arc<KeyIndex>>,
}

#[derive(Clone, Copy, Debug)]
pub struct BuildProgress {
    pub stage: BuildStage,
    /// Fact rows read so far.
    pub rows_read: u64,
    /// The warehouse's estimate.
    pub expected_rows: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BuildStage {
    Lookups,
    Facts,
    Warehouse,
    Spark,
    SparkOutput,
    Cuboids,
}

impl fmt::Display for BuildStage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            BuildStage::Lookups => "reading lookups",
            BuildStage::Facts => "reading facts",
            BuildStage::Warehouse => "aggregating in the warehouse",
            BuildStage::Spark => "aggregating on Spark",
            BuildStage::SparkOutput => "reading what Spark wrote",
            BuildStage::Cuboids => "writing cuboids",
        })
    }
}

impl CubeBuilder<'_> {
    /// Builds every segment. Their ranges hold every possible value of the partition column.
    pub async fn build_full(&self, model: &Arc<Model>) -> Result<Arc<CubeVersion>, PgError> {
        self.run_build(model, None, || ChunkEncoder::new(self.storage, model)).await
    }

    /// Replaces the segments `replaced` by one for each of `ranges`, which do not overlap.
    pub async fn build_ranges(
        &self,
        version: &Arc<CubeVersion>,
        ranges: &[PartitionRange],
    ) -> Result<Arc<CubeVersion>, PgError> {
        self.run_build(version.model(), Some(ranges), || ChunkEncoder::from_version(version)).await
    }

    async fn run_build(
        &self,
        model: &Model,
        ranges: Option<&[PartitionRange]>,
        encoder: impl Fn() -> ChunkEncoder,
    ) -> Result<Arc<CubeVersion>, PgError> {
        let build = async {
            self.snapshot_client.batch_execute("SET LOCAL row_security = off").await?;
            (self.on_progress)(BuildProgress { stage: BuildStage::Lookups, rows_read: 0, expected_rows: None });
            verify_keys(self.snapshot_client, model, false).await?;
            let scope = BuildScope::new(self.snapshot_client, model, ranges).await?;
            let engine = engine_selection::select_engine(self.snapshot_client, &scope, self.engine).await?;
            if engine == BuildEngine::Spark {
                return self
                    .load_rows(
                        &scope,
                        spark::create_plan(self.snapshot_client, &scope, self.service_pool).await?,
                        encoder(),
                        None,
                    )
                    .await;
            }
            if engine == BuildEngine::Warehouse {
                self.snapshot_client.batch_execute("SAVEPOINT before_grouping").await?;
                match self.load_rows(&scope, ExtractPlan::for_warehouse_engine(&scope), encoder(), None).await {
                    Err(error) if engine_selection::is_upstream_limit_error(&error) => {
                        tracing::warn!(cube = model.name, %error, "the warehouse could not aggregate, so the gateway will");
                    }
                    outcome => return outcome,
                }
                self.snapshot_client.batch_execute("ROLLBACK TO before_grouping").await?;
            }
            let mut columns = SelectColumns::default();
            let index_writer = self.key_index.map(|index| index.create_writer(model, &mut columns));
            let plan = ExtractPlan::for_native_engine(
                self.snapshot_client,
                (model, scope.expected_rows),
                &self.storage.memory,
                columns,
            );
            self.load_rows(&scope, plan.await?, encoder(), index_writer).await
        };
        self.cancel.run_until_cancelled(build).await.unwrap_or_else(|| Err(PgError::canceled()))
    }

    async fn load_rows(
        &self,
        scope: &BuildScope<'_>,
        plan: ExtractPlan,
        encoder: ChunkEncoder,
        index_writer: Option<KeyIndexWriter>,
    ) -> Result<Arc<CubeVersion>, PgError> {
        let (stop, plan, loaded_row_count) = (StopOnDrop::default(), Arc::new(plan), Arc::new(AtomicU64::new(0)));
        let work = {
            let (plan, partitioner, stopped, loaded_row_count) =
                (plan.clone(), scope.partitioner.clone(), stop.0.clone(), loaded_row_count.clone());
            move |receiver, collator: &dyn Collator| {
                decode_blocks(
                    &plan,
                    partitioner,
                    SegmentLoader::new(encoder, collator, stopped),
                    receiver,
                    index_writer,
                    &loaded_row_count,
                )
            }
        };
        pipeline::run_pipeline(
            self.sort_client,
            scope.model,
            |sender| self.read_source(scope, &plan, sender, &loaded_row_count),
            work,
        )
        .await
    }

    /// `loaded` counts the fact rows that the decoder has taken.
    async fn read_source(
        &self,
        scope: &BuildScope<'_>,
        plan: &ExtractPlan,
        sender: CopySender,
        loaded_row_count: &AtomicU64,
    ) -> Result<(), PgError> {
        let report = |stage, rows| {
            (self.on_progress)(BuildProgress { stage, rows_read: rows, expected_rows: Some(scope.expected_rows) })
        };
        let report_loaded = |stage| report(stage, loaded_row_count.load(Ordering::Relaxed));
        plan.send_lookups(self.snapshot_client, &sender).await?;
        match &plan.source {
            RowSource::Rows(columns_sql, tables) => {
                let sql = format!("SELECT {columns_sql} FROM {}", scope.format_source(tables.iter().copied()));
                _ = sender.copy_query(self.snapshot_client, &sql, |rows| report(BuildStage::Facts, rows)).await?
            }
            RowSource::Groups(sql) => {
                report_loaded(BuildStage::Warehouse);
                sender.copy_query(self.snapshot_client, sql, |_| report_loaded(BuildStage::Warehouse)).await?;
            }
            RowSource::Spark(submission) => {
                let output =
                    submission.run(|done| report(BuildStage::Spark, (done * scope.expected_rows as f64) as u64));
                output.await?.send_blocks(&sender, || report_loaded(BuildStage::SparkOutput)).await?;
            }
        }
        sender.closed().await;
        report_loaded(BuildStage::Cuboids);
        Ok(())
    }
}

fn decode_blocks(
    plan: &ExtractPlan,
    mut partitioner: SegmentPartitioner,
    mut loader: SegmentLoader,
    mut receiver: CopyReceiver,
    index_writer: Option<KeyIndexWriter>,
    loaded_row_count: &AtomicU64,
) -> Result<Arc<CubeVersion>, PgError> {
    let lookups = plan.read_lookups(&mut receiver, loader.encoder.model())?;
    let mut joiners = plan.create_joiners(&lookups);
    while let Some(block) = receiver.receive_block()? {
        let rows = block.parse_rows()?;
        index_writer.iter().for_each(|writer| writer.add_rows(&rows));
        let mut chunks = Vec::new();
        for (segment, rows) in partitioner.partition_rows(rows, plan.partition_column_index)? {
            chunks.push((segment, plan.decode_chunk(&rows, &mut joiners, &mut loader.encoder)?));
        }
        loader.add_chunks(chunks)?;
        loaded_row_count.store(loader.count_fact_rows(), Ordering::Relaxed);
    }
    drop(receiver);
    Ok(loader.finish(&partitioner.into_ranges())?)
}

impl From<BuildError> for PgError {
    fn from(error: BuildError) -> PgError {
        let message = error.to_string();
        match error {
            BuildError::Cancelled => PgError::canceled(),
            BuildError::TooManyValues { .. } => PgError::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message)
                .hint("Leave it out of the cube, or use a coarser expression."),
            BuildError::OutOfMemory { .. } => PgError::new(SqlState::CONFIGURATION_LIMIT_EXCEEDED, message)
                .hint("Raise the gateway's --memory-limit, leave it out of the cube, or use a coarser expression."),
            BuildError::Inexact => PgError::new(SqlState::DATA_EXCEPTION, message).hint("Run REFRESH CUBE."),
            BuildError::InvalidValue { .. } | BuildError::OrderChanged { .. } => {
                PgError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).hint("Run REFRESH CUBE.")
            }
            BuildError::Storage(StorageError::Io { .. }) => {
                PgError::new(SqlState::IO_ERROR, message).hint("Check the space and permissions of --data-dir.")
            }
            BuildError::Storage(StorageError::Unavailable(_)) => {
                PgError::new(SqlState::IO_ERROR, message).hint("Try again, or check --storage with cubegate doctor.")
            }
            BuildError::Storage(_) => PgError::new(SqlState::DATA_CORRUPTED, message).hint("Run REFRESH CUBE."),
        }
    }
}
