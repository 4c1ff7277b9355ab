//! Decides which lookups the gateway joins locally.
//!
//! A local join avoids a hash join upstream, and avoids sending each label once per fact row. A *branch* is a lookup of
//! the fact table together with its snowflaked descendants, which PostgreSQL flattens. A branch is joined upstream if
//! its key is not guaranteed to compare bytewise, if it has a join condition, if a measure or the filter reads it, if an expression reads it
//! together with another table, or if it is large.

use std::collections::BTreeSet;

use cubegate_engine::memory::Reservation;
use cubegate_engine::model::manifest::Field;
use cubegate_engine::model::{DimensionId, Model, TableId};
use tokio_postgres::Client;

use super::keys::{KeyColumnPair, KeyEncoding};
use super::select;
use crate::error::PgError;

/// A lookup is read whole only if it has no more rows than this, whatever the fact table has.
const MAX_LOOKUP_ROWS: u64 = 8_000_000;
const SMALL_LOOKUP_ROWS: u64 = 10_000;
/// What a lookup's row takes while it is read: its key in a hash table and in an array, and a few dimensions' ids.
const LOOKUP_ROW_BYTES: usize = 160;

pub struct LookupBranch {
    pub root: TableId,
    /// With the root.
    pub tables: BTreeSet<TableId>,
    /// For each of the root's keys, its own form and the fact column's.
    pub key_encodings: Vec<(KeyEncoding, KeyEncoding)>,
    /// The warehouse's estimate.
    pub estimated_row_count: u64,
}

impl LookupBranch {
    pub fn list_dimensions(&self, model: &Model) -> impl Iterator<Item = DimensionId> {
        model
            .dimension_ids()
            .filter(|&id| !select::list_field_tables(model, Field::Dimension(id)).is_disjoint(&self.tables))
    }
}

/// The branches to join here, for which `memory` grows.
pub async fn select_local_branches(
    client: &Client,
    model: &Model,
    fact_rows: u64,
    memory: &mut Reservation,
) -> Result<Vec<LookupBranch>, PgError> {
    let mut branches = find_branches(client, model).await?;
    let max_row_count = fact_rows.saturating_mul(2).clamp(SMALL_LOOKUP_ROWS, MAX_LOOKUP_ROWS);
    branches.retain(|branch| {
        branch.estimated_row_count <= max_row_count
            && memory.grow(branch.estimated_row_count as usize * LOOKUP_ROW_BYTES).is_ok()
    });
    Ok(branches)
}

/// The branches that can be joined outside the warehouse.
pub async fn find_branches(client: &Client, model: &Model) -> Result<Vec<LookupBranch>, PgError> {
    let mut branches = Vec::new();
    for root in model.table_ids().skip(1) {
        let Some(tables) = find_independent_branch(model, root) else { continue };
        let lookup = model.table(root);
        if let Some(key_encodings) =
            KeyColumnPair::read_all(client, model, lookup).await?.iter().map(KeyColumnPair::choose_encodings).collect()
        {
            let rows = select::estimate_row_count(client, &select::format_table(lookup)).await?;
            branches.push(LookupBranch { root, tables, key_encodings, estimated_row_count: rows });
        }
    }
    Ok(branches)
}

/// The tables that the warehouse joins.
pub fn list_upstream_tables(model: &Model, branches: &[LookupBranch]) -> impl Iterator<Item = TableId> {
    model.table_ids().filter(|id| branches.iter().all(|branch| !branch.tables.contains(id)))
}

/// `root` and the tables behind it, if they meet the rest of the cube only in the root's key on the fact table.
fn find_independent_branch(model: &Model, root: TableId) -> Option<BTreeSet<TableId>> {
    let parents = |id: TableId| model.list_parents(id).collect::<BTreeSet<_>>();
    let tables: BTreeSet<_> = model.table_ids().filter(|&id| model.with_parents([id].into()).contains(&root)).collect();
    let reads = |field| select::list_field_tables(model, field);
    let mut dimensions = model.dimension_ids().map(Field::Dimension).map(reads);
    let is_self_contained = parents(root) == [TableId::FACT].into()
        && tables.iter().all(|&id| model.table(id).condition.is_none())
        && !model.filter_depends_on(root)
        && tables.iter().all(|&id| id == root || parents(id).is_subset(&tables))
        && dimensions.all(|read| read.is_subset(&tables) || read.is_disjoint(&tables))
        && model.measure_ids().map(Field::Measure).all(|measure| reads(measure).is_disjoint(&tables));
    is_self_contained.then_some(tables)
}
