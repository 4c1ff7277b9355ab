//! Converts a predicate's operands to values that compare with a dimension's values as they do in PostgreSQL.
//!
//! The supported type pairs are an allow-list. `char(2) = varchar` ignores trailing spaces and `char(2) = text` does
//! not; `real = 0.1` compares as `float8` and `real IN (0.1, 0.2)` as `real`. Any other pair is evaluated upstream.

use std::ops::Bound;

use super::filter::ResolvedLeaf;
use super::inputs::Literal;
use super::{ExecutionContext, QueryExecution};
use crate::lexer::TokenKind;
use crate::model::Dimension;
use crate::model::condition::ValueTest;
use crate::plan::{LocalTest, LocalTestKind, MAX_OPTIONAL_KEYS, PredicateLeaf};
use crate::sql::tree::{Comparison, Expr};
use crate::sql::walk::Node;
use crate::value::{FormatSettings, Type, Value};

/// Each item of a list that is not a literal costs a round trip.
const MAX_EVALUATED_ITEMS: usize = 4;

/// More than the largest offset of a time zone.
const ZONE_MARGIN_MICROS: i64 = 26 * 3600 * 1_000_000;

/// An operand's values and their type. A string that has no type yet is read as the subject's.
struct TypedOperand {
    values: Vec<Value>,
    ty: Type,
    was_untyped: bool,
    /// A string that could have a collation of its own, which would decide how it is ordered.
    is_computed: bool,
}

struct ComparisonSubject<'a> {
    dimension: &'a Dimension,
    /// The type that it is compared as.
    ty: Type,
    format: &'a FormatSettings,
}

