//! The source of a build's fact rows, and their decoding into chunks.

use std::sync::Arc;

use cubegate_engine::build::{ChunkEncoder, RowChunk};
use cubegate_engine::memory::{MemoryManager, MemoryPoolKind, Reservation};
use cubegate_engine::model::manifest::Field;
use cubegate_engine::model::partition::PartitionRange;
use cubegate_engine::model::{Function, Model, TableId};
use tokio_postgres::Client;

use super::copy::{CopyReceiver, CopyRows, CopySender};
use super::field_decoder::FieldDecoder;
use super::groups::GroupingQuery;
use super::joins;
use super::lookup::{LoadedLookup, LookupJoiner, LookupPlan};
use super::ranges::SegmentPartitioner;
use super::select::{self, SelectColumns};
use super::spark::SparkSubmission;
use crate::error::PgError;

/// The fact rows that a build reads.
pub struct BuildScope<'a> {
    pub model: &'a Model,
    pub partitioner: SegmentPartitioner,
    /// Whether it is the whole table.
    pub is_full_table: bool,
    pub expected_rows: u64,
    range_filter: String,
}

impl<'a> BuildScope<'a> {
    /// The rows in `ranges`, or all of them.
    pub async fn new(client: &Client, model: &'a Model, ranges: Option<&[PartitionRange]>) -> Result<Self, PgError> {
        let (partitioner, range_filter) = match ranges {
            Some(ranges) => (SegmentPartitioner::from_ranges(ranges), select::format_range_filter(model, ranges)),
            None => (SegmentPartitioner::for_table(client, model).await?, "true".to_owned()),
        };
        let source = format!("{} WHERE {range_filter}", select::format_table(model.table(TableId::FACT)));
        let expected_rows = select::estimate_row_count(client, &source).await?;
        Ok(BuildScope { model, partitioner, is_full_table: ranges.is_none(), expected_rows, range_filter })
    }

    /// What follows `FROM` to give them, joined to `lookups`. It ends in a condition.
    pub fn format_source(&self, lookups: impl IntoIterator<Item = TableId>) -> String {
        self.format_sampled_source("", lookups)
    }

    /// The same with a `TABLESAMPLE` clause.
    pub fn format_sampled_source(&self, sample: &str, lookups: impl IntoIterator<Item = TableId>) -> String {
        let (fact, joins) =
            (select::format_table(self.model.table(TableId::FACT)), select::format_left_joins(self.model, lookups));
        format!("{fact} {sample}{joins} WHERE {} AND {}", self.range_filter, select::format_filter(self.model))
    }

    /// Into the rows of the base cuboid, segment by segment.
    pub fn build_grouping(&self) -> GroupingQuery {
        let measures: Vec<_> = self.model.measure_ids().collect();
        GroupingQuery::new(
            self.model,
            self.model.dimension_ids(),
            &measures,
            self.partitioner.format_segment_key(self.model),
        )
    }
}

pub struct ExtractPlan {
    lookups: Vec<LookupPlan>,
    pub source: RowSource,
    /// The column that decides a row's segment.
    pub partition_column_index: Option<usize>,
    /// The fields that no lookup in memory gives.
    decoders: Vec<(Field, FieldDecoder)>,
    _lookup_memory: Option<Reservation>,
}

pub enum RowSource {
    /// A select list for single fact rows, and the tables that the warehouse has to join for it.
    Rows(String, Vec<TableId>),
    /// A statement that gives groups of them.
    Groups(String),
    Spark(Box<SparkSubmission>),
}

