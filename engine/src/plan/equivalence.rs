//! Decides whether two spellings of an expression on a cube's columns mean the same.
//!
//! `a * b` is `b * a`, and `a < b` is `b > a`, for the built-in types. `(a + b) + c` is not `a + (b + c)`: one may overflow
//! or round where the other does not. `doc -> 'a' ->> 'b'` is `doc #>> '{a,b}'`, but `doc ->> '0'` is not `doc #>> '{0}'`,
//! which also indexes an array. In `json`, where a key can repeat, `->` takes its last value and `#>` searches all of them.

use super::bound_cube::BoundCube;
use crate::lexer::TokenKind;
use crate::model::text_encoding;
use crate::sql::tree::{Column, Expr, Op, OpaqueSyntax};
use crate::value::{Operator, Type};

#[derive(PartialEq)]
struct JsonPath<'a> {
    column: &'a Column,
    /// The keys of each extraction. For `jsonb`, each key is a step of its own.
    steps: Vec<Vec<String>>,
    is_jsonb: bool,
    is_text: bool,
}

impl BoundCube {
    pub fn is_equivalent(&self, left: &Expr, right: &Expr) -> bool {
        let (left, right) = (self.strip_noop_casts(left), self.strip_noop_casts(right));
        let (Expr::Apply(left_op, left_operands), Expr::Apply(right_op, right_operands)) = (left, right) else {
            return left == right;
        };
        let is_in_order = || {
            left_operands.len() == right_operands.len()
                && left_operands.iter().zip(right_operands).all(|(left, right)| self.is_equivalent(left, right))
        };
        let is_swapped = || {
            self.is_equivalent(&left_operands[0], &right_operands[1])
                && self.is_equivalent(&left_operands[1], &right_operands[0])
                && left.as_node().collect_free_columns().iter().all(|column| column.ty.is_some())
        };
        let is_subset = |some: &[Expr], all: &[Expr]| {
            some.iter().all(|term| !term.as_node().may_fail() && all.iter().any(|own| self.is_equivalent(own, term)))
        };
        (left_op == right_op && is_in_order())
            || match (left_op, right_op) {
                (Op::Arithmetic(Operator::Add | Operator::Multiply), _) => left_op == right_op && is_swapped(),
                (Op::Compare(left), Op::Compare(right)) => left.commuted() == *right && is_swapped(),
                (Op::And | Op::Or, _) if left_op == right_op && left_operands.len() == right_operands.len() => {
                    is_subset(left_operands, right_operands) && is_subset(right_operands, left_operands)
                }
                (Op::Syntax(_), Op::Syntax(_)) => {
                    self.parse_json_path(left).is_some_and(|path| Some(path) == self.parse_json_path(right))
                }
                _ => false,
            }
    }

    /// Whether `expr` extracts text from a JSON column.
    pub fn is_json_text(&self, expr: &Expr) -> bool {
        self.parse_json_path(expr).is_some_and(|path| path.is_text)
    }

    fn strip_noop_casts<'e>(&self, expr: &'e Expr) -> &'e Expr {
        let Expr::Apply(Op::Cast(name), operand) = expr else { return expr };
        let is_noop = match name.unmodified_type {
            Some(Type::Text) => self.is_json_text(&operand[0]),
            Some(ty) => matches!(operand[0], Expr::Apply(..)) && ty.is_number() && operand[0].ty() == Some(ty),
            None => false,
        };
        if is_noop { self.strip_noop_casts(&operand[0]) } else { expr }
    }

    fn parse_json_path<'e>(&self, expr: &'e Expr) -> Option<JsonPath<'e>> {
        let (routine, operands) = match expr {
            Expr::Column(column) => {
                let type_name = text_encoding::find_type_name(self.find_column_info(column)?.type_signature.0)?;
                let path = JsonPath { column, steps: Vec::new(), is_jsonb: type_name == "jsonb", is_text: false };
                return type_name.starts_with("json").then_some(path);
            }
            Expr::Apply(op, operands) => (op.routine_name()?, operands),
            _ => return None,
        };
        let is_text = routine.ends_with(">>") || routine.ends_with("_text");
        let parse_keys: fn(&[Expr]) -> Option<Vec<String>> = match routine.strip_suffix("_text").unwrap_or(routine) {
            "->" | "->>" | "json_extract_path" | "jsonb_extract_path" => |keys| keys.iter().map(parse_key).collect(),
            "#>" | "#>>" => |array| parse_key_array(array.first()?),
            _ => return None,
        };
        let (document, keys) = operands.split_first()?;
        let mut path = self.parse_json_path(document).filter(|path| !path.is_text)?;
        let keys = parse_keys(keys)?;
        path.steps.extend(keys.chunks(if path.is_jsonb { 1 } else { usize::MAX }).map(Vec::from));
        Some(JsonPath { is_text, ..path })
    }
}

/// The text between the quotes of a string constant, which may be cast to text or an array of text.
fn parse_string(expr: &Expr) -> Option<&str> {
    match expr {
        Expr::Apply(Op::Cast(name), operand) if name.sql.trim_end_matches("[]") == Type::Text.sql_name() => {
            parse_string(&operand[0])
        }
        Expr::Constant(constant) if constant.kind() == TokenKind::String => {
            constant.inspect().strip_prefix('\'')?.strip_suffix('\'')
        }
        _ => None,
    }
}

/// A key that needs no quoting in an array, and is no array index.
fn validate_key(key: &str) -> Option<String> {
    let is_plain = key.starts_with(|c: char| c.is_alphabetic() || c == '_')
        && key.chars().all(|c| c.is_alphanumeric() || "_-.$".contains(c))
        && !key.eq_ignore_ascii_case("null");
    is_plain.then(|| key.to_owned())
}

fn parse_key(expr: &Expr) -> Option<String> {
    validate_key(parse_string(expr)?)
}

fn parse_key_array(array: &Expr) -> Option<Vec<String>> {
    match array {
        _ if let Some(keys) = array.as_constructor(OpaqueSyntax::ARRAY) => keys.iter().map(parse_key).collect(),
        Expr::Apply(Op::Cast(name), operand) if name.sql.strip_suffix("[]") == Some(Type::Text.sql_name()) => {
            parse_key_array(&operand[0])
        }
        _ => {
            let keys = parse_string(array)?.strip_prefix('{')?.strip_suffix('}')?;
            keys.split(',').map(|key| validate_key(key.trim_matches(' '))).collect()
        }
    }
}