impl<U: ExecutionContext + Send> QueryExecution<'_, U> {
    pub(super) async fn resolve_leaf(
        &mut self,
        leaf: &PredicateLeaf,
        local: &LocalTest,
        dimension: &Dimension,
    ) -> Result<ResolvedLeaf, U::Error> {
        let subject = ComparisonSubject { dimension, ty: local.ty, format: self.inputs.format };
        let exact = |test| ResolvedLeaf::Exact(local.dimension, test);
        let members = match &local.kind {
            LocalTestKind::IsNull => {
                return Ok(exact(if leaf.expected { ValueTest::IsNull } else { ValueTest::NoneOf(Vec::new()) }));
            }
            LocalTestKind::Compare(comparison, operand) => {
                let comparison = if leaf.expected { *comparison } else { comparison.negated() };
                let Some(operand) = self.resolve_operand(operand, leaf, &subject).await? else {
                    return Ok(ResolvedLeaf::Upstream(None));
                };
                return Ok(match subject.build_comparison_test(comparison, &operand) {
                    Some(test) => exact(test),
                    None => ResolvedLeaf::Upstream(
                        subject.build_widened_test(comparison, &operand).map(|test| (local.dimension, test)),
                    ),
                });
            }
            LocalTestKind::List(items) => self.resolve_list(items, leaf, &subject).await?,
            LocalTestKind::Set(query) => {
                match Box::pin(self.evaluate_upstream(Node::Query(query), leaf, &subject)).await? {
                    // Nothing is in an empty set, not even perhaps.
                    Some(set) if set.values.is_empty() => return Ok(ResolvedLeaf::Constant(!leaf.expected)),
                    Some(set) if leaf.is_optional && set.values.len() > MAX_OPTIONAL_KEYS => None,
                    set => set,
                }
            }
        };
        Ok(members
            .and_then(|members| subject.build_membership_test(&members, leaf.expected))
            .map_or(ResolvedLeaf::Upstream(None), exact))
    }

    async fn resolve_operand(
        &mut self,
        expr: &Expr,
        leaf: &PredicateLeaf,
        subject: &ComparisonSubject<'_>,
    ) -> Result<Option<TypedOperand>, U::Error> {
        let typed = |value, ty, was_untyped| TypedOperand { values: vec![value], ty, was_untyped, is_computed: false };
        Ok(match self.inputs.evaluate_literal(expr) {
            Some(Literal::Null) => Some(typed(Value::Null, subject.ty, true)),
            Some(Literal::Typed(value, ty)) => Some(typed(value, ty, false)),
            Some(Literal::Untyped(text)) if matches!(subject.ty, Type::Enum(_)) => {
                Some(typed(Value::Text(text.into()), subject.ty, true))
            }
            Some(Literal::Untyped(text)) if let Some(value) = Value::parse(subject.ty, &text, subject.format) => {
                Some(typed(value, subject.ty, true))
            }
            _ if matches!(expr, Expr::Constant(constant) if constant.kind() == TokenKind::String) => {
                let read =
                    Box::pin(self.evaluate_upstream(expr.clone().cast(subject.ty).as_node(), leaf, subject)).await?;
                read.map(|read| TypedOperand { was_untyped: true, ..read })
            }
            _ => Box::pin(self.evaluate_upstream(expr.as_node(), leaf, subject)).await?,
        })
    }

    async fn evaluate_upstream(
        &mut self,
        node: Node<'_>,
        leaf: &PredicateLeaf,
        subject: &ComparisonSubject<'_>,
    ) -> Result<Option<TypedOperand>, U::Error> {
        let operands = self.evaluate_operands(node, leaf.is_policy).await?;
        let ty = operands.ty.or(Some(subject.ty).filter(|ty| ty.oid() == operands.type_oid));
        let ty = ty.filter(|ty| !ty.is_string() || operands.has_plain_collation);
        Ok(ty.map(|ty| TypedOperand { values: operands.values.clone(), ty, was_untyped: false, is_computed: true }))
    }

    /// PostgreSQL first casts a list and its subject to one type.
    async fn resolve_list(
        &mut self,
        items: &[Expr],
        leaf: &PredicateLeaf,
        subject: &ComparisonSubject<'_>,
    ) -> Result<Option<TypedOperand>, U::Error> {
        let (mut all, mut evaluated) = (None::<TypedOperand>, 0);
        for item in items {
            evaluated +=
                usize::from(!matches!(item, Expr::Constant(_)) && self.inputs.evaluate_literal(item).is_none());
            if evaluated > MAX_EVALUATED_ITEMS {
                return Ok(None);
            }
            let Some(mut item) = self.resolve_operand(item, leaf, subject).await? else { return Ok(None) };
            let is_exact = |ty: Type| ty.is_integer() || ty == Type::Numeric;
            match &mut all {
                None => all = Some(item),
                Some(all) if all.ty == item.ty || (is_exact(all.ty) && is_exact(item.ty)) => {
                    all.values.append(&mut item.values);
                    all.was_untyped &= item.was_untyped;
                }
                Some(all) if item.was_untyped && item.values.iter().all(Value::is_null) => {
                    all.values.append(&mut item.values)
                }
                Some(_) => return Ok(None),
            }
        }
        let preserves_semantics = |all: &TypedOperand| {
            all.was_untyped
                || all.ty == subject.ty
                || !matches!((subject.ty, all.ty), (Type::Float4, _) | (_, Type::Float4) | (Type::Bpchar, Type::Text))
        };
        Ok(all.filter(preserves_semantics))
    }
}

