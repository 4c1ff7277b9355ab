//! Aggregates upstream the slices of a grain's buckets in which a query's range ends.

use std::sync::Arc;

use cubegate_engine::build::{self, BuildError, ChunkEncoder};
use cubegate_engine::cube::CubeVersion;
use cubegate_engine::executor::SliceRequest;
use cubegate_engine::lexer::quote;
use cubegate_engine::memory::MemoryPoolKind;
use cubegate_engine::model::condition::ScanRequirements;
use cubegate_engine::model::{Function, TableId};
use cubegate_engine::scan::ExtraRows;
use cubegate_engine::storage::FetchTimeout;
use tokio_postgres::Client;
use tokio_postgres::types::Type as WireType;

use super::copy::{self, CopyReceiver, CopyRows, CopySender};
use super::groups::GroupingQuery;
use super::overlay::{self, MAX_GROUPS, too_many_groups_error};
use super::{facts, pipeline, select};
use crate::error::{PgError, SqlState};
use crate::postgres::catalog::source_schema::SourceSchema;

/// The rows of the slices of `request`, which are of the fact table's `column`, each table with the index of its slice.
pub async fn read_slices(
    client: &Client,
    version: &Arc<CubeVersion>,
    (request, column): (&SliceRequest, &str),
    requirements: &ScanRequirements,
) -> Result<Vec<(usize, ExtraRows)>, PgError> {
    let (model, ty) = (version.model(), request.grain.subject_type);
    let column = select::format_column(model.table(TableId::FACT), column);
    let format_position = |position| {
        format!("{}::{}", quote::literal(&request.grain.to_subject_value(position).to_portable_text(ty)), ty.sql_name())
    };
    let ranges = request.slices.iter().map(|slice| {
        let [start, end] = [slice.start, slice.end].map(format_position);
        format!("{column} OPERATOR(pg_catalog.>=) {start} AND {column} OPERATOR(pg_catalog.<) {end}")
    });
    let starts: Vec<_> = request.slices.iter().map(|slice| format_position(slice.start)).collect();
    let slice_key =
        format!("pg_catalog.width_bucket({column}::{0}, ARRAY[{1}]::{0}[])", ty.sql_name(), starts.join(", "));
    // A scan of a version that has lost rows reads the count of each measure's argument too.
    let is_read = |id: &_| {
        let measure = model.measure(*id);
        let mut required = requirements.measures.iter().map(|&own| model.measure(own));
        requirements.measures.contains(id)
            || (measure.function == Function::Count && required.any(|own| own.argument == measure.argument))
    };
    let measures: Vec<_> = model.measure_ids().filter(is_read).collect();
    let mut grouping =
        GroupingQuery::new(model, requirements.dimensions.iter().copied(), &measures, [slice_key.clone()]);
    let slice_column = grouping.columns.add(slice_key);
    let sql = overlay::format_statement(model, &grouping, select::format_disjunction(ranges), &requirements.condition);
    let read = async |sender: CopySender| match sender.copy_query(client, &sql, |_| {}).await? {
        MAX_GROUPS => Err(too_many_groups_error()),
        _ => Ok(()),
    };
    let (version, slice_count) = (Arc::clone(version), request.slices.len());
    let work = move |mut receiver: CopyReceiver, _: &dyn build::Collator| {
        version.preload_keys(&measures, FetchTimeout::for_query()).map_err(BuildError::from)?;
        let (mut encoder, mut memory) =
            (ChunkEncoder::from_version(&version), version.memory().reserve(MemoryPoolKind::Query));
        let (mut slice_indexes, mut chunks) = (Vec::new(), Vec::new());
        while let Some(block) = receiver.receive_block()? {
            let mut by_slice: Vec<CopyRows> = (0..slice_count).map(|_| CopyRows::default()).collect();
            for row in block.parse_rows()?.iter() {
                let number = row[slice_column].and_then(copy::decode_integer).unwrap_or(0) as usize;
                by_slice.get_mut(number.wrapping_sub(1)).ok_or_else(copy::malformed_rows_error)?.push(row);
            }
            for (index, rows) in by_slice.iter().enumerate().filter(|(_, rows)| rows.len() > 0) {
                let chunk = chunks.push_mut(facts::read_chunk(&grouping.decoders, rows, &mut encoder)?);
                memory.grow(chunk.estimate_sort_bytes()).map_err(|_| too_many_groups_error())?;
                slice_indexes.push(index);
            }
        }
        let tables = build::encode_extra_rows(encoder, chunks)?
            .ok_or_else(|| PgError::new(SqlState::DATA_EXCEPTION, "a slice has a value that the cube does not"))?;
        Ok(slice_indexes.into_iter().zip(tables).collect())
    };
    pipeline::run_pipeline(client, model, read, work).await
}

/// Whether each relation of the fact table has an index that finds a range of `column`.
pub async fn has_range_index(client: &Client, source_schema: &SourceSchema, column: &str) -> Result<bool, PgError> {
    let sql = "SELECT NOT EXISTS (SELECT FROM unnest($1) AS relation WHERE NOT EXISTS (
        SELECT FROM pg_index i JOIN pg_class c ON c.oid = i.indexrelid JOIN pg_attribute a ON a.attrelid = relation AND a.attname = $2
        JOIN pg_am m ON m.oid = c.relam
        WHERE i.indrelid = relation AND i.indisvalid AND i.indpred IS NULL
            AND CASE m.amname WHEN 'btree' THEN i.indkey[0] = a.attnum WHEN 'brin' THEN a.attnum = ANY (i.indkey) END))";
    let relations = source_schema.relations.iter().filter(|it| it.table == TableId::FACT && it.stores_rows());
    let oids: Vec<_> = relations.map(|relation| relation.oid).collect();
    Ok(client.query_typed_one(sql, &[(&oids, WireType::OID_ARRAY), (&column, WireType::NAME)]).await?.get(0))
}
