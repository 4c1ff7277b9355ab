//! Merges a derived table of fact rows into the SELECT that aggregates it, although it has an ORDER BY.
//!
//! No aggregate that a cube can give depends on the order of its rows. But PostgreSQL evaluates a sorted subquery's columns
//! for all of its rows, so those that can fail are checked.

use super::{Alternative, RuleContext, build_check};
use crate::plan::star_join::{build_join_tree, flatten_joins};
use crate::sql::merge::{is_substitution_bounded, substitute_columns};
use crate::sql::tree::{From, Query, QueryBody, Select, parse_column_name};
use crate::sql::walk::Node;

impl RuleContext<'_> {
    pub(super) fn pull_up_derived_table(&self, original: &Select) -> Option<Alternative> {
        let is_candidate = |from: &From| match from {
            From::Derived { query, .. } => matches!(query.body, QueryBody::Select(_)) && self.returns_fact_rows(query),
            _ => false,
        };
        let ignores_order = original.grouping.is_some() || original.distinct;
        if !ignores_order || !original.from.as_ref()?.list_items().into_iter().any(is_candidate) {
            return None;
        }
        let (mut select, mut items) = (original.clone(), Vec::new());
        flatten_joins(select.from.take()?, &mut items, &mut select.filter);
        let index = items.iter().position(|item| item.left_join.is_none() && is_candidate(&item.from))?;
        let From::Derived { id, query } = items[index].from.clone() else { return None };
        let QueryBody::Select(inner) = &query.body else { return None };
        items[index].from = inner.from.clone()?;
        select.from = build_join_tree(items);

        let outer = Query::from_select(select.clone());
        is_substitution_bounded(Node::Query(&outer), id, &inner.items).then_some(())?;
        let columns = Node::Query(&outer).collect_free_columns();
        let read_indexes = columns.iter().filter(|it| it.relation == id).filter_map(|it| parse_column_name(&it.name));
        let indexes = read_indexes.chain(query.order.iter().map(|key| key.item_index));
        let checks = Vec::from_iter(build_check(inner, indexes).filter(|_| !query.order.is_empty()));
        select.exprs_mut().into_iter().for_each(|expr| substitute_columns(expr, id, &inner.items));
        select.filter.extend(inner.filter.iter().cloned());
        Some(Alternative { select, checks })
    }
}
