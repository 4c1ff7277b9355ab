//! Derives the conditions under which an expression of a grain's subject is constant on a bucket.
//!
//! A monotone function that has the same value at both ends of a bucket is constant on it. A *chain* is a composition of
//! such functions on the subject, with at least one *step* that discards detail. A conversion between zones, or adding an
//! interval, is monotone only if it moves both ends equally far, and a function that repeats, such as `extract(hour ..)`,
//! is constant if its unit is. PostgreSQL evaluates the conditions for each bucket, under the session's settings.

use std::sync::Arc;

use super::expressions::build_sql;
use super::time_functions::{TimeFunction, find_field_unit, find_pattern_unit, find_unit_width, read_string};
use crate::model::grain::{BucketWidth, Grain, GrainSeconds};
use crate::sql::tree::{Builtin, Comparison, Expr, Op};
use crate::sql::walk::Node;
use crate::value::{Operator, Type};

/// Every current offset of a time zone is a multiple of this.
const ZONE_STEP_SECONDS: i64 = 900;
/// Each condition repeats the chain before it four times.
const MAX_CONDITIONS: usize = 16;

pub struct BucketCheck {
    pub grain: Arc<Grain>,
    /// An expression over dimensions that is false for a bucket on which the chain may not be constant.
    pub condition: Expr,
    /// A width on which it most likely is.
    pub sufficient_width: GrainSeconds,
}

#[derive(Clone, Copy, PartialEq)]
enum ValueKind {
    Time,
    /// Seconds since 1970, or a monotone function of them.
    Number,
    /// Nothing can extend the chain.
    Final,
}

struct Chain {
    grain: Arc<Grain>,
    kind: ValueKind,
    has_step: bool,
    conditions: Vec<Expr>,
    /// What must be equal at both ends, if not the chain's own value.
    unit_start: Option<Expr>,
    unit_seconds: i64,
}

/// The checks for each use of a subject in `expr`. Fails with the grain of one that is in no chain with a step.
pub fn collect_bucket_checks(expr: &Expr) -> Result<Vec<BucketCheck>, Arc<Grain>> {
    let mut chains = Vec::new();
    if reads_bucket(expr.as_node()) {
        expr.clone().replace(&mut |part| {
            chains.push((analyze_chain(part)?, part.clone()));
            Some(Expr::Null)
        });
    }
    let create_check = |(mut chain, expr): (Chain, Expr)| {
        if !chain.has_step {
            return Err(chain.grain);
        }
        chain.require_named_zone(&build_sql(&["pg_catalog.current_setting('TimeZone')"], []));
        let value = chain.unit_start.unwrap_or(expr);
        chain.conditions.push(build_sql(&["(", " OPERATOR(pg_catalog.=) ", ")"], [move_to_end(&value), value]));
        let (condition, sufficient_width) = (Expr::conjunction(chain.conditions), GrainSeconds(chain.unit_seconds));
        Ok(BucketCheck { grain: chain.grain, condition, sufficient_width })
    };
    chains.into_iter().map(create_check).collect()
}

pub fn reads_bucket(node: Node) -> bool {
    node.any(|node| matches!(node, Node::Expr(Expr::Apply(Op::BucketBound { .. }, _))))
}

fn analyze_chain(expr: &Expr) -> Option<Chain> {
    let Expr::Apply(op, arguments) = expr else { return None };
    if let Op::BucketBound { grain, .. } = op {
        let unit_seconds = if grain.subject_type == Type::Timestamptz { ZONE_STEP_SECONDS } else { 3600 };
        let (grain, conditions) = (Arc::clone(grain), Vec::new());
        return Some(Chain {
            grain,
            kind: ValueKind::Time,
            has_step: false,
            conditions,
            unit_start: None,
            unit_seconds,
        });
    }
    let index = arguments.iter().position(|argument| reads_bucket(argument.as_node()))?;
    let mut others = arguments.iter().enumerate().filter(|(own, _)| *own != index).map(|(_, other)| other.as_node());
    if others.any(|other| reads_bucket(other) || !other.collect_free_columns().is_empty()) {
        return None;
    }
    let (input, mut chain) = (&arguments[index], analyze_chain(&arguments[index])?);
    if chain.conditions.len() >= MAX_CONDITIONS {
        return None;
    }
    match (op, chain.kind) {
        (_, ValueKind::Final) => return None,
        (Op::Compare(Comparison::Equal | Comparison::NotEqual), _) => return None,
        // After a step the comparison needs no check, and its operand often changes with the clock.
        (Op::Compare(_), _) if chain.has_step => return None,
        (Op::Compare(_), kind) => {
            if kind == ValueKind::Time {
                chain.require_equal_span(input, &input.clone().cast(Type::Timestamptz));
            }
            (chain.kind, chain.has_step) = (ValueKind::Final, true);
        }
        (Op::Arithmetic(Operator::Add), ValueKind::Time) => chain.require_equal_span(input, expr),
        (Op::Arithmetic(Operator::Subtract), ValueKind::Time) if index == 0 && is_duration(&arguments[1]) => {
            chain.require_equal_span(input, expr)
        }
        (_, ValueKind::Time) => chain.extend_time(expr, input)?,
        (_, ValueKind::Number) => chain.extend_number(op, arguments, index)?,
    }
    Some(chain)
}

