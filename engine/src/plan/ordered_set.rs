//! Derives `percentile_cont`, `percentile_disc` and `mode` of a dimension from the row count of each of its values.
//!
//! The upstream finds the values at the required positions by a running total of the counts. It also interpolates between
//! them, so the digits are its own.

use super::expressions::{build_aggregate, build_sql};
use super::predicate::is_inseparable;
use super::rewrite::{ScanNodeBuilder, is_closed};
use crate::lexer::TokenKind;
use crate::sql::tree::{Expr, Op};

/// Each value of `{values}` that is not NULL, with its count `n`, the count `up_to` and including it, and the `total`.
const RUNNING_TOTALS_SQL: &str = "SELECT v, n, pg_catalog.sum(n) OVER (ORDER BY v{order} ROWS UNBOUNDED PRECEDING) AS up_to, \
    pg_catalog.sum(n) OVER () AS total FROM ROWS FROM (pg_catalog.unnest({}), pg_catalog.unnest({})) AS u (v, n) \
    WHERE v IS NOT NULL";

const MODE_SQL: &str = "(SELECT v FROM ({totals}) AS t GROUP BY v ORDER BY pg_catalog.sum(n) DESC, v{order} LIMIT 1)";

const DISCRETE_SQL: &str = "(SELECT v FROM ({totals}) AS t WHERE up_to OPERATOR(pg_catalog.>=) \
    pg_catalog.ceil({}::pg_catalog.float8 OPERATOR(pg_catalog.*) total) ORDER BY up_to LIMIT 1)";

const CONTINUOUS_SQL: &str = "(SELECT pg_catalog.percentile_cont(p OPERATOR(pg_catalog.-) pg_catalog.floor(p)) \
    WITHIN GROUP (ORDER BY v{order}) FROM ({totals}) AS t, \
    LATERAL (SELECT {}::pg_catalog.float8 OPERATOR(pg_catalog.*) (total OPERATOR(pg_catalog.-) 1)) AS a (p), \
    LATERAL (VALUES (pg_catalog.floor(p)), (pg_catalog.ceil(p))) AS b (i) \
    WHERE i OPERATOR(pg_catalog.<) up_to AND i OPERATOR(pg_catalog.>=) (up_to OPERATOR(pg_catalog.-) n) GROUP BY p)";

pub(super) struct OrderedSetCall<'a> {
    template: &'static str,
    /// The direction, as it follows a sort key.
    order: &'a str,
    fraction: Option<&'a Expr>,
    value: &'a Expr,
    filter: Option<&'a Expr>,
}

impl ScanNodeBuilder<'_> {
    pub(super) fn derive_ordered_set(&mut self, call: &Expr) -> Option<Expr> {
        let OrderedSetCall { template, order, fraction, value, filter } = parse_ordered_set(call)?;
        let is_scalar = value.ty().is_some()
            || self.rewrite_to_dimensions(value).is_ok_and(|it| is_closed(&it) && !is_inseparable(&it));
        if !is_scalar || is_inseparable(value) || !self.null_tests.is_empty() {
            return None;
        }
        let filter = self.rewrite_for_upstream(filter.unwrap_or(&Expr::Bool(true))).ok()?;
        let arrays = [self.rewrite_for_upstream(value).ok()?, self.build_weight()];
        let arrays = arrays.map(|element| build_aggregate("array_agg", filter.clone(), element));
        let sql = template.replace("{totals}", RUNNING_TOTALS_SQL).replace("{order}", order);
        Some(build_sql(&sql.split("{}").collect::<Vec<_>>(), arrays.into_iter().chain(fraction.cloned())))
    }
}

pub(super) fn parse_ordered_set(call: &Expr) -> Option<OrderedSetCall<'_>> {
    let Expr::Apply(Op::Syntax(syntax), operands) = call else { return None };
    let (template, value_index) = match syntax.routine.as_deref()? {
        "mode" => (MODE_SQL, 0),
        "percentile_disc" => (DISCRETE_SQL, 1),
        "percentile_cont" => (CONTINUOUS_SQL, 1),
        _ => return None,
    };
    let fraction = operands.first().filter(|_| value_index > 0);
    let (order, _) = syntax.fragments.get(value_index + 1)?.split_once(')')?;
    let value = operands.get(value_index).filter(|_| fraction.is_none_or(is_valid_fraction))?;
    Some(OrderedSetCall { template, order, fraction, value, filter: operands.get(value_index + 1) })
}

/// Any other fraction is an error even for an empty group.
fn is_valid_fraction(expr: &Expr) -> bool {
    match expr {
        Expr::Apply(Op::Cast(name), operand) => name.unmodified_type.is_some() && is_valid_fraction(&operand[0]),
        Expr::Constant(constant) if constant.kind() == TokenKind::Number => {
            constant.inspect().parse().is_ok_and(|fraction: f64| (0.0..=1.0).contains(&fraction))
        }
        _ => false,
    }
}
