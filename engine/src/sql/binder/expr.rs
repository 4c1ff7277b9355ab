//! Binds expressions.
//!
//! sqlparser's operator precedence differs from PostgreSQL's in some cases: it parses `-2^2` as `-(2^2)`. Every
//! unparenthesized operand is therefore checked against PostgreSQL's precedence table. A tree that passes is the only
//! one that PostgreSQL could have built from the same tokens.

use sqlparser::ast::{self, BinaryOperator as Binary, Expr as Ast};

use super::call::SyntaxBuilder;
use super::scope::Scope;
use super::{Binder, split_object_name, strip_parentheses};
use crate::lexer::{TokenKind, keywords, quote};
use crate::miss::Miss;
use crate::sql::implicit_casts::simplify_operation;
use crate::sql::tree::{Comparison, Expr, ExprRole, Op, OpaqueSyntax, QueryBody};
use crate::sql::types::TypeName;
use crate::value::Operator;

/// From the loosest to the tightest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Precedence {
    Or,
    And,
    Not,
    Is,
    Comparison,
    Pattern,
    Other,
    Sum,
    Product,
    Power,
    TimeZone,
    Collate,
    Sign,
    Cast,
    Atom,
}

fn get_precedence(expr: &Ast) -> Precedence {
    match expr {
        Ast::BinaryOp { op, .. } | Ast::AnyOp { compare_op: op, .. } | Ast::AllOp { compare_op: op, .. } => match op {
            Binary::Or => Precedence::Or,
            Binary::And => Precedence::And,
            Binary::Plus | Binary::Minus => Precedence::Sum,
            Binary::Multiply | Binary::Divide | Binary::Modulo => Precedence::Product,
            Binary::PGExp => Precedence::Power,
            _ if to_comparison(op).is_some() => Precedence::Comparison,
            _ => Precedence::Other,
        },
        Ast::UnaryOp { op: ast::UnaryOperator::Not, .. } | Ast::Exists { negated: true, .. } => Precedence::Not,
        Ast::UnaryOp { .. } => Precedence::Sign,
        Ast::IsDistinctFrom(..) | Ast::IsNotDistinctFrom(..) => Precedence::Is,
        _ if match_postfix_test(expr).is_some() => Precedence::Is,
        Ast::Between { .. } | Ast::In { .. } | Ast::Like { .. } | Ast::ILike { .. } | Ast::SimilarTo { .. } => {
            Precedence::Pattern
        }
        Ast::AtTimeZone { .. } => Precedence::TimeZone,
        Ast::Collate { .. } => Precedence::Collate,
        Ast::Cast { kind: ast::CastKind::DoubleColon, .. } => Precedence::Cast,
        _ => Precedence::Atom,
    }
}

fn to_comparison(operator: &Binary) -> Option<Comparison> {
    let symbols = [Binary::Eq, Binary::NotEq, Binary::Lt, Binary::LtEq, Binary::Gt, Binary::GtEq];
    symbols.iter().position(|symbol| symbol == operator).map(|index| Comparison::ALL[index])
}

fn to_arithmetic_operator(operator: &Binary) -> Option<Operator> {
    Some(match operator {
        Binary::Plus => Operator::Add,
        Binary::Minus => Operator::Subtract,
        Binary::Multiply => Operator::Multiply,
        Binary::Divide => Operator::Divide,
        Binary::Modulo => Operator::Remainder,
        _ => return None,
    })
}

/// The operand, the test, and whether it is negated.
fn match_postfix_test(expr: &Ast) -> Option<(&Ast, Op, bool)> {
    Some(match expr {
        Ast::IsNull(operand) | Ast::IsUnknown(operand) => (operand, Op::IsNull, false),
        Ast::IsNotNull(operand) | Ast::IsNotUnknown(operand) => (operand, Op::IsNull, true),
        Ast::IsTrue(operand) => (operand, Op::Is(true), false),
        Ast::IsNotTrue(operand) => (operand, Op::Is(true), true),
        Ast::IsFalse(operand) => (operand, Op::Is(false), false),
        Ast::IsNotFalse(operand) => (operand, Op::Is(false), true),
        _ => return None,
    })
}