impl Chain {
    /// `expr` is a function of `own_input`, which is the chain so far.
    fn extend_time(&mut self, expr: &Expr, own_input: &Expr) -> Option<()> {
        let local_time = own_input.clone().cast(Type::Timestamp);
        let function = TimeFunction::from_expr(expr)?;
        if let TimeFunction::ChangeZone { zone, .. } | TimeFunction::Truncate { zone: Some(zone), .. } = function {
            self.require_named_zone(zone);
        }
        let uses_session_zone = !matches!(function, TimeFunction::Truncate { zone: Some(_), .. });
        let (input, unit) = match function {
            TimeFunction::ChangeZone { input, .. }
            | TimeFunction::Cast { input, ty: Type::Timestamp | Type::Timestamptz } => {
                self.require_equal_span(input, expr);
                return std::ptr::eq(input, own_input).then_some(());
            }
            TimeFunction::Extract { field, input } if field == "epoch" => {
                self.kind = ValueKind::Number;
                return std::ptr::eq(input, own_input).then_some(());
            }
            TimeFunction::Bin { stride, input, .. } => {
                self.add_step(read_string(stride).and_then(|text| GrainSeconds::parse(&text)).map(|width| width.0));
                return std::ptr::eq(input, own_input).then_some(());
            }
            TimeFunction::Truncate { unit, input, zone: Some(zone) } => {
                let instant = input.clone().cast(Type::Timestamptz);
                self.require_equal_span(
                    input,
                    &build_sql(&["pg_catalog.timezone(", ", ", ")"], [zone.clone(), instant]),
                );
                (input, read_string(unit))
            }
            TimeFunction::Truncate { unit, input, zone: None } => (input, read_string(unit)),
            TimeFunction::Cast { input, .. } => (input, None),
            TimeFunction::Extract { field, input } => {
                (input, Some(self.end_with_unit(find_field_unit(&field)?, &local_time)))
            }
            TimeFunction::Format { input, pattern } => {
                (input, Some(self.end_with_unit(find_pattern_unit(&pattern)?, &local_time)))
            }
        };
        if uses_session_zone {
            self.require_equal_span(input, &local_time);
        }
        let width = unit.and_then(|unit| find_unit_width(&unit));
        self.add_step(if let Some(BucketWidth::Fixed { seconds, .. }) = width { Some(seconds) } else { None });
        std::ptr::eq(input, own_input).then_some(())
    }

    /// `arguments[index]` is the chain so far.
    fn extend_number(&mut self, op: &Op, arguments: &[Expr], index: usize) -> Option<()> {
        let has_number_operand = || arguments[1 - index].ty().is_some_and(Type::is_number);
        match (op, op.routine_name()) {
            (Op::Arithmetic(Operator::Add | Operator::Subtract | Operator::Multiply), _) if has_number_operand() => {}
            (Op::Arithmetic(Operator::Divide), _) if index == 0 && has_number_operand() => {
                let divisor =
                    if let Expr::Constant(constant) = &arguments[1] { constant.inspect().parse().ok() } else { None };
                self.add_step(divisor.filter(|&seconds| seconds > 0));
            }
            (Op::Cast(name), _) if name.unmodified_type?.is_number() => {}
            (Op::Negate, _) => {}
            (Op::Call(Builtin::Round), _) | (_, Some("floor" | "ceil" | "ceiling" | "trunc" | "round"))
                if index == 0 =>
            {
                self.has_step = true
            }
            (_, Some("to_timestamp")) if arguments.len() == 1 => self.kind = ValueKind::Time,
            _ => return None,
        }
        Some(())
    }

    fn add_step(&mut self, seconds: Option<i64>) {
        self.has_step = true;
        self.unit_seconds = num_integer::gcd(self.unit_seconds, seconds.unwrap_or(0));
    }

    fn end_with_unit(&mut self, unit: &str, local_time: &Expr) -> String {
        self.kind = ValueKind::Final;
        self.unit_start = Some(build_sql(&[&format!("pg_catalog.date_trunc('{unit}', "), ")"], [local_time.clone()]));
        unit.to_owned()
    }

    /// A POSIX zone with rules of its own, which follow a comma, can change the clock and change it back within a bucket.
    fn require_named_zone(&mut self, zone: &Expr) {
        self.conditions.push(build_sql(
            &["(pg_catalog.strpos(", ", ',') OPERATOR(pg_catalog.=) 0)"],
            [zone.clone().cast(Type::Text)],
        ));
    }

    /// Requires that the ends of the bucket are as far apart in `output` as in `input`.
    fn require_equal_span(&mut self, input: &Expr, output: &Expr) {
        let build_span = |time: &Expr| {
            let fragments = ["(EXTRACT(epoch FROM ", ") OPERATOR(pg_catalog.-) EXTRACT(epoch FROM ", "))"];
            build_sql(&fragments, [move_to_end(time), time.clone()])
        };
        if input != output {
            self.conditions
                .push(build_sql(&["(", " OPERATOR(pg_catalog.=) ", ")"], [build_span(input), build_span(output)]));
        }
    }
}

/// Whether it is certainly an interval or a number of days, and not a date or a timestamp.
fn is_duration(expr: &Expr) -> bool {
    match expr {
        Expr::Apply(Op::Cast(name), _) if name.is_built_in && name.sql.contains("interval") => true,
        Expr::Apply(Op::Arithmetic(Operator::Multiply | Operator::Divide) | Op::Negate, _) => true,
        Expr::Apply(op, _) if op.routine_name() == Some("make_interval") => true,
        _ => expr.ty().is_some_and(Type::is_integer),
    }
}

/// `expr` at the last value of the bucket instead of the first.
fn move_to_end(expr: &Expr) -> Expr {
    let mut moved = expr.clone();
    moved.replace(&mut |part| match part {
        Expr::Apply(Op::BucketBound { grain, .. }, dimension) => {
            Some(Expr::Apply(Op::BucketBound { grain: Arc::clone(grain), is_last: true }, dimension.clone()))
        }
        _ => None,
    });
    moved
}
