//! Reports why an aggregate cannot be derived, and suggests the measure that would provide it.

use super::bound_cube::collect_cube_columns;
use super::regression::list_regression_measures;
use super::rewrite::ScanNodeBuilder;
use super::variance::VARIANCE_FUNCTIONS;
use crate::miss::Miss;
use crate::model::Function;
use crate::sql::tree::{Column, Dependencies, Expr, Op, REGRESSION_FUNCTIONS};
use crate::value::{Operator, Type};

/// The function and the argument of each measure that is stored for a built-in aggregate of `arguments`, which are SQL.
pub fn list_stored_measures(name: &str, is_distinct: bool, arguments: &[String]) -> Option<Vec<(Function, String)>> {
    let functions: &[Function] = match (name, is_distinct, arguments) {
        (_, false, [y, x]) if REGRESSION_FUNCTIONS.contains(name) => return Some(list_regression_measures(y, x)),
        ("count", false, [_]) => &[Function::Count],
        ("count", true, [_]) => &[Function::CountDistinct],
        ("min", _, [_]) => &[Function::Min],
        ("max", _, [_]) => &[Function::Max],
        ("sum" | "avg", false, [_]) => &[Function::Sum, Function::Count],
        (_, false, [_]) if VARIANCE_FUNCTIONS.iter().any(|(own, ..)| *own == name) => {
            &[Function::Variance, Function::Sum, Function::Count]
        }
        _ => return None,
    };
    Some(functions.iter().map(|&function| (function, arguments[0].clone())).collect())
}

impl ScanNodeBuilder<'_> {
    pub(super) fn diagnose_aggregate_miss(&self, op: &Op, arguments: &[Expr], call: &Expr) -> Miss {
        let is_untyped = |column: &&Column| column.relation.cube_table().is_none() && column.ty.is_none();
        let is_derivable =
            matches!(op.routine_name(), Some("sum" | "avg")) || matches!(arguments, [Expr::Column(_), ..]);
        let columns = arguments.iter().take(1).flat_map(|argument| argument.as_node().collect_free_columns());
        match (columns.filter(|_| is_derivable).find(is_untyped), self.suggest_measure(op, arguments)) {
            (Some(column), _) => Miss::UnknownName(column.name.to_string()),
            (_, Some(measure)) => self.build_measure_miss(measure),
            _ if let (Some("sum" | "avg"), [argument]) = (op.routine_name(), arguments)
                && let Some(miss) = self.find_missing_part(argument, &[Function::Sum]) =>
            {
                miss
            }
            (_, None) => Miss::UnsupportedAggregate(self.bound_cube.format_expr(call)),
        }
    }

    fn build_measure_miss(&self, measure: String) -> Miss {
        Miss::MissingMeasure { cube: self.bound_cube.model.name.clone(), measure, fix: None }
    }

    /// The SQL of `expr`, if a measure can have it. An administrator may add that unread, so it calls no user's function.
    fn format_storable(&self, expr: &Expr) -> Option<String> {
        let is_on_cube = collect_cube_columns(expr).len() == expr.as_node().collect_free_columns().len();
        let is_fixed =
            expr.as_node().collect_dependencies() == Dependencies::NONE && !self.bound_cube.may_be_overloaded(expr);
        (is_on_cube && is_fixed).then(|| self.bound_cube.format_expr(expr))
    }

    /// The first dimension or measure that the cube lacks for the sum of a product or a CASE that cannot be stored whole.
    /// Each operand needs a measure for each of `functions`.
    fn find_missing_part(&self, expr: &Expr, functions: &[Function]) -> Option<Miss> {
        let find_in = |part: &Expr| self.find_missing_part(part, functions);
        match expr {
            _ if self.rewrite_to_dimensions(expr).is_ok() => None,
            _ if let Some(narrower) = self.strip_widening_cast(expr) => find_in(narrower),
            _ if let Some(sql) = self.format_storable(expr) => {
                let function = functions.iter().find(|&&it| self.bound_cube.find_measure(it, expr).is_none())?;
                Some(self.build_measure_miss(function.format_call(&sql)))
            }
            Expr::Apply(Op::Case, parts) => parts.chunks(2).find_map(|branch| match branch {
                [condition, _] if let Err(failure) = self.rewrite_to_dimensions(condition) => Some(failure.miss),
                _ => find_in(branch.last()?),
            }),
            Expr::Apply(Op::Arithmetic(Operator::Multiply), sides) => match self.infer_type(expr)? {
                ty if ty.is_integer() => {
                    let functions = [Function::Sum, Function::Min, Function::Max];
                    sides.iter().find_map(|side| self.find_missing_part(side, &functions))
                }
                Type::Numeric => sides.iter().find_map(find_in),
                _ => None,
            },
            _ => None,
        }
    }

    /// The measure that would answer an aggregate.
    fn suggest_measure(&self, op: &Op, arguments: &[Expr]) -> Option<String> {
        let (Op::Aggregate { name, distinct }, [argument, more @ ..]) = (op, arguments) else { return None };
        let display = |expr: &Expr| self.format_storable(expr);
        let function = match (name.as_str(), distinct) {
            ("count" | "sum" | "avg", false) | ("min" | "max", _) => {
                return Some(format!("{name}({})", display(argument)?));
            }
            (_, false) if let (true, [x]) = (REGRESSION_FUNCTIONS.contains(name), more) => {
                return Some(format!("{name}({}, {})", display(argument)?, display(x)?));
            }
            ("count", true) => Function::CountDistinct,
            (_, false) if VARIANCE_FUNCTIONS.iter().any(|(own, ..)| own == name) => Function::Variance,
            _ => Function::find_installed(name)?,
        };
        // If the cube has it, something else about the call is the matter.
        match (function, more) {
            (Function::SumLast, [time])
                if self.bound_cube.find_keyed_measure(|own| own == function, argument, time).is_none() =>
            {
                Some(function.format_keyed_call(&display(argument)?, Some(&display(time)?)))
            }
            _ if self.bound_cube.find_measure(function.state_function(), argument).is_some() => None,
            _ => Some(function.format_call(&display(argument)?)),
        }
    }
}
