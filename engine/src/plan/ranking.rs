//! Matches `GROUP BY key ORDER BY sum(x) DESC LIMIT n` to a `top_n` measure.
//!
//! The scan node then returns only the query's top groups, so nothing in the SELECT may depend on the other groups: no
//! other aggregate, no window function, and no expression that could fail on an omitted group.

use super::bound_cube::BoundCube;
use super::matcher::CubeMatcher;
use super::rewrite::ScanNodeBuilder;
use super::scan_node::{ScanOutput, StateFinalizer, StateOutput, TopNLimit};
use super::star_join::StarJoin;
use crate::miss::Miss;
use crate::model::{Function, MeasureId};
use crate::sql::tree::{Builtin, Expr, Op, Query, Select, SortKey};
use crate::value::Type;

/// How a query keeps the first of its rows.
pub struct SortLimit {
    order: SortKey,
    limit: Expr,
    offset: Option<Expr>,
}

impl SortLimit {
    pub fn from_query(query: &Query) -> Option<SortLimit> {
        let order = *query.order.first().filter(|order| order.descending)?;
        Some(SortLimit { order, limit: query.limit.clone()?, offset: query.offset.clone() })
    }
}

/// What an aggregate adds up, if it is a plain `sum` or `count(*)`.
fn extract_summand(call: &Expr) -> Option<Expr> {
    let Expr::Apply(Op::Aggregate { name, distinct: false }, operands) = call else { return None };
    match (name.as_str(), &operands[..]) {
        ("sum", [Expr::Bool(true), summand]) => Some(summand.clone()),
        ("count", [Expr::Bool(true)]) => Some(Expr::one()),
        _ => None,
    }
}

impl BoundCube {
    fn find_top_n_measure(&self, summand: &Expr, key: &Expr) -> Option<MeasureId> {
        self.find_keyed_measure(|function| matches!(function, Function::TopN { .. }), summand, key)
    }
}

impl CubeMatcher<'_> {
    /// Names a `top_n` measure in the miss, if all that the cube lacks may be the ranked key.
    pub(super) fn add_top_n_hint(&self, mut miss: Miss, select: &Select, sort_limit: &SortLimit) -> Miss {
        if let Miss::MissingDimension { ranking, .. } = &mut miss {
            *ranking = self.suggest_top_n_measure(select, sort_limit);
        }
        miss
    }

    fn suggest_top_n_measure(&self, select: &Select, sort_limit: &SortLimit) -> Option<String> {
        let bound_cube = self.bound_cube;
        let StarJoin { select, remaining_joins: rest, .. } =
            StarJoin::new(select, bound_cube, &self.cube_planner.catalog, &[]).ok()?;
        let is_missing = |expr: &&Expr| bound_cube.rewrite_to_dimensions(expr).is_err();
        let [key] = select.grouping.as_ref()?.keys.iter().filter(is_missing).collect::<Vec<_>>()[..] else {
            return None;
        };
        let sum = &select.items[sort_limit.order.item_index];
        let has_other =
            |expr: &Expr| expr.contains(&|part| part.is_multi_row() || (part.is_aggregate() && part != sum));
        let is_plain = rest.is_empty()
            && !select.filter.iter().any(|term| is_missing(&term))
            && !select.items.iter().chain(&select.having).any(has_other);
        let summand =
            extract_summand(sum).filter(|summand| is_plain && bound_cube.find_top_n_measure(summand, key).is_none())?;
        Some(format!("top_n(sum({}), {})", bound_cube.format_expr(&summand), bound_cube.format_expr(key)))
    }
}

impl ScanNodeBuilder<'_> {
    /// Makes the ranked key and sum the block's first outputs, and takes them out of the SELECT's grouping.
    pub(super) fn add_top_n_outputs(&mut self, select: &mut Select, sort_limit: &SortLimit) -> Option<()> {
        let is_distinct = select.distinct || !select.distinct_on.is_empty();
        let grouping = select.grouping.as_mut().filter(|grouping| grouping.sets.len() == 1 && !is_distinct)?;
        let sum = select.items[sort_limit.order.item_index].clone();
        let summand = extract_summand(&sum).filter(|summand| self.infer_type(summand) != Some(Type::Float4))?;
        let (key, measure) = grouping
            .keys
            .iter()
            .find_map(|key| Some((key.clone(), self.bound_cube.find_top_n_measure(&summand, key)?)))?;
        grouping.keys.retain(|other| *other != key);
        grouping.sets[0] = (0..grouping.keys.len()).collect();
        let mut output = |filters, finalizer| {
            self.push_output(ScanOutput::States(StateOutput { measure, filters, finalizer }), Vec::new())
        };
        let replacements = [
            (key, output(Vec::new(), StateFinalizer::RankedKey)),
            (sum, output(vec![None], StateFinalizer::RankedSum)),
        ];
        for expr in select.items.iter_mut().chain(&mut select.having) {
            expr.replace(&mut |part| match replacements.iter().find(|(original, _)| original == part) {
                Some((_, output)) => Some(output.clone()),
                None => (part.is_aggregate() || grouping.keys.contains(part)).then(|| part.clone()),
            });
        }
        Some(())
    }

    /// The cut of a block that [`ScanNodeBuilder::add_top_n_outputs`] began, given the rewritten SELECT.
    pub(super) fn build_top_n_limit(&self, select: &Select, sort_limit: &SortLimit) -> Option<TopNLimit> {
        let has_only_keys =
            self.outputs[TopNLimit::SUM_INDEX + 1..].iter().all(|output| matches!(output, ScanOutput::Key(_)));
        let is_safe = select.items.iter().chain(&select.filter).all(cannot_fail);
        (has_only_keys && is_safe && self.null_tests.is_empty()).then(|| TopNLimit {
            having: select.filter.clone(),
            nulls_first: sort_limit.order.nulls_first,
            limit: sort_limit.limit.clone(),
            offset: sort_limit.offset.clone(),
        })
    }
}

/// Whether an expression that succeeds for some groups does for all.
fn cannot_fail(expr: &Expr) -> bool {
    let Expr::Apply(op, operands) = expr else { return !matches!(expr, Expr::Query(_)) };
    let is_total = match op {
        Op::And | Op::Or | Op::Not | Op::IsNull | Op::Compare(_) | Op::In | Op::Case => true,
        Op::Call(Builtin::Coalesce | Builtin::Round) => true,
        Op::Arithmetic(_) => match &operands[..] {
            [Expr::Output(_, TopNLimit::SUM_INDEX), constant] => matches!(constant, Expr::Constant(_)),
            _ => false,
        },
        Op::Cast(name) => match operands[0] {
            Expr::Output(_, TopNLimit::SUM_INDEX) => {
                matches!(name.unmodified_type, Some(Type::Numeric | Type::Float8 | Type::Text))
            }
            Expr::Constant(_) => true,
            _ => name.unmodified_type == Some(Type::Text),
        },
        Op::Negate => matches!(operands[0], Expr::Constant(_)),
        _ => false,
    };
    is_total && operands.iter().all(cannot_fail)
}
