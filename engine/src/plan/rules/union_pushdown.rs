//! Pushes an aggregation into the arms of a UNION ALL, so that each arm can be matched to a cube.
//!
//! `SELECT k, count(*) FROM (a UNION ALL b) u GROUP BY k` becomes the sum, by `k`, of the counts of `a` and of `b`. The
//! union converts its columns to common types and collations, so the arms must already agree on them: `x / 2` differs
//! between an integer arm and its `numeric` union. A distinct count is not pushed, since both arms may have a value.

use super::partial_columns::{PartialColumns, rewrite_grouped_exprs};
use super::{Alternative, RuleContext, build_check};
use crate::plan::MAX_SCAN_NODES;
use crate::plan::expressions::build_row_count;
use crate::sql::binder::to_typed_expr;
use crate::sql::inference::{DerivedColumnTypes, infer_type};
use crate::sql::merge::{is_substitution_bounded, substitute_columns};
use crate::sql::tree::{Column, Expr, From, Grouping, Op, Query, QueryBody, RelationId, Select, parse_column_name};
use crate::sql::types::resolve_common_type;
use crate::sql::view_marker::ViewMarker;
use crate::sql::walk::Node;
use crate::value::Type;

const DEFAULT_COLLATION_OID: u32 = 100;

impl RuleContext<'_> {
    /// The equivalent of `select` that aggregates in each arm, if it reads just a union of fact rows.
    pub(super) fn push_aggregation_into_union(&self, select: &Select) -> Option<Alternative> {
        let (Some(from @ From::Derived { id, query: union }), Some(grouping)) = (&select.from, &select.grouping) else {
            return None;
        };
        let mut arms = Vec::new();
        collect_arms(union, &mut arms).filter(|()| arms.len() > 1 && self.contains_fact_table(Node::From(from)))?;
        // PostgreSQL skips the unused columns, and their errors, only of a union that it can flatten.
        let is_flattened = (0..arms[0].visible_count).all(|index| self.has_uniform_type(&arms, index))
            && !self.planner.catalog.views.values().any(|view| view.is_security_barrier);
        let checks =
            arms.iter().filter(|_| !is_flattened).filter_map(|arm| build_check(arm, 0..arm.items.len())).collect();
        let is_number: Vec<_> = (0..arms[0].visible_count).map(|index| unify_number_types(&mut arms, index)).collect();
        let mut outer = Select { from: None, ..select.clone() };
        let reads = Query::from_select(outer.clone());
        let is_uniform = |column: &&Column| {
            let index = parse_column_name(&column.name).filter(|_| column.relation == *id);
            index.is_some_and(|index| is_number[index] || self.has_uniform_type(&arms, index))
        };
        let is_pushable = grouping.sets.len() == 1
            && !Node::Query(&reads).any(|node| matches!(node, Node::Expr(Expr::Query(_))))
            && Node::Query(&reads).collect_free_columns().iter().all(is_uniform)
            && arms.iter().all(|arm| is_substitution_bounded(Node::Query(&reads), *id, &arm.items))
            && (!arms.iter().any(|arm| ViewMarker::Columns.is_in(arm)) || has_discriminator(&arms));
        is_pushable.then_some(())?;
        let mut columns = PartialColumns::new(*id);
        let keys = grouping.keys.iter().map(|key| columns.add_column(key.clone())).collect();
        rewrite_grouped_exprs(&mut outer, &grouping.keys, |part| match part {
            Expr::Apply(Op::Aggregate { name, distinct: false }, operands) => {
                let ty = operands.get(1).cloned().and_then(|mut argument| {
                    substitute_columns(&mut argument, *id, &arms[0].items);
                    infer_type(&argument, &|_| None)
                });
                columns.split_aggregate(name, operands, ty, &Expr::Bool(true))
            }
            _ => grouping.keys.contains(part).then(|| columns.add_column(part.clone())),
        })?;
        if columns.exprs.is_empty() {
            columns.add_column(build_row_count());
        }
        let partial = columns.to_select(None, std::mem::take(&mut outer.filter));
        let query = arms.into_iter().map(|arm| build_arm(partial.clone(), *id, arm)).reduce(Query::union_all)?;
        let (from, grouping) = (Some(columns.to_derived_table(query)), Some(Grouping::from_keys(keys)));
        Some(Alternative { select: Select { from, grouping, ..outer }, checks })
    }

    /// Whether the item at `index` has one type and one collation in all arms.
    pub(super) fn has_uniform_type(&self, arms: &[Select], index: usize) -> bool {
        let Some(items) = arms.iter().map(|arm| rebind_to_oids(arm, index)).collect::<Option<Vec<_>>>() else {
            return false;
        };
        let find_collation = |item: &Expr| match item {
            Expr::Column(Column { relation: RelationId::Query(oid), name, .. }) => {
                Some(self.planner.catalog.find_column(u32::MAX - oid, name)?.type_signature.2)
            }
            _ => is_literal(item).then_some(DEFAULT_COLLATION_OID),
        };
        let has_first_type = |item: &Expr| {
            let has_first_collation = || find_collation(item).is_some_and(|it| Some(it) == find_collation(&items[0]));
            item.ty().is_some_and(|ty| Some(ty) == items[0].ty() && (!ty.is_string() || has_first_collation()))
        };
        items.iter().all(has_first_type) || items.iter().all(|item| *item == items[0])
    }
}

