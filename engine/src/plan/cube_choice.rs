//! Ranks the cubes of one table: those that match a SELECT by their cost, and those that miss by how near they are.

use super::CubeScanNode;
use super::bound_cube::BoundCube;
use crate::miss::Miss;
use crate::model::{Dimension, Expression};
use crate::sql::tree::{Column, Expr, From, Select};
use crate::sql::walk::Node;

pub fn is_fixable(miss: &Miss) -> bool {
    miss.format_alter_clause().is_some()
}

/// A cube that is not built, or whose bounds may prove nothing, comes last. One that leaves the upstream the fewest joins
/// comes first, and then the one with the least to read.
pub fn estimate_cost(cube: &BoundCube, (select, scan_node): &(Select, CubeScanNode)) -> (bool, bool, usize, bool, u64) {
    let row_count = cube.estimate_scan_rows(&scan_node.dimensions().collect::<Vec<_>>());
    let item_count = select.from.as_ref().map_or(0, |from| from.list_items().len());
    (row_count == u64::MAX, scan_node.top_n_limit.is_some(), item_count, select.grouping.is_some(), row_count)
}

/// How many of the column references in `select` are to dimensions of `cube`, or within aggregates to any column of it.
pub fn count_known_columns(cube: &BoundCube, select: &Select) -> usize {
    let is_read_by = |column: &Column, expression: &Expression| {
        let Some(From::Table { oid, .. }) = select.from.as_ref().and_then(|it| it.find_item(column.relation)) else {
            return false;
        };
        expression
            .columns
            .iter()
            .any(|(table, name)| Some(cube.model.table(*table).oid) == *oid && **name == *column.name)
    };
    let is_dimension = |column: &Column| {
        cube.model.dimensions.iter().filter_map(Dimension::expression).any(|it| is_read_by(column, it))
    };
    let mut count = 0;
    select.list_nodes().for_each(|root| {
        root.walk(&mut |node| match node {
            Node::Expr(Expr::Column(column)) => count += usize::from(is_dimension(column)),
            Node::Expr(call) if call.is_aggregate() => {
                let is_measure = |column: &&Column| cube.model.expressions().any(|it| is_read_by(column, it));
                count += node.collect_free_columns().into_iter().filter(is_measure).count();
            }
            _ => {}
        })
    });
    count
}
