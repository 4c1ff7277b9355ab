//! Turns a count of the rows of a DISTINCT subquery into a distinct count.
//!
//! `SELECT k, count(c) FROM (SELECT DISTINCT k, c FROM f) s GROUP BY k` becomes
//! `SELECT k, count(DISTINCT c) FROM f GROUP BY k`. The outer query must group by every other column of the subquery, or a
//! value could be counted twice. `count(*)` also counts the row in which `c` is NULL.

use super::RuleContext;
use super::partial_columns::rewrite_grouped_exprs;
use crate::plan::expressions::{build_add, build_aggregate, build_row_count};
use crate::plan::predicate::is_inseparable;
use crate::sql::merge::{is_plain_select, is_substitution_bounded, substitute_columns};
use crate::sql::tree::{Comparison, Expr, From, Grouping, Op, Query, QueryBody, Select, parse_column_name};
use crate::sql::walk::Node;

impl RuleContext<'_> {
    pub(super) fn merge_distinct_subquery(&self, outer: &Select) -> Option<Select> {
        let (Some(From::Derived { id, query }), Some(grouping)) = (&outer.from, &outer.grouping) else { return None };
        let QueryBody::Select(inner) = &query.body else { return None };
        let is_distinct = match &inner.grouping {
            None => inner.distinct && is_plain_select(&Select::from_items(inner.items.clone())),
            Some(Grouping { keys, sets }) => sets.len() == 1 && *keys == inner.items && inner.having.is_empty(),
        };
        let is_applicable = is_distinct
            && inner.distinct_on.is_empty()
            && inner.items.len() == inner.visible_count
            && !query.has_limit()
            && grouping.sets.len() == 1
            && outer.filter.is_empty()
            && self.has_fact_rows(inner.from.as_ref()?);
        let find_index = |expr: &Expr| match expr {
            Expr::Column(column) if column.relation == *id => parse_column_name(&column.name),
            _ => None,
        };
        let key_indexes = grouping.keys.iter().map(find_index).collect::<Option<Vec<_>>>().filter(|_| is_applicable)?;
        let [index] = (0..inner.items.len()).filter(|it| !key_indexes.contains(it)).collect::<Vec<_>>()[..] else {
            return None;
        };
        let mut select = Select { from: None, ..outer.clone() };
        is_substitution_bounded(Node::Query(&Query::from_select(select.clone())), *id, &inner.items).then_some(())?;
        let counted = Some(&inner.items[index]).filter(|item| !is_inseparable(item))?;
        let distinct_count =
            Op::Aggregate { name: "count".to_owned(), distinct: true }.apply([Expr::Bool(true), counted.clone()]);
        rewrite_grouped_exprs(&mut select, &grouping.keys, |part| match part {
            Expr::Apply(Op::Aggregate { name, .. }, operands) if name == "count" => match &operands[..] {
                [Expr::Bool(true), argument] => (find_index(argument) == Some(index)).then(|| distinct_count.clone()),
                [Expr::Bool(true)] => {
                    let counts = [build_row_count(), build_aggregate("count", Expr::Bool(true), counted.clone())];
                    let has_null = Op::Compare(Comparison::Greater).apply(counts);
                    let null_count = Op::Case.apply([has_null, Expr::Integer(1), Expr::Integer(0)]);
                    Some(build_add(distinct_count.clone(), null_count))
                }
                _ => None,
            },
            _ => matches!(part, Expr::Column(_)).then(|| part.clone()),
        })?;
        select.exprs_mut().into_iter().for_each(|expr| substitute_columns(expr, *id, &inner.items));
        Some(Select { from: inner.from.clone(), filter: inner.filter.clone(), ..select })
    }
}