fn negate_if(negated: bool, expr: Expr) -> Expr {
    if negated { Op::Not.apply([expr]) } else { expr }
}

const AMBIGUOUS_PRECEDENCE: Miss = Miss::Unsupported("operators whose precedence needs parentheses to be certain");

impl Binder<'_> {
    pub(super) fn bind_expr(&mut self, expr: &Ast, scope: &Scope) -> Result<Expr, Miss> {
        let mut bound = self.with_depth_limit(|binder| match get_precedence(expr) {
            Precedence::Atom => binder.bind_atom(expr, scope),
            level => binder.bind_operation(expr, level, scope),
        })?;
        // A column may stand for an expression of another text.
        let is_own_operation = !matches!(expr, Ast::Nested(_) | Ast::Identifier(_) | Ast::CompoundIdentifier(_));
        if let Some(spelling) = self.view.spelling.filter(|_| is_own_operation) {
            simplify_operation(&mut bound, spelling);
        }
        Ok(bound)
    }

    pub(super) fn bind_exprs(&mut self, exprs: &[Ast], scope: &Scope) -> Result<Vec<Expr>, Miss> {
        exprs.iter().map(|expr| self.bind_expr(expr, scope)).collect()
    }

    /// The operand of a prefix or postfix operator, or the left one of an infix operator.
    fn bind_left_operand(&mut self, operand: &Ast, level: Precedence, scope: &Scope) -> Result<Expr, Miss> {
        if get_precedence(operand) >= level { self.bind_expr(operand, scope) } else { Err(AMBIGUOUS_PRECEDENCE) }
    }

    fn bind_right_operand(&mut self, operand: &Ast, level: Precedence, scope: &Scope) -> Result<Expr, Miss> {
        if get_precedence(operand) > level { self.bind_expr(operand, scope) } else { Err(AMBIGUOUS_PRECEDENCE) }
    }

    fn bind_operands(&mut self, left: &Ast, right: &Ast, level: Precedence, scope: &Scope) -> Result<[Expr; 2], Miss> {
        Ok([self.bind_left_operand(left, level, scope)?, self.bind_right_operand(right, level, scope)?])
    }

    fn bind_operation(&mut self, expr: &Ast, level: Precedence, scope: &Scope) -> Result<Expr, Miss> {
        if let Some((operand, test, negated)) = match_postfix_test(expr) {
            let operand = self.bind_left_operand(operand, level, scope)?;
            // A row can be NULL and yet be counted, or neither NULL nor NOT NULL, and a value
            // of unknown type may be a row.
            let may_be_row = operand.contains(&|part| match part {
                Expr::Column(column) => column.ty.is_none(),
                Expr::Apply(op, _) => op.role() == ExprRole::Inseparable,
                _ => false,
            });
            return Ok(match test {
                Op::IsNull if may_be_row => SyntaxBuilder::new("(")
                    .argument(operand)
                    .text(if negated { " IS NOT NULL)" } else { " IS NULL)" })
                    .finish_scalar(),
                test => negate_if(negated, test.apply([operand])),
            });
        }
        Ok(match expr {
            Ast::BinaryOp { op: Binary::And | Binary::Or, .. } => self.bind_boolean_chain(expr, level, scope)?,
            Ast::BinaryOp { left, op, right } => build_binary(op, self.bind_operands(left, right, level, scope)?)?,
            Ast::UnaryOp { op: ast::UnaryOperator::Not, expr } => {
                Op::Not.apply([self.bind_left_operand(expr, level, scope)?])
            }
            Ast::UnaryOp { op: ast::UnaryOperator::Minus, expr } => {
                Op::Negate.apply([self.bind_left_operand(expr, level, scope)?])
            }
            Ast::IsDistinctFrom(left, right) => {
                negate_if(true, Op::NotDistinct.apply(self.bind_operands(left, right, level, scope)?))
            }
            Ast::IsNotDistinctFrom(left, right) => {
                Op::NotDistinct.apply(self.bind_operands(left, right, level, scope)?)
            }
            Ast::Exists { subquery, .. } => Op::Not.apply([self.bind_exists(subquery, scope)?]),
            Ast::AnyOp { left, compare_op, right, .. } | Ast::AllOp { left, compare_op, right } => {
                let comparison =
                    to_comparison(compare_op).ok_or(Miss::Unsupported("ANY or ALL with such an operator"))?;
                let op = if matches!(expr, Ast::AnyOp { .. }) { Op::Any(comparison) } else { Op::All(comparison) };
                op.apply([self.bind_left_operand(left, level, scope)?, self.bind_expr(right, scope)?])
            }
            Ast::Between { expr, negated, low, high } => {
                let [subject, low] = self.bind_operands(expr, low, level, scope)?;
                let (above, below) = (Comparison::GreaterOrEqual, Comparison::LessOrEqual);
                let (op, above, below) =
                    if *negated { (Op::Or, above.negated(), below.negated()) } else { (Op::And, above, below) };
                let lower = Op::Compare(above).apply([self.copy_expr(&subject)?, low]);
                op.apply([lower, Op::Compare(below).apply([subject, self.bind_right_operand(high, level, scope)?])])
            }
            Ast::In { expr, target, negated, .. } => {
                let subject = self.bind_left_operand(expr, level, scope)?;
                self.bind_in(subject, target, *negated, scope)?
            }
            Ast::Like { negated, any: false, expr: subject, pattern, escape_char }
            | Ast::ILike { negated, any: false, expr: subject, pattern, escape_char }
            | Ast::SimilarTo { negated, expr: subject, pattern, escape_char } => {
                let (keyword, operator) = match expr {
                    Ast::Like { .. } => ("LIKE", "~~"),
                    Ast::ILike { .. } => ("ILIKE", "~~*"),
                    _ => ("SIMILAR TO", "~"),
                };
                let (not, negation_prefix) = if *negated { ("NOT ", "!") } else { ("", "") };
                let [subject, pattern] = self.bind_operands(subject, pattern, level, scope)?;
                let mut template =
                    SyntaxBuilder::new("(").argument(subject).text(&format!(" {not}{keyword} ")).argument(pattern);
                if let Some(escape) = escape_char {
                    template = template.text(" ESCAPE ").argument(self.bind_right_operand(escape, level, scope)?);
                }
                template.text(")").routine(&format!("{negation_prefix}{operator}")).finish_scalar()
            }
            Ast::AtTimeZone { timestamp, time_zone } => {
                let [timestamp, zone] = self.bind_operands(timestamp, time_zone, level, scope)?;
                SyntaxBuilder::new("(")
                    .argument(timestamp)
                    .text(OpaqueSyntax::AT_TIME_ZONE)
                    .argument(zone)
                    .text(")")
                    .finish_scalar()
            }
            Ast::Collate { expr, collation } => {
                let template = SyntaxBuilder::new("(").argument(self.bind_left_operand(expr, level, scope)?);
                template.text(&format!(" COLLATE {})", quote_object_name(collation)?)).finish(ExprRole::Inseparable)
            }
            Ast::Cast { expr, data_type, .. } => {
                build_cast(self.bind_left_operand(expr, level, scope)?, bind_type_name(data_type)?)
            }
            _ => return Err(Miss::Unsupported("an operator that is not matched")),
        })
    }

    /// A run of ANDs or of ORs, which sqlparser nests to the left, however long it is.
    fn bind_boolean_chain(&mut self, mut expr: &Ast, level: Precedence, scope: &Scope) -> Result<Expr, Miss> {
        let mut terms = Vec::new();
        while let Ast::BinaryOp { left, right, .. } = expr
            && get_precedence(expr) == level
        {
            terms.push(self.bind_right_operand(right, level, scope)?);
            expr = left;
        }
        terms.push(self.bind_left_operand(expr, level, scope)?);
        terms.reverse();
        Ok(Expr::Apply(if level == Precedence::And { Op::And } else { Op::Or }, terms))
    }

    fn bind_in(&mut self, subject: Expr, target: &ast::InTarget, negated: bool, scope: &Scope) -> Result<Expr, Miss> {
        let mut items = match target {
            ast::InTarget::Subquery(query) => vec![self.bind_subquery(query, scope)?],
            ast::InTarget::List(items) if !items.is_empty() => self.bind_exprs(items, scope)?,
            _ => return Err(Miss::Unsupported("a form of IN that PostgreSQL lacks")),
        };
        if let [Expr::Query(_)] = items[..] {
            items.insert(0, subject);
            return Ok(negate_if(negated, Expr::Apply(Op::Any(Comparison::Equal), items)));
        }
        items.insert(0, subject);
        // A list of one is a plain comparison, whose operand is not first cast to the subject's type.
        Ok(match (items.len(), negated) {
            (2, false) => Expr::Apply(Op::Compare(Comparison::Equal), items),
            (2, true) => Expr::Apply(Op::Compare(Comparison::NotEqual), items),
            _ => negate_if(negated, Expr::Apply(Op::In, items)),
        })
    }

    fn bind_subquery(&mut self, query: &ast::Query, scope: &Scope) -> Result<Expr, Miss> {
        Ok(Expr::Query(Box::new(self.bind_query(query, scope)?.query)))
    }

    fn bind_exists(&mut self, query: &ast::Query, scope: &Scope) -> Result<Expr, Miss> {
        let mut query = query.clone();
        if let ast::SetExpr::Select(select) = &mut *query.body
            && let [ast::SelectItem::Wildcard(_)] = select.projection[..]
        {
            select.projection.clear();
        }
        let mut query = self.bind_query(&query, scope)?.query;
        if let QueryBody::Select(select) = &mut query.body
            && select.items.is_empty()
        {
            (select.items, select.visible_count) = (vec![Expr::Integer(1)], 1);
        }
        Ok(Op::Exists.apply([Expr::Query(Box::new(query))]))
    }

    fn bind_atom(&mut self, expr: &Ast, scope: &Scope) -> Result<Expr, Miss> {
        Ok(match expr {
            Ast::Nested(inner) => self.bind_expr(inner, scope)?,
            Ast::Identifier(name) => self.bind_identifier(name, scope)?,
            Ast::CompoundIdentifier(names) => match names.as_slice() {
                [table, column] => self.bind_column(Some(&table.value), &column.value, scope)?,
                [_, table, column] | [_, _, table, column] if scope.has_one_range(&table.value) => {
                    self.bind_column(Some(&table.value), &column.value, scope)?
                }
                _ => return Err(Miss::UnknownName(expr.to_string())),
            },
            Ast::Value(value) => self.bind_value(value)?,
            // Unlike a cast to `char`, `char 'abc'` keeps all three letters.
            Ast::TypedString(typed)
                if !matches!(typed.data_type, ast::DataType::Char(_) | ast::DataType::Character(_)) =>
            {
                build_cast(self.bind_value(&typed.value)?, bind_type_name(&typed.data_type)?)
            }
            Ast::Interval(interval) => self.bind_interval(interval, scope)?,
            Ast::Cast { kind: ast::CastKind::Cast, expr, data_type, format: None } => {
                build_cast(self.bind_expr(expr, scope)?, bind_type_name(data_type)?)
            }
            Ast::Case { operand, conditions, else_result, .. } => {
                self.bind_case(operand.as_deref(), conditions, else_result.as_deref(), scope)?
            }
            Ast::Subquery(query) => self.bind_subquery(query, scope)?,
            Ast::Exists { subquery, .. } => self.bind_exists(subquery, scope)?,
            Ast::Function(function) => self.bind_call(function, scope)?,
            _ => self.bind_keyword_call(expr, scope)?,
        })
    }

    fn bind_identifier(&mut self, name: &ast::Ident, scope: &Scope) -> Result<Expr, Miss> {
        if name.quote_style.is_none() {
            if let Some(value) = super::call::bind_keyword_value(&name.value) {
                return Ok(value);
            } else if keywords::is_reserved(&name.value) {
                return Err(Miss::Unparsed(format!("{name} stands where a column was expected")));
            }
        }
        self.bind_column(None, &name.value, scope)
    }

    fn bind_column(&mut self, qualifier: Option<&str>, name: &str, scope: &Scope) -> Result<Expr, Miss> {
        let (expr, reference) = scope.resolve_column(qualifier, name)?;
        self.references.push(reference);
        self.copy_expr(&expr)
    }

    fn bind_value(&self, value: &ast::ValueWithSpan) -> Result<Expr, Miss> {
        Ok(match value.value {
            ast::Value::Null => Expr::Null,
            ast::Value::Boolean(value) => Expr::Bool(value),
            _ => Expr::Constant(self.find_constant(value)?.clone()),
        })
    }

    fn bind_interval(&mut self, interval: &ast::Interval, scope: &Scope) -> Result<Expr, Miss> {
        let value = match (&*interval.value, self.bind_expr(&interval.value, scope)?) {
            (Ast::Value(_), Expr::Constant(constant)) if constant.kind() == TokenKind::String => {
                Expr::Constant(constant)
            }
            _ => return Err(Miss::Unsupported("a form of INTERVAL that is not matched")),
        };
        let mut spelling = String::from("interval");
        spelling.extend(interval.leading_field.iter().map(|field| format!(" {field}")));
        spelling.extend(interval.last_field.iter().map(|field| format!(" to {field}")));
        Ok(build_cast(value, TypeName::parse(&spelling.to_ascii_lowercase())))
    }

    fn bind_case(
        &mut self,
        operand: Option<&Ast>,
        whens: &[ast::CaseWhen],
        otherwise: Option<&Ast>,
        scope: &Scope,
    ) -> Result<Expr, Miss> {
        let operand = operand
            .map(|operand| self.bind_expr(strip_parentheses(operand), scope).map(super::from::to_typed_expr))
            .transpose()?;
        let mut arguments = Vec::new();
        for when in whens {
            let condition = self.bind_expr(&when.condition, scope)?;
            arguments.push(match &operand {
                Some(operand) => {
                    let mut test = Op::Compare(Comparison::Equal).apply([self.copy_expr(operand)?, condition]);
                    self.view.spelling.into_iter().for_each(|spelling| simplify_operation(&mut test, spelling));
                    test
                }
                None => condition,
            });
            arguments.push(self.bind_expr(&when.result, scope)?);
        }
        arguments.push(otherwise.map_or(Ok(Expr::Null), |otherwise| self.bind_expr(otherwise, scope))?);
        Ok(Expr::Apply(Op::Case, arguments))
    }
}

