//! Analyzes the effects of evaluating a [tree](super::tree): whether it may fail, and whether it depends on session
//! settings.
//!
//! Both analyses are allow-lists, so an unrecognized expression is assumed to have the effect.

use super::tree::{Builtin, Expr, Op};
use super::walk::Node;
use crate::catalog::{Catalog, Volatility};
use crate::lexer::keywords::KeywordSet;
use crate::value::{Operator, Type};

impl Node<'_> {
    /// Whether some values of its columns could make it raise an error.
    pub fn may_fail(self) -> bool {
        self.any(|node| matches!(node, Node::Expr(expr) if !expr.is_total()))
    }

    /// Whether it has a built-in whose value could change with a setting, after its constants have been parsed.
    pub fn depends_on_settings(self, catalog: &Catalog) -> bool {
        let is_stable = |name: &str| {
            name == "||" || catalog.resolve_routine(None, name).is_some_and(|it| it.volatility != Volatility::Immutable)
        };
        let has_time_zone = |expr: &Expr| expr.ty() == Some(Type::Timestamptz);
        self.any(|node| match node {
            Node::Expr(Expr::Apply(Op::Aggregate { name, .. }, _)) => is_stable(name),
            Node::Expr(expr @ Expr::Apply(Op::Cast(name), operand)) => {
                !(expr.is_total() || name.unmodified_type.is_some_and(Type::is_number) && !has_time_zone(&operand[0]))
            }
            Node::Expr(Expr::Apply(op, operands)) => {
                op.routine_name().is_some_and(is_stable) || operands.iter().any(has_time_zone)
            }
            _ => false,
        })
    }
}

impl Expr {
    /// Whether its outermost operation gives NULL if any operand is NULL.
    pub fn is_strict(&self) -> bool {
        static STRICT_FUNCTIONS: KeywordSet = KeywordSet::new(
            "btrim date_part date_trunc initcap left lower ltrim md5 replace right rtrim substr to_char upper",
        );
        match self {
            Expr::Apply(Op::Cast(name), _) => name.is_built_in,
            Expr::Apply(Op::Arithmetic(_) | Op::Negate, _) => self.ty().is_some(),
            Expr::Apply(Op::Compare(_), sides) => {
                sides.iter().all(|it| it.ty().is_some() || matches!(it, Expr::Constant(_)))
            }
            Expr::Apply(Op::Syntax(syntax), _) => {
                syntax.routine.as_deref().is_some_and(|name| STRICT_FUNCTIONS.contains(name))
                    || ["TRIM(", "EXTRACT("].iter().any(|it| syntax.fragments[0].starts_with(it))
            }
            _ => false,
        }
    }

    /// Whether its outermost operation has a result for all operands.
    fn is_total(&self) -> bool {
        let Expr::Apply(op, operands) = self else { return !matches!(self, Expr::Query(_)) };
        match op {
            Op::And | Op::Or | Op::Not | Op::IsNull | Op::Is(_) | Op::NotDistinct | Op::Compare(_) | Op::In => true,
            Op::Case | Op::Call(Builtin::Coalesce | Builtin::NullIf | Builtin::Greatest | Builtin::Least) => true,
            // The block that computes an aggregate does so whether or not anything reads it.
            Op::Aggregate { .. } | Op::View(_) => true,
            // PostgreSQL casts a literal when it plans the statement.
            Op::Cast(_) => {
                matches!(&operands[0], Expr::Constant(constant) if constant.parameter_number().is_none())
                    || operands[0] == Expr::Null
                    || !std::ptr::eq(self.strip_lossless_casts(), self)
            }
            Op::Arithmetic(Operator::Add | Operator::Subtract | Operator::Multiply) => self.ty() == Some(Type::Numeric),
            Op::Negate => {
                matches!(operands[0], Expr::Constant(_))
                    || matches!(operands[0].ty(), Some(Type::Numeric | Type::Float8))
            }
            _ => false,
        }
    }
}
