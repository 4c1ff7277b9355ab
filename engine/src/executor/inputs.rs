//! The per-execution inputs of a plan: literals, bound parameters and session settings.

use std::borrow::Cow;
use std::sync::Arc;

use crate::lexer::{Token, TokenKind};
use crate::sql::constant::{Constant, infer_number_type};
use crate::sql::tree::{Expr, Op};
use crate::value::{FormatSettings, Type, Value};

pub struct ExecutionInputs<'a> {
    pub literals: &'a [Token<'a>],
    pub parameters: &'a [BoundParameter<'a>],
    pub format: &'a FormatSettings,
    /// Every setting that a built-in function's result can follow, as one text.
    pub settings: &'a Arc<str>,
    /// How many values may be sent upstream in one statement.
    pub inline_value_limit: usize,
}

#[derive(Clone, Copy)]
pub struct BoundParameter<'a> {
    /// As the upstream has resolved it.
    pub type_oid: u32,
    pub is_binary: bool,
    pub bytes: Option<&'a [u8]>,
}

pub enum Literal<'a> {
    Null,
    /// A string that takes its type from where it stands.
    Untyped(Cow<'a, str>),
    Typed(Value, Type),
}

impl<'a> ExecutionInputs<'a> {
    /// The value of a constant, or of a cast of one, where it is certain without asking the upstream.
    pub fn evaluate_literal(&self, expr: &'a Expr) -> Option<Literal<'a>> {
        Some(match expr {
            Expr::Null => Literal::Null,
            Expr::Bool(value) => Literal::Typed(Value::Bool(*value), Type::Bool),
            Expr::Integer(number) => Literal::Typed(Value::Int(*number), expr.ty()?),
            Expr::Constant(constant) => self.evaluate_constant(constant)?,
            // PostgreSQL reads the sign as part of the number, and only then picks its type.
            Expr::Apply(Op::Negate, operand) => match &operand[0] {
                Expr::Constant(constant) if constant.kind() == TokenKind::Number => {
                    self.parse_number(&format!("-{}", constant.resolve_token(self.literals).text))?
                }
                _ => return None,
            },
            Expr::Apply(Op::Cast(name), operand) => {
                let to = name.unmodified_type?;
                let is_unpadded = |ty| matches!(ty, Type::Text | Type::Varchar);
                let value = match self.evaluate_literal(&operand[0])? {
                    Literal::Null => Value::Null,
                    Literal::Untyped(text) => Value::parse(to, &text, self.format)?,
                    Literal::Typed(value, from) if from == to || (is_unpadded(from) && is_unpadded(to)) => value,
                    Literal::Typed(value, from) if from.is_number() && to.is_number() => value.cast(from, to)?,
                    Literal::Typed(..) => return None,
                };
                Literal::Typed(value, to)
            }
            _ => return None,
        })
    }

    fn evaluate_constant(&self, constant: &'a Constant) -> Option<Literal<'a>> {
        let token = constant.resolve_token(self.literals);
        match token.kind {
            TokenKind::String => token.to_string_value().map(Literal::Untyped),
            TokenKind::Number => self.parse_number(token.text),
            _ => {
                let parameter = self.get_parameter(constant)?;
                let ty = Type::from_oid(parameter.type_oid)?;
                let value = match parameter.bytes {
                    None => Value::Null,
                    Some(bytes) if parameter.is_binary => Value::from_binary(ty, bytes)?,
                    Some(bytes) if bytes.contains(&0) => return None,
                    Some(bytes) => Value::parse(ty, str::from_utf8(bytes).ok()?, self.format)?,
                };
                Some(Literal::Typed(value, ty))
            }
        }
    }

    fn parse_number(&self, text: &str) -> Option<Literal<'a>> {
        let ty = infer_number_type(text);
        Some(Literal::Typed(Value::parse(ty, text, self.format)?, ty))
    }

    pub fn get_parameter(&self, constant: &Constant) -> Option<&BoundParameter<'a>> {
        self.parameters.get(constant.parameter_number()?.checked_sub(1)?)
    }
}
