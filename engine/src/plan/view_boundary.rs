//! Keeps what a view hides off the role's connection.
//!
//! The role can observe every statement that the gateway runs on its connection. Under a view that is an access boundary:
//!
//! - Its conditions and inner joins are tested in the gateway, like a row policy.
//! - An expression is evaluated upstream only on dimensions that follow from the view's columns.
//! - A scan node's rows go upstream only if the role could compute them from the view. `sum(profit)` over
//!   `a - b AS profit` is derived from `sum(a)` and `sum(b)`, so it is finished in the gateway or not at all.
//! - A view that aggregates is computed in the gateway, and only its result may go upstream.
//! - No statement names its tables, except for a condition's subquery on tables that the role may read.

use super::bound_cube::{BoundCube, collect_cube_columns};
use super::expressions::strip_text_cast;
use super::scan_node::CubeScanNode;
use super::star_join::StarJoin;
use super::{DuplicateSensitivity, StatementPlanner};
use crate::miss::Miss;
use crate::model::{DimensionId, DimensionOrigin, TableId};
use crate::sql::tree::{Dependencies, Expr, From, Op, Query, QueryBody, RelationId, Select};
use crate::sql::view_marker::ViewMarker;
use crate::sql::walk::Node;
use crate::value::Type;

/// What the executor must respect for a scan node that reads tables through an access boundary.
pub struct ViewRestrictions {
    /// No expression may be evaluated upstream on the values of these.
    pub hidden_dimensions: Vec<DimensionId>,
    /// The rows of the scan may not be sent upstream.
    pub has_hidden_rows: bool,
    /// The view's query on those rows. If set, its result replaces them, and may be sent upstream.
    pub result_query: Option<Query>,
    /// What the view's conditions depend on.
    pub dependencies: Dependencies,
}

/// What the access boundaries in one SELECT expose.
pub struct ViewExposure {
    hidden_tables: Vec<TableId>,
    inner_lookups: Vec<TableId>,
    values: Vec<Expr>,
}

impl ViewExposure {
    /// Removes the [`ViewMarker::Columns`] from `star`.
    pub fn take_from(star: &mut StarJoin) -> ViewExposure {
        let mut values = ViewMarker::Columns.take_arguments(&mut star.select.filter);
        let sources: Vec<_> = values.iter().filter_map(strip_reversible_cast).cloned().collect();
        values.extend(sources);
        let hidden_tables = star.table_reads.iter().filter(|read| read.is_hidden).map(|read| read.table).collect();
        ViewExposure { hidden_tables, inner_lookups: star.inner_lookups.clone(), values }
    }

    /// The conditions that the boundaries put on the rows of `star`, which loses their markers.
    pub fn take_conditions(&self, star: &mut StarJoin, bound_cube: &BoundCube) -> Vec<Expr> {
        if self.hidden_tables.is_empty() || star.nullable_fact.is_some() {
            return Vec::new();
        }
        let joined = self.inner_lookups.iter().filter(|lookup| self.hidden_tables.contains(lookup));
        let conditions = ViewMarker::Condition.take_arguments(&mut star.select.filter);
        joined.map(|&lookup| bound_cube.build_matched_flag(lookup)).chain(conditions).collect()
    }

    /// Whether `expr` follows from the exposed values and the tables outside every boundary.
    fn is_visible(&self, expr: &Expr) -> bool {
        let mut rest = expr.clone();
        rest.replace(&mut |part| self.values.contains(part).then_some(Expr::Null));
        let mut tables = collect_cube_columns(&rest).into_iter().filter_map(|column| column.relation.cube_table());
        !tables.any(|table| self.hidden_tables.contains(&table))
    }

    fn is_dimension_visible(&self, dimension: DimensionId, bound_cube: &BoundCube) -> bool {
        match bound_cube.model.dimension(dimension).origin {
            DimensionOrigin::Matched(lookup) => {
                self.inner_lookups.contains(&lookup)
                    || self.is_visible(&Expr::create_presence_column(RelationId::Cube(lookup)))
            }
            _ => bound_cube.list_dimension_exprs(dimension).any(|expr| self.is_visible(expr)),
        }
    }

    /// `None` if `scan_node` reads no table through a boundary. `conditions` are those of [`Self::take_conditions`].
    pub fn build_restrictions(
        &self,
        scan_node: &CubeScanNode,
        conditions: &[Expr],
        bound_cube: &BoundCube,
    ) -> Option<ViewRestrictions> {
        if self.hidden_tables.is_empty() {
            return None;
        }
        // Without exposed values, the SELECT is inside the boundary, and all that it reads is hidden.
        let is_inside = self.values.is_empty();
        let dimensions = scan_node.client_exprs().flat_map(|expr| expr.as_node().collect_dimensions());
        let hidden_dimensions: Vec<_> =
            dimensions.filter(|&dimension| is_inside || !self.is_dimension_visible(dimension, bound_cube)).collect();
        let has_hidden_measure =
            scan_node.measures().any(|measure| !bound_cube.has_measure_inputs(measure, |expr| self.is_visible(expr)));
        Some(ViewRestrictions {
            has_hidden_rows: is_inside || has_hidden_measure || !hidden_dimensions.is_empty(),
            hidden_dimensions,
            result_query: None,
            dependencies: Expr::conjunction(conditions.to_vec()).as_node().collect_dependencies(),
        })
    }
}

/// The operand of a cast from whose result the operand can be recovered.
fn strip_reversible_cast(expr: &Expr) -> Option<&Expr> {
    let Expr::Apply(Op::Cast(name), operand) = expr else { return None };
    let is_reversible = match (operand[0].ty()?, name.unmodified_type?) {
        (source, Type::Numeric) => source.is_integer(),
        (source, target) => source == Type::Date && target == Type::Timestamp,
    };
    let stripped = Some(expr.strip_lossless_casts()).filter(|stripped| !std::ptr::eq(*stripped, expr));
    stripped.or_else(|| strip_text_cast(expr)).or(is_reversible.then_some(&operand[0]))
}

impl StatementPlanner<'_> {
    /// Plans a query whose SELECT had a [`ViewMarker::Result`]. If it only finishes one scan node, that node takes it over.
    pub(super) fn plan_view_result(&mut self, query: &mut Query) -> Result<(), Miss> {
        self.plan_query(query, DuplicateSensitivity::Significant)?;
        if let QueryBody::Select(select) = &query.body
            && let Some(From::ScanNode(node_id)) = select.from
            && let Some(restrictions) = &mut self.scan_nodes[node_id.0].view
        {
            let items = (0..select.visible_count).map(|column| Expr::Output(node_id, column)).collect();
            let (visible_count, from) = (select.visible_count, Some(From::ScanNode(node_id)));
            let result = Select { items, visible_count, from, ..Select::default() };
            let result = Query::from_select(result);
            restrictions.result_query = Some(std::mem::replace(query, result));
        }
        Ok(())
    }
}

/// Fails if a statement for `node` would name a table that the role reads only through a view. In a row policy or a view's
/// condition (`is_policy`), whose rows stay in the gateway, it is enough that the role may read the table itself.
pub fn reject_hidden_tables(node: Node, is_policy: bool) -> Result<(), Miss> {
    let is_forbidden = |node: Node| matches!(node, Node::From(From::Table { owner, is_hidden, .. }) if owner.is_some() || (*is_hidden && !is_policy));
    if node.any(is_forbidden) {
        Err(Miss::HiddenByView("it would have to read a table behind the view"))
    } else {
        Ok(())
    }
}