impl ComparisonSubject<'_> {
    fn build_comparison_test(&self, comparison: Comparison, operand: &TypedOperand) -> Option<ValueTest> {
        let (value, bound) = match comparison {
            Comparison::Equal | Comparison::NotEqual => {
                return self.build_membership_test(operand, comparison == Comparison::Equal);
            }
            _ if self.is_cast_to_text()
                || (self.ty.is_string()
                    && (operand.is_computed || self.ty != self.resolve_string_type(operand.ty)?)) =>
            {
                return None;
            }
            _ => (self.to_comparable(operand.values.first()?, operand.ty)?, comparison),
        };
        Some(if value.is_null() { ValueTest::OneOf(Vec::new()) } else { build_range_test(bound, value) })
    }

    /// The test for being among the values, or for being surely not.
    fn build_membership_test(&self, members: &TypedOperand, is_member: bool) -> Option<ValueTest> {
        let mut values = Vec::with_capacity(members.values.len());
        for member in &members.values {
            match self.to_comparable(member, members.ty)? {
                Value::Null if is_member => {}
                Value::Null => return Some(ValueTest::OneOf(Vec::new())),
                value => values.extend(self.as_stored(value, members.ty)),
            }
        }
        Some(if is_member { ValueTest::OneOf(values) } else { ValueTest::NoneOf(values) })
    }

    /// A value that is ordered against the subject's as the operand is.
    fn to_comparable(&self, value: &Value, ty: Type) -> Option<Value> {
        let is_local_time = |ty| matches!(ty, Type::Date | Type::Timestamp);
        let is_comparable = match (self.ty, ty) {
            (own, _) if own.is_string() => self.resolve_string_type(ty).is_some(),
            (Type::Timestamptz, _) if is_local_time(ty) && !value.is_null() => return self.format.to_instant(value),
            (own, Type::Timestamptz) if is_local_time(own) && !value.is_null() => {
                return self.format.to_unambiguous_local(value);
            }
            (own, _) => own == ty || (own.is_number() && ty.is_number()) || (is_local_time(own) && is_local_time(ty)),
        };
        is_comparable.then(|| value.clone())
    }

    /// The type that a string comparison is made in, as far as padding goes.
    fn resolve_string_type(&self, operand: Type) -> Option<Type> {
        let is_deterministic = self.dimension.collation().is_none_or(|collation| collation.is_deterministic);
        match (self.ty, operand) {
            _ if !is_deterministic => None,
            (Type::Text | Type::Varchar, Type::Text | Type::Varchar) | (Type::Bpchar, Type::Bpchar | Type::Varchar) => {
                Some(self.ty)
            }
            (Type::Bpchar, Type::Text) => Some(Type::Text),
            _ => None,
        }
    }

    fn is_cast_to_text(&self) -> bool {
        is_text(self.ty) && !is_text(self.dimension.ty())
    }

    /// The value of the dimension that equals this one, if it can have one.
    fn as_stored(&self, value: Value, ty: Type) -> Option<Value> {
        let (Value::Text(text), stored) = (&value, self.dimension.ty()) else { return Some(value) };
        match stored {
            Type::Bpchar if is_text(self.ty) || ty == Type::Text => (!text.ends_with(' ')).then_some(value),
            _ if stored.is_integer() || stored == Type::Uuid => {
                Value::parse(stored, text, self.format).filter(|parsed| parsed.to_portable_text(stored) == **text)
            }
            _ => Some(value),
        }
    }

    /// A test that every row passes that passes the comparison, for a time in another zone than the dimension's.
    fn build_widened_test(&self, comparison: Comparison, operand: &TypedOperand) -> Option<ValueTest> {
        let (Value::Timestamp(time), Type::Date | Type::Timestamp | Type::Timestamptz) =
            (operand.values.first()?, self.ty)
        else {
            return None;
        };
        let (earlier, later) = (
            Value::Timestamp(time.checked_sub(ZONE_MARGIN_MICROS)?),
            Value::Timestamp(time.checked_add(ZONE_MARGIN_MICROS)?),
        );
        match comparison {
            Comparison::NotEqual => None,
            Comparison::Equal => Some(ValueTest::Range(Bound::Included(earlier), Bound::Included(later))),
            Comparison::Less | Comparison::LessOrEqual => Some(build_range_test(comparison, later)),
            Comparison::Greater | Comparison::GreaterOrEqual => Some(build_range_test(comparison, earlier)),
        }
    }
}

fn build_range_test(comparison: Comparison, value: Value) -> ValueTest {
    match comparison {
        Comparison::Less => ValueTest::Range(Bound::Unbounded, Bound::Excluded(value)),
        Comparison::LessOrEqual => ValueTest::Range(Bound::Unbounded, Bound::Included(value)),
        Comparison::Greater => ValueTest::Range(Bound::Excluded(value), Bound::Unbounded),
        Comparison::GreaterOrEqual => ValueTest::Range(Bound::Included(value), Bound::Unbounded),
        Comparison::Equal => ValueTest::OneOf(vec![value]),
        Comparison::NotEqual => ValueTest::NoneOf(vec![value]),
    }
}

fn is_text(ty: Type) -> bool {
    matches!(ty, Type::Text | Type::Varchar)
}
