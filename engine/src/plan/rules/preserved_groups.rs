//! Splits an aggregation over `lookup LEFT JOIN fact` into the inner join's groups and the lookup's own groups.
//!
//! `SELECT country, sum(amount) FROM users u LEFT JOIN events e ON e.user_id = u.id GROUP BY 1` has the sums of the inner
//! join, and NULL for each other country. So the cube needs no dimension for the join key. Every aggregate must ignore the
//! rows that have no match, which `count(*)` does not.

use super::RuleContext;
use super::partial_columns::{PartialColumns, rewrite_grouped_exprs};
use crate::plan::expressions::{build_aggregate, build_coalesce};
use crate::plan::unmatched_rows::is_null_when_unmatched;
use crate::sql::tree::{Column, Expr, From, Grouping, JoinKind, Op, Query, Select};
use crate::sql::walk::Node;

impl RuleContext<'_> {
    pub(super) fn split_preserved_groups(&mut self, original: &Select) -> Option<Select> {
        let (Some(From::Join { kind: JoinKind::Left, left, right, on }), Some(grouping)) =
            (&original.from, &original.grouping)
        else {
            return None;
        };
        let fact_relations = Node::From(right).collect_relations();
        let is_fact_column = |column: &Column| fact_relations.contains(&column.relation);
        let reads_fact = |expr: &Expr| expr.as_node().collect_free_columns().into_iter().any(is_fact_column);
        if grouping.sets.len() > 1
            || !self.has_fact_rows(right)
            || self.contains_fact_table(Node::From(left))
            || original.filter.iter().chain(&grouping.keys).any(reads_fact)
        {
            return None;
        }
        let mut columns = PartialColumns::allocate(self.relation_count);
        let mut keys: Vec<_> = grouping.keys.iter().map(|key| columns.add_column(key.clone())).collect();
        let mut select = Select { from: None, filter: Vec::new(), ..original.clone() };
        // Of a group's two rows at most one has a value.
        rewrite_grouped_exprs(&mut select, &grouping.keys, |part| match part {
            Expr::Apply(Op::Aggregate { name, .. }, operands) => {
                is_null_when_unmatched(operands.get(1)?, &is_fact_column).then_some(())?;
                let value = build_aggregate("max", Expr::Bool(true), columns.add_column(part.clone()));
                match name.as_str() {
                    "count" => Some(build_coalesce(value, 0)),
                    _ => ["sum", "avg", "min", "max"].contains(&&**name).then_some(value),
                }
            }
            _ if part.is_aggregate() || reads_fact(part) => None,
            _ => Some(keys.push_mut(columns.add_column(part.clone())).clone()),
        })?;
        let inner_join = (**left).clone().join(JoinKind::Inner, (**right).clone(), on.clone());
        let matched = columns.to_select(Some(inner_join), original.filter.clone());
        let mut preserved = columns.to_select(Some((**left).clone()), original.filter.clone());
        preserved.items.iter_mut().filter(|item| item.is_aggregate()).for_each(|item| *item = Expr::Null);
        let union = Query::from_select(matched).union_all(Query::from_select(preserved));
        Some(Select {
            from: Some(columns.to_derived_table(union)),
            grouping: Some(Grouping::from_keys(keys)),
            ..select
        })
    }
}
