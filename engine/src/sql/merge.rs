//! Merges a SELECT that only filters, projects and sorts the groups of a derived table into that derived table.
//!
//! `SELECT total FROM (SELECT k, sum(x) AS total FROM f GROUP BY k) v WHERE k = 1 AND total > 5` becomes
//! `SELECT sum(x) FROM f WHERE k = 1 GROUP BY k HAVING sum(x) > 5`, so a query on an aggregating view is planned like the
//! same query on the table. A condition that reads no key stays in HAVING: without keys, `WHERE false` still gives a row.

use super::tree::{Expr, From, Query, QueryBody, RelationId, Select, SortKey, parse_column_name};
use super::view_marker::ViewMarker;
use super::walk::Node;

/// Each reference to a column copies its expression.
const MAX_COPIED_NODES: usize = 10_000;

/// Returns whether `query` has been changed.
pub fn merge_derived_table(query: &mut Query) -> bool {
    build_merged_query(query).map(|merged| *query = merged).is_some()
}

/// Replaces each column of the derived table `relation` in `expr` by its item in `items`.
pub fn substitute_columns(expr: &mut Expr, relation: RelationId, items: &[Expr]) {
    expr.replace(&mut |part| find_item(part, relation, items).map(|item| super::binder::to_typed_expr(item.clone())));
}

fn find_item<'a>(expr: &Expr, relation: RelationId, items: &'a [Expr]) -> Option<&'a Expr> {
    match expr {
        Expr::Column(column) if column.relation == relation => items.get(parse_column_name(&column.name)?),
        _ => None,
    }
}

/// Whether [`substitute_columns`] on all of `node` stays within the size limit.
pub fn is_substitution_bounded(node: Node, relation: RelationId, items: &[Expr]) -> bool {
    let mut node_count = 0;
    node.walk(&mut |node| {
        if let (Node::Expr(expr), ..=MAX_COPIED_NODES) = (node, node_count) {
            node_count += find_item(expr, relation, items).map_or(0, |item| item.as_node().count_nodes());
        }
    });
    node_count <= MAX_COPIED_NODES
}

/// Whether it has no DISTINCT, window function or subquery.
pub fn is_plain_select(select: &Select) -> bool {
    let is_complex = |part: &Expr| part.is_multi_row() || matches!(part, Expr::Query(_));
    !select.distinct
        && select.distinct_on.is_empty()
        && !select.items.iter().chain(&select.filter).chain(&select.having).any(|expr| expr.contains(&is_complex))
}

fn build_merged_query(query: &Query) -> Option<Query> {
    let QueryBody::Select(outer) = &query.body else { return None };
    let Some(From::Derived { id, query: derived }) = &outer.from else { return None };
    let QueryBody::Select(inner) = &derived.body else { return None };
    let has_groups = match &inner.grouping {
        Some(grouping) => grouping.sets.len() == 1,
        None => matches!(inner.from, Some(From::ScanNode(_))),
    };
    let only_projects = outer.filter.is_empty() && query.order.is_empty() && !query.has_limit();
    let is_mergeable = has_groups
        && outer.grouping.is_none()
        && is_plain_select(outer)
        && !inner.distinct
        && inner.distinct_on.is_empty()
        && !inner.items.iter().any(|item| item.contains(&|part| part.is_multi_row() || matches!(part, Expr::Query(_))))
        && !ViewMarker::Result.is_in(inner)
        && (only_projects || !derived.has_limit())
        && is_substitution_bounded(Node::Query(query), *id, &inner.items);
    if !is_mergeable {
        return None;
    }
    let substitute = |expr: &Expr| {
        let mut expr = expr.clone();
        substitute_columns(&mut expr, *id, &inner.items);
        expr
    };
    let items = outer.items.iter().map(substitute).collect();
    let mut merged = Select { items, visible_count: outer.visible_count, ..(**inner).clone() };
    for term in &outer.filter {
        let reads_only_keys = |keys: &[Expr]| {
            let columns = term.as_node().collect_free_columns();
            let is_key = |column: &&super::tree::Column| {
                find_item(&Expr::Column((*column).clone()), *id, &inner.items).is_some_and(|item| keys.contains(item))
            };
            !columns.is_empty() && columns.iter().all(is_key)
        };
        match &inner.grouping {
            Some(grouping) if !reads_only_keys(&grouping.keys) => {
                merged.having.push(substitute(term.strip_view_marker()))
            }
            _ => merged.filter.push(substitute(term)),
        }
    }
    let mut order = query.order.clone();
    for key in derived.order.iter().filter(|_| query.order.is_empty()) {
        order.push(SortKey { item_index: merged.items.len(), ..*key });
        merged.items.push(super::binder::to_typed_expr(inner.items[key.item_index].clone()));
    }
    let limited = if derived.has_limit() { derived } else { query };
    let (limit, offset) = (limited.limit.clone(), limited.offset.clone());
    Some(Query { body: QueryBody::Select(Box::new(merged)), order, limit, offset })
}
