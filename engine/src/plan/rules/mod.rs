//! Rewrite rules, which turn a SELECT into an equivalent one whose fact tables are aggregated where they are read.
//!
//! A rule is a pure function that returns `None` unless its precondition holds. Its result is only an alternative: if that
//! cannot be matched, the next one is tried. No rule applies beside a view that is an access boundary, except the one for
//! unions, which knows what such a view hides.

mod decorrelate;
mod distinct_subquery;
mod filter_pushdown;
mod partial_columns;
mod preaggregate;
mod preserved_groups;
mod pull_up;
mod union_pushdown;

use std::collections::BTreeSet;

use super::{CubePlanner, PlanContext};
use crate::miss::Miss;
use crate::sql::tree::{Expr, From, Op, Query, QueryBody, Select};
use crate::sql::walk::Node;

pub struct Alternative {
    pub select: Select,
    /// Queries whose columns PostgreSQL evaluates for the original and not for `select`.
    pub checks: Vec<Query>,
}

/// The alternatives to one SELECT.
#[derive(Default)]
pub struct Alternatives {
    /// Tried before the SELECT itself.
    pub preferred: Vec<Alternative>,
    pub fallbacks: Vec<Alternative>,
}

pub struct RuleContext<'a> {
    pub planner: &'a CubePlanner,
    pub plan_context: &'a PlanContext,
    /// Those that are to be read from cubes.
    pub fact_oids: &'a [u32],
    pub relation_count: &'a mut u32,
}

impl std::convert::From<Select> for Alternative {
    fn from(select: Select) -> Self {
        Alternative { select, checks: Vec::new() }
    }
}

impl RuleContext<'_> {
    /// Fails with [`Miss::UnknownName`] if a rule needs the type of another table's column.
    pub fn list_alternatives(&mut self, select: &Select) -> Result<Alternatives, Miss> {
        let mut preferred = Vec::from_iter(self.push_aggregation_into_union(select));
        if select.any(|node| matches!(node, Node::Expr(Expr::Apply(Op::View(_), _)))) {
            return Ok(Alternatives { preferred, fallbacks: Vec::new() });
        }
        preferred.extend(self.decorrelate_subqueries(select)?.map(Alternative::from));
        preferred.extend(self.merge_distinct_subquery(select).map(Alternative::from));
        preferred.extend(self.push_filters_into_groups(select).map(Alternative::from));
        let preaggregated = self.preaggregate_fact_rows(select);
        if preaggregated.is_none() && self.needs_preaggregation(select) && self.plan_context.other_tables.is_empty() {
            self.find_untyped_argument(select).map_or(Ok(()), |name| Err(Miss::UnknownName(name)))?;
        }
        let fallbacks = [
            self.pull_up_derived_table(select),
            preaggregated.map(Alternative::from),
            self.split_preserved_groups(select).map(Alternative::from),
        ];
        Ok(Alternatives { preferred, fallbacks: fallbacks.into_iter().flatten().collect() })
    }

    /// A column of unknown type that `select` adds up or counts.
    fn find_untyped_argument(&self, select: &Select) -> Option<String> {
        let from = select.from.as_ref()?;
        let mut name = None;
        for expr in select.items.iter().chain(&select.having) {
            expr.as_node().walk(&mut |node| {
                if let Node::Expr(Expr::Apply(Op::Aggregate { name: function, distinct: false }, operands)) = node
                    && ["sum", "avg", "count"].contains(&&**function)
                {
                    let mut columns = operands[1..].iter().flat_map(|it| it.as_node().collect_free_columns());
                    let column =
                        columns.find(|it| matches!(from.find_item(it.relation), Some(From::Table { oid: None, .. })));
                    name = name.take().or(column.map(|column| column.name.to_string()));
                }
            });
        }
        name
    }

    fn contains_fact_table(&self, node: Node) -> bool {
        node.contains_table(self.fact_oids)
    }

    /// Whether `from` gives a row for each row of a fact table.
    fn has_fact_rows(&self, from: &From) -> bool {
        from.list_items().into_iter().any(|item| match item {
            From::Derived { query, .. } => self.returns_fact_rows(query),
            _ => self.contains_fact_table(Node::From(item)),
        })
    }

    fn returns_fact_rows(&self, query: &Query) -> bool {
        match &query.body {
            _ if query.has_limit() => false,
            QueryBody::Select(select) => {
                select.shows_each_row() && select.from.as_ref().is_some_and(|from| self.has_fact_rows(from))
            }
            QueryBody::SetOperation { operator: "UNION", all: true, left, right } => {
                self.returns_fact_rows(left) && self.returns_fact_rows(right)
            }
            _ => false,
        }
    }
}

/// A query for those of the items of `select` at `indexes` that can fail, if there are any.
fn build_check(select: &Select, indexes: impl IntoIterator<Item = usize>) -> Option<Query> {
    let indexes: BTreeSet<_> = indexes.into_iter().filter(|&index| select.items[index].as_node().may_fail()).collect();
    let checked = Select::from_items(indexes.into_iter().map(|index| select.items[index].clone()).collect());
    (!checked.items.is_empty())
        .then(|| Query::from_select(Select { from: select.from.clone(), filter: select.filter.clone(), ..checked }))
}