impl ExtractPlan {
    /// The gateway joins what it can, and aggregates. The select list starts with `columns`.
    pub async fn for_native_engine(
        client: &Client,
        (model, expected_rows): (&Model, u64),
        memory: &Arc<MemoryManager>,
        mut columns: SelectColumns,
    ) -> Result<ExtractPlan, PgError> {
        let mut lookup_memory = memory.reserve(MemoryPoolKind::Dictionary);
        let branches = joins::select_local_branches(client, model, expected_rows, &mut lookup_memory).await?;
        let partition = select::format_partition_column(model).map(|column| columns.add(column));
        let lookups: Vec<_> = branches.iter().map(|branch| LookupPlan::new(model, branch, &mut columns)).collect();
        let is_joined = |id| lookups.iter().flat_map(|lookup| &lookup.dimensions).any(|&(own, _)| own == id);
        let mut decoders = Vec::new();
        for id in model.dimension_ids().filter(|&id| !is_joined(id)) {
            let column = columns.add(select::format_dimension(model, id));
            decoders.push((Field::Dimension(id), FieldDecoder::Value(column, model.dimension(id).ty())));
        }
        // The other measures go first, so that a count can use a column that is sent anyway.
        let mut measures: Vec<_> = model.measure_ids().collect();
        measures.sort_by_key(|&id| model.measure(id).function == Function::Count);
        decoders.extend(
            measures
                .into_iter()
                .map(|id| (Field::Measure(id), FieldDecoder::for_fact_rows(model.measure(id), &mut columns))),
        );
        Ok(ExtractPlan {
            lookups,
            source: RowSource::Rows(columns.to_sql(), joins::list_upstream_tables(model, &branches).collect()),
            partition_column_index: partition,
            decoders,
            _lookup_memory: Some(lookup_memory),
        })
    }

    /// The warehouse joins and aggregates.
    pub fn for_warehouse_engine(scope: &BuildScope) -> ExtractPlan {
        let mut grouping = scope.build_grouping();
        let partition = select::format_partition_column(scope.model)
            .map(|column| grouping.columns.add(format!("pg_catalog.max({column})")));
        let sql = grouping.format_query(&scope.format_source(scope.model.table_ids()));
        ExtractPlan::from_groups(RowSource::Groups(sql), partition, grouping.decoders)
    }

    /// For rows that are joined already, and that have their greatest value of the partition column in `partition`.
    pub fn from_groups(
        source: RowSource,
        partition: Option<usize>,
        decoders: Vec<(Field, FieldDecoder)>,
    ) -> ExtractPlan {
        ExtractPlan { lookups: Vec::new(), source, partition_column_index: partition, decoders, _lookup_memory: None }
    }

    /// Copies the lookups that the gateway joins, for [`ExtractPlan::read_lookups`].
    pub async fn send_lookups(&self, client: &Client, sender: &CopySender) -> Result<(), PgError> {
        for lookup in &self.lookups {
            sender.copy_query(client, &lookup.sql, |_| {}).await?;
        }
        Ok(())
    }

    pub fn read_lookups(&self, receiver: &mut CopyReceiver, model: &Model) -> Result<Vec<LoadedLookup>, PgError> {
        self.lookups.iter().map(|lookup| lookup.read(receiver, model)).collect()
    }

    pub fn create_joiners<'a>(&'a self, lookups: &'a [LoadedLookup]) -> Vec<LookupJoiner<'a>> {
        self.lookups.iter().zip(lookups).map(|(plan, lookup)| plan.create_joiner(lookup)).collect()
    }

    pub fn decode_chunk(
        &self,
        rows: &CopyRows,
        joiners: &mut [LookupJoiner],
        encoder: &mut ChunkEncoder,
    ) -> Result<RowChunk, PgError> {
        let mut chunk = read_chunk(&self.decoders, rows, encoder)?;
        joiners.iter_mut().try_for_each(|joiner| joiner.join(encoder, rows, &mut chunk))?;
        Ok(chunk)
    }
}

pub fn read_chunk(
    decoders: &[(Field, FieldDecoder)],
    rows: &CopyRows,
    encoder: &mut ChunkEncoder,
) -> Result<RowChunk, PgError> {
    let mut chunk = RowChunk::new(rows.len());
    for &(field, decoder) in decoders {
        let cells = decoder.decode_cells(field, rows, encoder)?;
        chunk.set_field(encoder.model(), field, cells);
    }
    Ok(chunk)
}
