//! Prepares the expressions of a view for a cube's definition.
//!
//! The binder removes more casts from a view's text than it may from a definition's: beside `f(x)`, the cast in
//! `'a'::text` is redundant only if PostgreSQL has printed it. So a view's expression that is copied into a definition
//! would not match the view itself, unless those casts are removed first.

use std::sync::Arc;

use super::bound_cube::{BoundCube, build_range_entry};
use crate::catalog::Catalog;
use crate::model::{CubeId, Model, Table};
use crate::sql::binder;
use crate::sql::print::Printer;

pub struct DeparsedSimplifier {
    /// It has tables and nothing else.
    cube: BoundCube,
    catalog: Arc<Catalog>,
}

impl DeparsedSimplifier {
    pub fn new(tables: Vec<Table>, catalog: Arc<Catalog>) -> DeparsedSimplifier {
        let (name, dimensions, measures, partition, filter, design) = Default::default();
        let model = Arc::new(Model { name, tables, dimensions, measures, partition, filter, design });
        DeparsedSimplifier { cube: BoundCube::new(CubeId(0), model, Default::default(), &catalog), catalog }
    }

    /// A text that binds in a definition as `sql` does in a view. `None` if `sql` is such a text, or none was found.
    pub fn simplify_expression(&self, sql: &str) -> Option<String> {
        let model = &self.cube.model;
        let list_ranges = || model.table_ids().map(|id| build_range_entry(model, id, &self.catalog)).collect();
        let in_view = binder::bind_deparsed_expression(sql, list_ranges(), &self.catalog).ok()?;
        let is_match = |sql: &str| {
            binder::bind_expression(sql, list_ranges(), &self.catalog, None, &mut 0).is_ok_and(|it| it == in_view)
        };
        (!is_match(sql)).then(|| Printer(&self.cube).format_expr(&in_view)).filter(|simplified| is_match(simplified))
    }
}
