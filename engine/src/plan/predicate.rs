//! Predicates on dimensions, converted from SQL's three-valued logic to two-valued logic.
//!
//! A leaf selects the rows where a condition *is true*, or those where it *is false*. NOT swaps the two and never takes
//! the complement: `NOT (c = 'a')` is not true where `c` is NULL. Only `IS NOT TRUE` and similar tests take the
//! complement.

use std::sync::Arc;

use super::expressions::build_sql;
use crate::lexer::TokenKind;
use crate::model::DimensionId;
use crate::model::grain::Grain;
use crate::sql::tree::{Builtin, Comparison, Expr, ExprRole, Op, Query, Select};
use crate::sql::walk::Node;
use crate::value::Type;

pub enum Predicate {
    All(Vec<Predicate>),
    Any(Vec<Predicate>),
    Complement(Box<Predicate>),
    /// A position in the block's leaves.
    Leaf(usize),
}

pub struct PredicateLeaf {
    pub expr: Expr,
    pub expected: bool,
    /// How to test it here. Otherwise the upstream evaluates `expr` for each value of its dimensions.
    pub local_test: Option<LocalTest>,
    /// It comes from a row policy, so its dimensions' values must not be sent upstream.
    pub is_policy: bool,
    /// It has a subquery on a cube, so it can be evaluated only after that block.
    pub reads_scan_nodes: bool,
    /// The residual query removes the rows that fail it anyway.
    pub is_optional: bool,
}

/// A test of one dimension against values that depend on no row.
pub struct LocalTest {
    pub dimension: DimensionId,
    /// The type it is compared as, which a cast may have changed.
    pub ty: Type,
    pub kind: LocalTestKind,
    /// Set if the test is of the subject of this grain, and not of the dimension itself.
    pub grain: Option<Arc<Grain>>,
}

pub enum LocalTestKind {
    IsNull,
    Compare(Comparison, Expr),
    List(Vec<Expr>),
    /// `= ANY` of the rows of a query.
    Set(Query),
}

/// Compiles conditions, collecting their leaves.
pub struct PredicateCompiler<'a> {
    pub leaves: &'a mut Vec<PredicateLeaf>,
    pub is_policy: bool,
}

impl PredicateCompiler<'_> {
    pub fn compile_conjunction(&mut self, terms: &[Expr]) -> Predicate {
        Predicate::All(terms.iter().map(|term| self.compile(term, true)).collect())
    }

    fn compile(&mut self, expr: &Expr, expected: bool) -> Predicate {
        match expr {
            Expr::Bool(value) if *value == expected => Predicate::All(Vec::new()),
            Expr::Bool(_) | Expr::Null => Predicate::Any(Vec::new()),
            Expr::Apply(Op::Not, operand) => self.compile(&operand[0], !expected),
            Expr::Apply(op @ (Op::And | Op::Or), terms) => {
                let terms = terms.iter().map(|term| self.compile(term, expected)).collect();
                if (*op == Op::And) == expected { Predicate::All(terms) } else { Predicate::Any(terms) }
            }
            Expr::Apply(Op::Is(value), operand) => {
                let holds = self.compile(&operand[0], *value);
                if expected { holds } else { Predicate::Complement(Box::new(holds)) }
            }
            Expr::Apply(Op::All(Comparison::NotEqual), operands) => {
                self.compile(&Expr::Apply(Op::Any(Comparison::Equal), operands.clone()), !expected)
            }
            _ => {
                let reads_scan_nodes =
                    expr.as_node().any(|node| matches!(node, Node::From(crate::sql::tree::From::ScanNode(_))));
                self.leaves.push(PredicateLeaf {
                    expr: expr.clone(),
                    expected,
                    local_test: extract_local_test(expr),
                    is_policy: self.is_policy,
                    reads_scan_nodes,
                    is_optional: false,
                });
                Predicate::Leaf(self.leaves.len() - 1)
            }
        }
    }
}

fn extract_local_test(expr: &Expr) -> Option<LocalTest> {
    let (subject, kind) = match expr {
        Expr::Dimension(_, Type::Bool) => (expr, LocalTestKind::Compare(Comparison::Equal, Expr::Bool(true))),
        Expr::Apply(op, operands) => match (op, operands.as_slice()) {
            (Op::IsNull, [subject]) => (subject, LocalTestKind::IsNull),
            (Op::Compare(comparison), [subject, value]) if is_operand(value) => {
                (subject, LocalTestKind::Compare(*comparison, value.clone()))
            }
            (Op::Compare(comparison), [value, subject]) if is_operand(value) => {
                (subject, LocalTestKind::Compare(comparison.commuted(), value.clone()))
            }
            (Op::In, [subject, items @ ..]) if items.iter().all(is_operand) => {
                (subject, LocalTestKind::List(items.to_vec()))
            }
            (Op::Any(Comparison::Equal), [subject, set]) if is_operand(set) => {
                (subject, LocalTestKind::Set(build_set_query(set, subject.ty()?)?))
            }
            _ => return None,
        },
        _ => return None,
    };
    let dimension = match subject.strip_lossless_casts() {
        Expr::Apply(Op::BucketBound { grain, .. }, _) => {
            return Some(LocalTest {
                dimension: grain.dimension,
                ty: grain.subject_type,
                kind,
                grain: Some(Arc::clone(grain)),
            });
        }
        Expr::Dimension(dimension, _) => *dimension,
        Expr::Apply(Op::Cast(name), operand) => match (&operand[0], name.unmodified_type?) {
            (Expr::Dimension(dimension, from), Type::Numeric) if from.is_integer() => *dimension,
            (Expr::Dimension(dimension, from), Type::Text) if has_canonical_text(*from) => *dimension,
            _ => return None,
        },
        _ => return None,
    };
    Some(LocalTest { dimension, ty: subject.ty()?, kind, grain: None })
}

/// Whether each value of the type has exactly one text, whatever the settings.
fn has_canonical_text(ty: Type) -> bool {
    ty.is_integer() || matches!(ty, Type::Uuid | Type::Enum(_) | Type::Bpchar)
}

/// Whether an expression depends on no row, and can be replaced by its value.
pub fn is_operand(expr: &Expr) -> bool {
    expr.as_node().collect_dimensions().is_empty() && !is_inseparable(expr)
}

pub fn is_inseparable(expr: &Expr) -> bool {
    expr.contains(&|part| matches!(part, Expr::Apply(op, _) if op.role() == ExprRole::Inseparable))
}

/// A query for what `ANY` ranges over, beside a subject of type `ty`.
fn build_set_query(set: &Expr, ty: Type) -> Option<Query> {
    let array = match set {
        Expr::Query(query) => return Some((**query).clone()),
        // A bare string is read as an array of the subject's type.
        Expr::Constant(constant) if constant.kind() == TokenKind::String && !matches!(ty, Type::Enum(_)) => {
            build_sql(&["CAST(", &format!(" AS {}[])", ty.sql_name())], [set.clone()])
        }
        Expr::Constant(constant) if constant.kind() != TokenKind::Parameter => return None,
        Expr::Null => return None,
        array => array.clone(),
    };
    // A NULL array acts as an array of one NULL does, not as an empty one.
    let elements = Op::Call(Builtin::Coalesce).apply([array, build_sql(&["'{NULL}'"], [])]);
    let select = Select {
        items: vec![build_sql(&["pg_catalog.unnest(", ")"], [elements])],
        visible_count: 1,
        ..Select::default()
    };
    Some(Query::from_select(select))
}
