//! Turns an aggregating subquery that is correlated by equalities into a LEFT JOIN with its groups.
//!
//! `SELECT (SELECT count(*) FROM f WHERE f.k = a.id) FROM a` becomes
//! `SELECT coalesce(g.n, 0) FROM a LEFT JOIN (SELECT k, count(*) AS n FROM f GROUP BY k) g ON g.k = a.id`. Otherwise the
//! upstream would read all of a scan's rows for each outer row. At most one group may equal an outer value, or the join
//! would repeat rows: two `bigint` keys can both equal one `float8`, and two texts one case-insensitive text.

use super::RuleContext;
use super::partial_columns::{PartialColumns, rewrite_grouped_exprs};
use crate::miss::Miss;
use crate::plan::expressions::build_coalesce;
use crate::plan::predicate::is_inseparable;
use crate::plan::star_join::{JoinItem, build_join_tree, flatten_joins};
use crate::plan::variance::VARIANCE_FUNCTIONS;
use crate::sql::binder::to_typed_expr;
use crate::sql::merge::{is_substitution_bounded, substitute_columns};
use crate::sql::tree::{Column, Comparison, Expr, From, Op, Query, QueryBody, Select};
use crate::sql::walk::Node;
use crate::value::Type;

/// The aggregates that are NULL over no rows, besides the variances.
const NULL_WHEN_EMPTY: [&str; 7] = ["sum", "avg", "min", "max", "bool_and", "bool_or", "every"];

/// A subquery as a join.
struct JoinedSubquery {
    join: JoinItem,
    /// Its select list, on the columns of `join`.
    items: Vec<Expr>,
    aggregate_columns: Vec<Expr>,
}

struct Decorrelator<'r, 'c> {
    context: &'r mut RuleContext<'c>,
    outer_from: &'r From,
    /// An outer column whose type decides whether the rule applies.
    untyped_column: Option<String>,
}

impl RuleContext<'_> {
    pub(super) fn decorrelate_subqueries(&mut self, original: &Select) -> Result<Option<Select>, Miss> {
        let is_candidate = |node: Node| matches!(node, Node::Query(query) if as_single_group(query).is_some());
        let Some(outer_from) = original.from.as_ref().filter(|_| original.any(is_candidate)) else { return Ok(None) };
        let mut decorrelator = Decorrelator { context: self, outer_from, untyped_column: None };
        let select = decorrelator.join_scalar_subqueries(original).or_else(|| decorrelator.join_lateral(original));
        match decorrelator.untyped_column.take() {
            Some(name) if self.plan_context.other_tables.is_empty() => Err(Miss::UnknownName(name)),
            _ => Ok(select),
        }
    }
}

/// The SELECT of a query that always gives exactly one row.
fn as_single_group(query: &Query) -> Option<&Select> {
    let QueryBody::Select(select) = &query.body else { return None };
    let is_single = select.grouping.as_ref().is_some_and(|it| it.keys.is_empty() && it.sets.len() == 1)
        && select.having.is_empty()
        && !query.has_limit()
        && select.items.len() == select.visible_count
        && !select.items.iter().any(|item| item.contains(&Expr::is_multi_row));
    is_single.then_some(select)
}

impl Decorrelator<'_, '_> {
    fn join_scalar_subqueries(&mut self, original: &Select) -> Option<Select> {
        let has_subquery = |key: &Expr| key.contains(&|part| matches!(part, Expr::Query(_)));
        if original.grouping.as_ref().is_some_and(|it| it.keys.iter().any(has_subquery)) {
            return None;
        }
        let (mut select, mut joins, mut new_keys) = (original.clone(), Vec::new(), Vec::new());
        select.filter.iter_mut().for_each(|term| self.replace_subqueries(term, &mut joins, None));
        for expr in select.items.iter_mut().chain(&mut select.having) {
            self.replace_subqueries(expr, &mut joins, Some(&mut new_keys));
        }
        // Outside an aggregate, a subquery reads only keys, so its columns are constant within a group.
        if let Some(grouping) = select.grouping.as_mut().filter(|_| !new_keys.is_empty()) {
            let [set] = &mut grouping.sets[..] else { return None };
            (!set.is_empty()).then_some(())?;
            set.extend(grouping.keys.len()..grouping.keys.len() + new_keys.len());
            grouping.keys.extend(new_keys);
        }
        let outer = JoinItem { from: select.from.take().filter(|_| !joins.is_empty())?, left_join: None };
        Some(Select { from: build_join_tree([outer].into_iter().chain(joins).collect()), ..select })
    }

    /// `new_keys` receives the columns that are used outside aggregates.
    fn replace_subqueries(&mut self, expr: &mut Expr, joins: &mut Vec<JoinItem>, new_keys: Option<&mut Vec<Expr>>) {
        let mut new_keys = new_keys.filter(|_| !expr.is_aggregate());
        match expr {
            Expr::Query(query) if query.column_count() == 1 => {
                if let Some(mut joined) = self.build_join(query) {
                    *expr = to_typed_expr(joined.items.remove(0));
                    new_keys.into_iter().for_each(|keys| keys.append(&mut joined.aggregate_columns));
                    joins.push(joined.join);
                }
            }
            Expr::Apply(op, operands) => {
                let set_count = usize::from(matches!(op, Op::Any(_) | Op::All(_) | Op::Exists));
                for operand in operands.iter_mut().rev().skip(set_count) {
                    self.replace_subqueries(operand, joins, new_keys.as_deref_mut());
                }
            }
            _ => {}
        }
    }