fn build_binary(operator: &Binary, operands: [Expr; 2]) -> Result<Expr, Miss> {
    let symbol = match (to_comparison(operator), to_arithmetic_operator(operator), operator) {
        (Some(comparison), ..) => return Ok(Op::Compare(comparison).apply(operands)),
        (_, Some(operator), _) => return Ok(Op::Arithmetic(operator).apply(operands)),
        (.., Binary::PGExp) => "^",
        (.., Binary::Custom(symbol)) => symbol,
        _ => return Err(Miss::Unsupported("an operator that is not matched")),
    };
    let [left, right] = operands;
    Ok(SyntaxBuilder::new("(")
        .argument(left)
        .text(&format!(" {symbol} "))
        .argument(right)
        .text(")")
        .routine(symbol)
        .finish_scalar())
}

fn build_cast(operand: Expr, name: TypeName) -> Expr {
    let is_noop = matches!(&operand, Expr::Column(column) if column.ty.is_some() && column.ty == name.unmodified_type);
    if is_noop { operand } else { Op::Cast(name).apply([operand]) }
}

fn quote_object_name(name: &ast::ObjectName) -> Result<String, Miss> {
    Ok(match split_object_name(name)? {
        (Some(schema), name) => quote::qualified(&schema.value, &name.value),
        (None, name) => quote::identifier(&name.value),
    })
}

pub fn bind_type_name(data_type: &ast::DataType) -> Result<TypeName, Miss> {
    let spelling = data_type.to_string();
    match data_type {
        _ if spelling.chars().all(|c| c.is_ascii_alphanumeric() || " _.,()[]".contains(c)) => {
            Ok(TypeName::parse(&spelling.to_ascii_lowercase()))
        }
        ast::DataType::Custom(name, modifiers) if modifiers.is_empty() => {
            Ok(TypeName { sql: quote_object_name(name)?, unmodified_type: None, is_built_in: false })
        }
        _ => Err(Miss::Unsupported("a type name that is not matched")),
    }
}
