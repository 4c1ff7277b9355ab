//! Builds a `PartitionPruner` from the lookups that are joined on the partition column.

use cubegate_engine::model::manifest::Field;
use cubegate_engine::model::{DimensionId, Model, TableId};
use cubegate_engine::pruning::PartitionPruner;
use cubegate_engine::value::Value;
use tokio_postgres::Client;

use super::keys::KeyColumnPair;
use super::ranges::BinaryValue;
use super::{copy, select};
use crate::error::PgError;

/// A longer lookup would take longer to search than it could save.
const MAX_ROWS: usize = 200_000;

pub async fn read_partition_pruner(client: &Client, model: &Model) -> Result<PartitionPruner, PgError> {
    let mut pruner = PartitionPruner::new(model);
    let Some(partition) = &model.partition else { return Ok(pruner) };
    for id in model.table_ids() {
        let lookup = model.table(id);
        if let ([key], None) = (lookup.keys.as_slice(), &lookup.condition)
            && (key.parent, &key.parent_column) == (TableId::FACT, &partition.column)
            && KeyColumnPair::read_all(client, model, lookup)
                .await?
                .iter()
                .all(|pair| pair.choose_encodings().is_some())
        {
            read_lookup(client, model, id, &mut pruner).await?;
        }
    }
    Ok(pruner)
}

async fn read_lookup(client: &Client, model: &Model, id: TableId, pruner: &mut PartitionPruner) -> Result<(), PgError> {
    let lookup = model.table(id);
    let is_own =
        |dimension: &DimensionId| select::list_field_tables(model, Field::Dimension(*dimension)) == [id].into();
    let dimensions: Vec<_> = model.dimension_ids().filter(is_own).collect();
    let columns: Vec<_> = dimensions.iter().map(|&dimension| select::format_dimension(model, dimension)).collect();
    let (key, from) =
        (select::format_column(lookup, &lookup.keys[0].column), select::format_lookup_from(model, id, []));
    let sql = format!(
        "SELECT {key}, {} FROM {from} WHERE {key} IS NOT NULL OR NOT {} LIMIT {MAX_ROWS}",
        columns.join(", "),
        select::FOUND_COLUMN
    );
    let mut rows = Vec::new();
    for row in client.query_typed(&sql, &[]).await? {
        let cell = |column: usize| row.get::<_, Option<BinaryValue>>(column).map(|binary| binary.0);
        let values =
            dimensions.iter().zip(1..).map(|(&id, column)| copy::decode_value(model.dimension(id).ty(), cell(column)));
        rows.push((cell(0).and_then(copy::decode_integer), values.collect::<Result<Vec<Value>, _>>()?));
    }
    if rows.len() < MAX_ROWS {
        pruner.add_lookup(dimensions, rows);
    }
    Ok(())
}
