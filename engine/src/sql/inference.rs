//! Infers the types of expressions beyond what [`Expr::ty`] does: conditionals, aggregates and the columns of subqueries.

use super::tree::{Builtin, Column, Expr, From, Op, Query, QueryBody, RelationId, Select, parse_column_name};
use super::types::{resolve_arithmetic_type, resolve_average_type, resolve_common_type, resolve_sum_type};
use crate::value::Type;

/// The type of each column of each derived table, where that is a number.
pub struct DerivedColumnTypes(Vec<(RelationId, Vec<Option<Type>>)>);

/// `find_type` gives the types that the caller knows.
pub fn infer_type(expr: &Expr, find_type: &dyn Fn(&Expr) -> Option<Type>) -> Option<Type> {
    let infer = |part: &Expr| infer_type(part, find_type);
    let unify = |values: &mut dyn Iterator<Item = &Expr>| {
        let mut types = values.filter(|value| **value != Expr::Null).map(infer);
        let first = types.next()??;
        types.try_fold(first, |all, ty| resolve_common_type(all, ty?))
    };
    expr.ty().or_else(|| find_type(expr)).or_else(|| {
        let Expr::Apply(op, operands) = expr else { return None };
        match op {
            Op::Case => unify(&mut operands.iter().skip(1).step_by(2).chain(operands.last())),
            Op::Call(Builtin::Coalesce) => unify(&mut operands.iter()),
            Op::Arithmetic(_) => resolve_arithmetic_type(infer(&operands[0])?, infer(&operands[1])?),
            // Negating a constant can move it across the bounds of an integer type.
            Op::Negate => infer(&operands[0]).filter(|&ty| {
                ty == Type::Numeric || (ty.is_number() && !operands[0].as_node().collect_free_columns().is_empty())
            }),
            Op::Cast(name) => name.get_numeric_modifier().map(|_| Type::Numeric),
            Op::Aggregate { name, .. } => match name.as_str() {
                "count" => Some(Type::Int8),
                "sum" => resolve_sum_type(infer(operands.get(1)?)?),
                "avg" => resolve_average_type(infer(operands.get(1)?)?),
                "min" | "max" => infer(operands.get(1)?).filter(|ty| ty.is_number()),
                _ => None,
            },
            _ if op.routine_name() == Some("generate_series") => {
                unify(&mut operands.iter()).filter(|ty| matches!(ty, Type::Int4 | Type::Int8 | Type::Numeric))
            }
            _ => None,
        }
    })
}

impl DerivedColumnTypes {
    /// Those of the FROM clause of `select`.
    pub fn new(select: &Select) -> Self {
        let derived_tables = select.from.iter().flat_map(From::list_items).filter_map(|item| match item {
            From::Derived { id, query } => Some((*id, infer_column_types(query))),
            _ => None,
        });
        DerivedColumnTypes(derived_tables.collect())
    }

    fn find_type(&self, expr: &Expr) -> Option<Type> {
        let Expr::Column(column) = expr else { return None };
        let (_, types) = self.0.iter().find(|(id, _)| *id == column.relation)?;
        *types.get(parse_column_name(&column.name)?)?
    }

    /// The type of `expr` if it is a number.
    pub fn infer_number_type(&self, expr: &Expr) -> Option<Type> {
        infer_type(expr, &|part| self.find_type(part)).filter(|ty| ty.is_number())
    }

    /// Writes the types into each reference to a column in `select`.
    pub fn annotate_columns(&self, select: &mut Select) {
        for expr in select.exprs_mut().into_iter().filter(|_| !self.0.is_empty()) {
            expr.replace(&mut |part| match part {
                Expr::Column(column) => {
                    Some(Expr::Column(Column { ty: Some(self.find_type(part)?), ..column.clone() }))
                }
                _ => None,
            });
        }
    }
}

/// `None` for a column that is not known to be a number.
fn infer_column_types(query: &Query) -> Vec<Option<Type>> {
    let unify = |left: Vec<Option<Type>>, right: Vec<Option<Type>>| {
        left.into_iter().zip(right).map(|(left, right)| resolve_common_type(left?, right?)).collect()
    };
    let infer_all = |types: &DerivedColumnTypes, items: &[Expr]| -> Vec<_> {
        items.iter().map(|item| types.infer_number_type(item)).collect()
    };
    match &query.body {
        QueryBody::Select(select) => infer_all(&DerivedColumnTypes::new(select), &select.items[..select.visible_count]),
        QueryBody::SetOperation { left, right, .. } => unify(infer_column_types(left), infer_column_types(right)),
        QueryBody::Values(rows) => {
            rows.iter().map(|row| infer_all(&DerivedColumnTypes(Vec::new()), row)).reduce(unify).unwrap_or_default()
        }
    }
}