    /// A lateral subquery that gives one row keeps every row that it is joined to.
    fn join_lateral(&mut self, original: &Select) -> Option<Select> {
        let (mut select, mut items) = (original.clone(), Vec::new());
        flatten_joins(select.from.take()?, &mut items, &mut select.filter);
        let is_unconditional = |on: &Vec<Expr>| on.is_empty();
        let (index, id, joined) = items.iter().enumerate().skip(1).find_map(|(index, item)| match &item.from {
            From::Derived { id, query } if item.left_join.as_ref().is_none_or(is_unconditional) => {
                Some((index, *id, self.build_join(query)?))
            }
            _ => None,
        })?;
        items[index] = joined.join;
        select.from = build_join_tree(items);
        is_substitution_bounded(Node::Query(&Query::from_select(select.clone())), id, &joined.items).then_some(())?;
        select.exprs_mut().into_iter().for_each(|expr| substitute_columns(expr, id, &joined.items));
        Some(select)
    }

    fn build_join(&mut self, query: &Query) -> Option<JoinedSubquery> {
        let mut select = as_single_group(query)?.clone();
        let from = select.from.take()?;
        if !self.context.contains_fact_table(Node::From(&from)) || Node::From(&from).is_correlated() {
            return None;
        }
        let own_relations = Node::From(&from).collect_relations();
        let count_columns = |expr: &Expr| {
            let columns = expr.as_node().collect_free_columns();
            let own_count = columns.iter().filter(|column| own_relations.contains(&column.relation)).count();
            (own_count, columns.len() - own_count)
        };
        let (correlated, filter): (Vec<_>, _) = select.filter.drain(..).partition(|term| count_columns(term).1 > 0);
        let (mut columns, mut on) = (PartialColumns::allocate(self.context.relation_count), Vec::new());
        for term in &correlated {
            let Expr::Apply(equality @ Op::Compare(Comparison::Equal), sides) = term else { return None };
            let (key, outer) = match [count_columns(&sides[0]), count_columns(&sides[1])] {
                [(1.., 0), (0, _)] => (&sides[0], &sides[1]),
                [(0, _), (1.., 0)] => (&sides[1], &sides[0]),
                _ => return None,
            };
            self.matches_one_group(key, outer).then_some(())?;
            on.push(equality.clone().apply([columns.add_column(key.clone()), outer.clone()]));
        }
        let mut aggregate_columns = Vec::new();
        rewrite_grouped_exprs(&mut select, &[], |part| {
            let Expr::Apply(Op::Aggregate { name, .. }, _) = part else {
                return matches!(part, Expr::Column(_)).then(|| part.clone());
            };
            let column = (count_columns(part).1 == 0).then(|| columns.add_column(part.clone()))?;
            aggregate_columns.push(column.clone());
            let is_null = NULL_WHEN_EMPTY.contains(&&**name) || VARIANCE_FUNCTIONS.iter().any(|(own, ..)| own == name);
            if name == "count" { Some(build_coalesce(column, 0)) } else { is_null.then_some(column) }
        })?;
        let groups = columns.to_derived_table(Query::from_select(columns.to_select(Some(from), filter)));
        let join = JoinItem { from: groups, left_join: Some(on) };
        (!correlated.is_empty()).then_some(JoinedSubquery { join, items: select.items, aggregate_columns })
    }

    /// Whether values of `key` that differ from each other cannot both equal a value of `outer`.
    fn matches_one_group(&mut self, key: &Expr, outer: &Expr) -> bool {
        let is_exact = |ty: Type| ty.is_integer() || ty == Type::Numeric;
        match (key.ty(), outer.ty(), outer.strip_lossless_casts()) {
            _ if is_inseparable(key) || outer.contains(&|part| matches!(part, Expr::Query(_))) => false,
            // Every type that these are compared as holds them exactly.
            (Some(Type::Int2 | Type::Int4 | Type::Bool | Type::Uuid | Type::Enum(_)), ..) => true,
            (Some(left), Some(right), Expr::Column(column)) if left.is_string() && right.is_string() => {
                (left == Type::Bpchar) == (right == Type::Bpchar) && self.has_deterministic_collation(column)
            }
            (Some(left), Some(right), _) => (left == right && !left.is_string()) || (is_exact(left) && is_exact(right)),
            (Some(_), None, Expr::Column(column)) => {
                if let Some(From::Table { oid: None, .. }) = self.outer_from.find_item(column.relation) {
                    self.untyped_column = Some(column.name.to_string());
                }
                false
            }
            _ => false,
        }
    }

    fn has_deterministic_collation(&self, column: &Column) -> bool {
        match self.outer_from.find_item(column.relation) {
            Some(From::Table { oid: Some(oid), .. }) => {
                self.context.planner.catalog.find_column(*oid, &column.name).is_some_and(|it| it.equal_means_identical)
            }
            // Such a table's column has no type if its collation is not deterministic.
            Some(From::Table { oid: None, .. }) => true,
            _ => false,
        }
    }
}
