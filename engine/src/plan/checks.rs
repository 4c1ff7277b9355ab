//! Preserves the runtime errors of a materialized CTE that the binder has inlined.
//!
//! PostgreSQL computes every column of such a CTE for every row, regardless of what the outer query reads or filters.
//! `WITH s AS MATERIALIZED (SELECT a, 10 / b FROM f) SELECT count(*) FROM s` therefore fails on a zero in `b`, although
//! the quotient is unused. A *check* is a query that evaluates the same expressions and whose rows are discarded. If a
//! check fails, the statement is forwarded.

use super::{DuplicateSensitivity, StatementPlanner};
use crate::miss::Miss;
use crate::sql::tree::{Expr, From, Grouping, Op, Query, QueryBody, Select};

impl StatementPlanner<'_> {
    /// The checks for `cte`, with its fact tables replaced by blocks.
    pub(super) fn plan_checks(&mut self, cte: &Query) -> Result<Vec<Query>, Miss> {
        match (self.plan_check(cte.clone()), &cte.body) {
            (Err(Miss::DetailRows), QueryBody::Select(select)) => {
                // A derived table's column is computed only if something reads it.
                let is_table =
                    |id| matches!(select.from.as_ref().and_then(|it| it.find_item(id)), Some(From::Table { .. }));
                let is_computed =
                    |part: &Expr| matches!(part, Expr::Column(it) if it.ty.is_none() || !is_table(it.relation));
                let items = select.items.iter().filter(|item| item.as_node().may_fail() || item.contains(&is_computed));
                let mut checks = items.map(|item| self.plan_item_check(select, item)).collect::<Result<Vec<_>, _>>()?;
                if checks.is_empty() {
                    checks.push(self.plan_check(build_aggregate_query(select, "count", None))?);
                }
                Ok(checks)
            }
            (check, _) => Ok(vec![check?]),
        }
    }

    /// Evaluates `item` on each combination of its dimensions. An expression whose sum the cube can give has been
    /// evaluated by the build, or is guarded against overflow.
    fn plan_item_check(&mut self, select: &Select, item: &Expr) -> Result<Query, Miss> {
        let distinct = Select { items: vec![item.clone()], visible_count: 1, distinct: true, ..select.clone() };
        self.plan_check(Query::from_select(distinct))
            .or_else(|miss| self.plan_check(build_aggregate_query(select, "sum", Some(item))).map_err(|_| miss))
    }

    fn plan_check(&mut self, mut check: Query) -> Result<Query, Miss> {
        self.with_rollback(|planner| planner.plan_query(&mut check, DuplicateSensitivity::Significant)).map(|()| check)
    }
}

/// `SELECT function(argument)` over the rows of `select`.
fn build_aggregate_query(select: &Select, function: &str, argument: Option<&Expr>) -> Query {
    let operands = [Expr::Bool(true)].into_iter().chain(argument.cloned()).collect();
    let items = vec![Expr::Apply(Op::Aggregate { name: function.to_owned(), distinct: false }, operands)];
    let grouping = Some(Grouping { keys: Vec::new(), sets: vec![Vec::new()] });
    Query::from_select(Select { items, visible_count: 1, grouping, ..select.clone() })
}