/// Casts the items at `index` to their common type, if all are exact numbers or NULL. Returns whether they are.
fn unify_number_types(arms: &mut [Select], index: usize) -> bool {
    let find_type = |arm: &Select| DerivedColumnTypes::new(arm).infer_number_type(&arm.items[index]);
    let mut types = arms.iter().filter(|arm| arm.items[index] != Expr::Null).map(find_type);
    let common =
        types.next().flatten().and_then(|first| types.try_fold(first, |all, ty| resolve_common_type(all, ty?)));
    let Some(common) = common.filter(|&ty| ty.is_integer() || ty == Type::Numeric) else { return false };
    for arm in arms.iter_mut().filter(|arm| find_type(arm) != Some(common)) {
        arm.items[index] = arm.items[index].clone().cast(common);
    }
    true
}

/// The item of `arm` at `index`, in which a table's relation ID is `u32::MAX` minus its OID, and so the same in all arms.
fn rebind_to_oids(arm: &Select, index: usize) -> Option<Expr> {
    let mut item = to_typed_expr(arm.items[index].clone());
    let from = arm.from.as_ref()?;
    item.replace(&mut |part| {
        let Expr::Column(column) = part else { return None };
        let From::Table { oid: Some(oid), .. } = from.find_item(column.relation)? else { return None };
        Some(Expr::Column(Column { relation: RelationId::Query(u32::MAX - oid), ..column.clone() }))
    });
    Some(item)
}

/// `partial`, which reads the union `relation`, on one `arm` of it.
fn build_arm(mut partial: Select, relation: RelationId, arm: Select) -> Query {
    partial.exprs_mut().into_iter().for_each(|expr| substitute_columns(expr, relation, &arm.items));
    Query::from_select(Select { from: arm.from, filter: [arm.filter, partial.filter].concat(), ..partial })
}

/// Fails unless every arm of `query` shows single rows.
fn collect_arms(query: &Query, arms: &mut Vec<Select>) -> Option<()> {
    match &query.body {
        _ if query.has_limit() || !query.order.is_empty() || arms.len() >= MAX_SCAN_NODES => None,
        QueryBody::SetOperation { operator: "UNION", all: true, left, right } => {
            collect_arms(left, arms).and_then(|()| collect_arms(right, arms))
        }
        QueryBody::Select(select) => {
            (select.shows_each_row() && !ViewMarker::Result.is_in(select)).then(|| arms.push((**select).clone()))
        }
        _ => None,
    }
}

fn is_literal(expr: &Expr) -> bool {
    match expr {
        Expr::Apply(Op::Cast(name), operand) => name.unmodified_type.is_some() && is_literal(&operand[0]),
        _ => matches!(expr, Expr::Constant(_) | Expr::Bool(_) | Expr::Null),
    }
}

/// Whether a column tells the arm of each row. Otherwise an access boundary hides that, and the arms' totals would show it.
fn has_discriminator(arms: &[Select]) -> bool {
    (0..arms[0].visible_count).any(|index| {
        let items: Vec<_> = arms.iter().map(|arm| &arm.items[index]).collect();
        items.iter().enumerate().all(|(arm_index, item)| is_literal(item) && !items[..arm_index].contains(item))
    })
}
