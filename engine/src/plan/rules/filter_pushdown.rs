//! Moves a condition on the columns of an aggregating derived table into it, so that its scan gives fewer rows.
//!
//! In `FROM totals a JOIN totals b USING (k) WHERE a.year = 2023 AND b.year = 2024`, each side then reads one year. A
//! condition that can fail is not moved, since the derived table has groups that the join would have removed.

use super::RuleContext;
use crate::plan::star_join::{build_join_tree, flatten_joins};
use crate::sql::inference::DerivedColumnTypes;
use crate::sql::merge::{is_plain_select, is_substitution_bounded, substitute_columns};
use crate::sql::tree::{Expr, From, Query, QueryBody, RelationId, Select, parse_column_name};
use crate::sql::walk::Node;

impl RuleContext<'_> {
    pub(super) fn push_filters_into_groups(&self, original: &Select) -> Option<Select> {
        let is_candidate =
            |from: &From| matches!(from, From::Derived { .. }) && self.contains_fact_table(Node::From(from));
        original.from.as_ref()?.list_items().into_iter().any(is_candidate).then_some(())?;
        let (mut select, mut items, mut has_changed) = (original.clone(), Vec::new(), false);
        flatten_joins(select.from.take()?, &mut items, &mut select.filter);
        for item in items.iter_mut().filter(|item| item.left_join.is_none() && is_candidate(&item.from)) {
            let From::Derived { id, query } = &mut item.from else { continue };
            let mut arms = Vec::new();
            if collect_grouped_arms(query, &mut arms).is_none() {
                continue;
            }
            let copies: Vec<_> = arms.iter().map(|arm| Select::clone(arm)).collect();
            for term in select.filter.extract_if(.., |term| self.can_push(term, *id, &copies)) {
                arms.iter_mut().for_each(|arm| push_term(&term, *id, arm));
                has_changed = true;
            }
        }
        has_changed.then(|| Select { from: build_join_tree(items), ..select })
    }

    /// A union converts its columns to common types, in which `term` may mean something else.
    fn can_push(&self, term: &Expr, relation: RelationId, arms: &[Select]) -> bool {
        let is_uniform = |index: usize| {
            let mut types = arms.iter().map(|arm| DerivedColumnTypes::new(arm).infer_number_type(&arm.items[index]));
            types.all(|ty| ty.is_some_and(|ty| !ty.is_float())) || self.has_uniform_type(arms, index)
        };
        let columns = term.as_node().collect_free_columns();
        !columns.is_empty()
            && !term.as_node().may_fail()
            && columns.iter().all(|it| it.relation == relation && parse_column_name(&it.name).is_some_and(is_uniform))
            && arms.iter().all(|arm| is_substitution_bounded(term.as_node(), relation, &arm.items))
    }
}

/// Fails unless `query` is a plain GROUP BY, or a UNION ALL of those.
fn collect_grouped_arms<'q>(query: &'q mut Query, arms: &mut Vec<&'q mut Select>) -> Option<()> {
    (!query.has_limit()).then_some(())?;
    match &mut query.body {
        QueryBody::SetOperation { operator: "UNION", all: true, left, right } => {
            collect_grouped_arms(left, arms).and_then(|()| collect_grouped_arms(right, arms))
        }
        QueryBody::Select(select) => {
            let has_one_set = select.grouping.as_ref().is_some_and(|grouping| grouping.sets.len() == 1);
            (has_one_set && is_plain_select(select)).then(|| arms.push(select))
        }
        _ => None,
    }
}

/// Without keys, `WHERE false` would still give a row.
fn push_term(term: &Expr, relation: RelationId, arm: &mut Select) {
    let keys = arm.grouping.as_ref().map_or(&[][..], |grouping| &grouping.keys);
    let items =
        term.as_node().collect_free_columns().into_iter().filter_map(|it| arm.items.get(parse_column_name(&it.name)?));
    let is_per_row = |item: &Expr| keys.contains(item) || matches!(item, Expr::Constant(_));
    let is_on_keys = !keys.is_empty() && items.into_iter().all(is_per_row);
    let mut pushed = term.clone();
    substitute_columns(&mut pushed, relation, &arm.items);
    if is_on_keys { &mut arm.filter } else { &mut arm.having }.push(pushed);
}
