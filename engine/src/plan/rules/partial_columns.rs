//! [`PartialColumns`]: the keys and the aggregates of a derived table that a rule creates.

use crate::plan::expressions::{build_aggregate, build_coalesce};
use crate::sql::binder::find_or_push;
use crate::sql::inference::infer_type;
use crate::sql::tree::{Column, Expr, From, Grouping, Op, Query, RelationId, Select, format_column_name};
use crate::sql::types::resolve_sum_type;
use crate::value::{Operator, Type};

pub struct PartialColumns {
    pub relation: RelationId,
    pub exprs: Vec<Expr>,
}

impl PartialColumns {
    pub fn new(relation: RelationId) -> Self {
        PartialColumns { relation, exprs: Vec::new() }
    }

    pub fn allocate(relation_count: &mut u32) -> Self {
        PartialColumns::new(RelationId::allocate(relation_count))
    }

    /// The column that holds `expr`, which is an aggregate or else a key.
    pub fn add_column(&mut self, expr: Expr) -> Expr {
        let ty = infer_type(&expr, &|_| None).filter(|ty| ty.is_number());
        let name = format_column_name(find_or_push(&mut self.exprs, expr));
        Expr::Column(Column { relation: self.relation, name, ty })
    }

    /// The SELECT of these columns on `from`, grouped by those that are no aggregates.
    pub fn to_select(&self, from: Option<From>, filter: Vec<Expr>) -> Select {
        let keys = self.exprs.iter().filter(|expr| !expr.is_aggregate()).cloned().collect();
        Select { from, filter, grouping: Some(Grouping::from_keys(keys)), ..Select::from_items(self.exprs.clone()) }
    }

    pub fn to_derived_table(&self, query: Query) -> From {
        From::Derived { id: self.relation, query: Box::new(query) }
    }

    /// The aggregate `name` of the rows that pass `outer_filter`, from partial aggregates of `operands`, which are those of
    /// [`Op::Aggregate`]. `argument_type` is needed for sums and averages.
    pub fn split_aggregate(
        &mut self,
        name: &str,
        operands: &[Expr],
        argument_type: Option<Type>,
        outer_filter: &Expr,
    ) -> Option<Expr> {
        let mut combine = |outer_name: &str, name: &str| {
            let partial = Expr::Apply(Op::Aggregate { name: name.to_owned(), distinct: false }, operands.to_vec());
            build_aggregate(outer_name, outer_filter.clone(), self.add_column(partial))
        };
        // PostgreSQL rounds a sum of reals after each term.
        let sum_type = argument_type.filter(|&ty| ty.is_number() && ty != Type::Float4).and_then(resolve_sum_type);
        Some(match name {
            "count" => build_coalesce(combine("sum", name), 0).cast(Type::Int8),
            "min" | "max" | "bool_and" | "bool_or" => combine(name, name),
            "sum" => combine("sum", name).cast(sum_type?),
            "avg" if sum_type.is_some() => {
                Op::Arithmetic(Operator::Divide).apply([combine("sum", "sum"), combine("sum", "count")])
            }
            _ => return None,
        })
    }
}

/// Rewrites the select list and HAVING of a SELECT that groups by `keys`. `rewrite` gets each key and aggregate, and each
/// column outside those. Fails on a correlated subquery, whose aggregates are not those of `select`.
pub fn rewrite_grouped_exprs(
    select: &mut Select,
    keys: &[Expr],
    mut rewrite: impl FnMut(&Expr) -> Option<Expr>,
) -> Option<()> {
    let mut has_failed = false;
    for expr in select.items.iter_mut().chain(&mut select.having) {
        expr.replace(&mut |part| {
            let rewritten = match part {
                _ if keys.contains(part) || part.is_aggregate() || matches!(part, Expr::Column(_)) => rewrite(part),
                Expr::Query(_) => (!part.as_node().is_correlated()).then(|| part.clone()),
                _ => return None,
            };
            has_failed |= rewritten.is_none();
            rewritten.or(Some(Expr::Null))
        });
    }
    (!has_failed).then_some(())
}
