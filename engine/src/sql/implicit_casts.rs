//! Removes the casts that PostgreSQL would insert by itself, so that a view's expressions equal those of a cube.
//!
//! `pg_get_viewdef` prints `price * qty` as `price * (qty)::numeric`, and `c IN ('a', 'b')` as
//! `c = ANY (ARRAY['a'::text, 'b'::text])`. Every rule here keeps the value and the type of the expression. The tempting
//! rule "a cast of a literal is redundant" is wrong: `day < '2024-01-01 12:00'::timestamp` compares as a timestamp, and
//! without the cast as a date.

use super::constant::{Constant, infer_number_type};
use super::tree::{Builtin, Comparison, Expr, Op, OpaqueSyntax};
use super::types::resolve_common_type;
use crate::lexer::keywords::KeywordSet;
use crate::lexer::{Token, TokenKind};
use crate::value::Type;

/// These resolve an untyped string or a `varchar` argument to `text`, and return `text`.
static TEXT_FUNCTIONS: KeywordSet = KeywordSet::new(
    "btrim concat concat_ws initcap left lower lpad ltrim md5 regexp_replace replace reverse right rpad rtrim \
    split_part substr substring to_char translate upper",
);
/// These resolve such an argument in the same way, and return another type.
static TEXT_CONSUMERS: KeywordSet = KeywordSet::new(
    "char_length current_setting date_part date_trunc length starts_with strpos timezone to_date to_timestamp \
    ~ ~* !~ !~* ~~ ~~* !~~ !~~*",
);

/// The fragments that `pg_get_viewdef` prints, each with the one that the binder makes of the usual spelling.
const SYNONYMS: [(&str, &str); 5] = [
    (" ~~ ", " LIKE "),
    (" ~~* ", " ILIKE "),
    (" !~~ ", " NOT LIKE "),
    (" !~~* ", " NOT ILIKE "),
    ("\"substring\"(", "SUBSTRING("),
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spelling {
    /// A user wrote it, so an operand may be cast implicitly.
    Written,
    /// PostgreSQL printed it, so every cast is explicit. An operand of unknown type has the type of its neighbors.
    Deparsed,
}

/// Simplifies each operation of an expression that a user wrote.
pub fn simplify_written_expr(expr: &mut Expr) {
    expr.children_mut().into_iter().for_each(simplify_written_expr);
    simplify_operation(expr, Spelling::Written);
}

/// Simplifies the outermost operation only.
pub fn simplify_operation(expr: &mut Expr, spelling: Spelling) {
    if let Some(simplified) = parse_quoted_number(expr).or_else(|| convert_array_to_list(expr, spelling)) {
        *expr = simplified;
        return;
    }
    let Expr::Apply(op, operands) = expr else { return };
    match (op, operands.as_mut_slice()) {
        (Op::Compare(_) | Op::NotDistinct | Op::Call(Builtin::NullIf), [left, right]) => {
            simplify_operands(left, right, spelling)
        }
        (Op::Arithmetic(_), [left, right])
            if [&*left, &*right].into_iter().all(|side| side.ty().is_none_or(Type::is_number)) =>
        {
            move_cast_to_left(left, right);
            simplify_operands(left, right, spelling);
        }
        (Op::Call(Builtin::Coalesce | Builtin::Greatest | Builtin::Least), values) => {
            simplify_branches(values.iter_mut().collect(), spelling)
        }
        (Op::Case, [whens @ .., otherwise]) => {
            simplify_branches(whens.iter_mut().skip(1).step_by(2).chain([otherwise]).collect(), spelling)
        }
        (Op::Syntax(syntax), arguments) => simplify_call(syntax, arguments),
        _ => {}
    }
}

fn is_untyped(expr: &Expr) -> bool {
    matches!(expr, Expr::Constant(constant) if constant.kind() == TokenKind::String) || *expr == Expr::Null
}

/// The target type, if `expr` is a cast that PostgreSQL also applies implicitly.
fn match_implicit_cast(expr: &Expr) -> Option<Type> {
    let Expr::Apply(Op::Cast(name), operand) = expr else { return None };
    let target = name.unmodified_type?;
    let source = match &operand[0] {
        Expr::Apply(Op::Negate, number) => number[0].ty(),
        operand => operand.ty(),
    };
    let is_widening = |source: Type| {
        source != target
            && target != Type::Float4
            && (resolve_common_type(source, target) == Some(target) || (source, target) == (Type::Varchar, Type::Text))
    };
    (is_untyped(&operand[0]) || source.is_some_and(is_widening)).then_some(target)
}

fn get_cast_operand(cast: &Expr) -> &Expr {
    if let Expr::Apply(Op::Cast(_), operand) = cast { &operand[0] } else { cast }
}

fn remove_cast(cast: &mut Expr) {
    *cast = get_cast_operand(cast).clone();
}

/// Whether `cast` can be removed where it is an operand of a binary operator beside `other`.
fn is_redundant_beside(cast: &Expr, other: &Expr, spelling: Spelling) -> bool {
    let is_literal = is_untyped(get_cast_operand(cast));
    match (match_implicit_cast(cast), other.ty()) {
        (Some(Type::Text), Some(Type::Text | Type::Varchar)) => true,
        (Some(target), Some(ty)) => target == ty,
        (Some(target), None) if is_untyped(other) => target == Type::Text && !is_literal,
        (Some(target), None) => spelling == Spelling::Deparsed && matches!(target, Type::Text | Type::Numeric),
        // An enum can be compared only with its own type.
        (None, Some(Type::Enum(_))) => {
            spelling == Spelling::Deparsed
                && is_literal
                && matches!(cast, Expr::Apply(Op::Cast(name), _) if !name.is_built_in)
        }
        (None, _) => false,
    }
}

fn simplify_operands(left: &mut Expr, right: &mut Expr, spelling: Spelling) {
    if is_redundant_beside(right, left, spelling) {
        remove_cast(right);
    }
    if is_redundant_beside(left, right, spelling) {
        remove_cast(left);
    }
}

/// `a / b::numeric` and `a::numeric / b` are printed alike, with both casts, of which the left one is kept.
fn move_cast_to_left(left: &mut Expr, right: &Expr) {
    if let Some(target) = match_implicit_cast(right)
        && let cast = left.clone().cast(target)
        && !is_untyped(left)
        && match_implicit_cast(&cast).is_some()
    {
        *left = cast;
    }
}

/// The values of a `CASE` or a `COALESCE` take the widest of their types, or `text` if none has a type.
fn simplify_branches(mut branches: Vec<&mut Expr>, spelling: Spelling) {
    let Some(target) = branches.iter().find_map(|branch| match_implicit_cast(branch)) else { return };
    let is_removable = |branch: &Expr| {
        match_implicit_cast(branch) == Some(target) && (target.is_number() || is_untyped(get_cast_operand(branch)))
    };
    let has_target_type = |branch: &Expr| branch.ty().map_or(spelling == Spelling::Deparsed, |ty| ty == target);
    let others = || branches.iter().filter(|branch| !is_removable(branch) && !is_untyped(branch));
    if others().all(|branch| has_target_type(branch)) && (target == Type::Text || others().next().is_some()) {
        branches.iter_mut().filter(|branch| is_removable(branch)).for_each(|branch| remove_cast(branch));
    }
}

fn returns_text(expr: &Expr) -> bool {
    match expr {
        Expr::Apply(Op::Syntax(syntax), operands) => match syntax.routine.as_deref() {
            Some("||") => operands.iter().all(is_concatenated_as_text),
            routine => routine.is_some_and(|name| TEXT_FUNCTIONS.contains(name)),
        },
        Expr::Apply(Op::Call(Builtin::Coalesce), values) => values.iter().all(returns_text),
        _ => is_untyped(expr) || matches!(expr.ty(), Some(Type::Text | Type::Varchar)),
    }
}

/// Beside an array or a `jsonb`, `||` would read an untyped string as that type.
fn is_concatenated_as_text(operand: &Expr) -> bool {
    returns_text(operand) || operand.ty().is_some_and(Type::is_number)
}

fn simplify_call(syntax: &mut OpaqueSyntax, arguments: &mut [Expr]) {
    for fragment in &mut syntax.fragments {
        if let Some((_, usual)) = SYNONYMS.iter().find(|(printed, _)| printed == fragment) {
            *fragment = (*usual).to_owned();
        }
    }
    let routine = syntax.routine.as_deref();
    let prefers_text = match routine {
        Some("||") => arguments.iter().all(is_concatenated_as_text),
        Some(name) => TEXT_FUNCTIONS.contains(name) || TEXT_CONSUMERS.contains(name),
        None => {
            syntax.fragments[0].starts_with("TRIM(")
                || syntax.fragments.iter().any(|fragment| fragment == OpaqueSyntax::AT_TIME_ZONE)
        }
    };
    // The first operand of AT TIME ZONE is not a string, so it has no cast to text.
    for argument in arguments {
        let promotes_date = matches!(routine, Some("date_trunc" | "to_char"))
            && (argument.ty(), get_cast_operand(argument).ty()) == (Some(Type::Timestamptz), Some(Type::Date));
        if promotes_date || (prefers_text && match_implicit_cast(argument) == Some(Type::Text)) {
            remove_cast(argument);
        }
    }
}

/// A negative or a large number is printed as a string with a cast: `'-1'::integer`.
fn parse_quoted_number(expr: &Expr) -> Option<Expr> {
    let (target, Expr::Constant(constant)) = (match_implicit_cast(expr)?, get_cast_operand(expr)) else { return None };
    let text = constant.inspect().strip_prefix('\'')?.strip_suffix('\'')?;
    let digits = text.strip_prefix('-').unwrap_or(text);
    let is_number = digits.starts_with(|c: char| c.is_ascii_digit())
        && digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        && digits.matches('.').count() <= 1;
    let number = Expr::Constant(Constant::new(&Token { kind: TokenKind::Number, text: digits, start: 0 }, None));
    (is_number && infer_number_type(digits) == target && infer_number_type(text) == target)
        .then(|| if digits == text { number } else { Op::Negate.apply([number]) })
}

/// `x = ANY (ARRAY[a, b])` is `x IN (a, b)` if that gives the items the same type.
fn convert_array_to_list(expr: &Expr, spelling: Spelling) -> Option<Expr> {
    let Expr::Apply(op @ (Op::Any(Comparison::Equal) | Op::All(Comparison::NotEqual)), operands) = expr else {
        return None;
    };
    let (mut subject, array) = (operands[0].clone(), &operands[1]);
    // A list of `varchar` is printed as `(x)::text = ANY ((ARRAY['a'::character varying])::text[])`.
    let is_text_array = matches!(array, Expr::Apply(Op::Cast(name), _) if name.sql == "pg_catalog.text[]");
    if is_text_array && match_implicit_cast(&subject) == Some(Type::Text) && !is_untyped(get_cast_operand(&subject)) {
        remove_cast(&mut subject);
    }
    let items = if is_text_array { get_cast_operand(array) } else { array }.as_constructor(OpaqueSyntax::ARRAY)?;
    let is_exact_number = |expr: &Expr| expr.ty().is_some_and(|ty| ty.is_integer() || ty == Type::Numeric);
    let convert_item = |item: &Expr| match item {
        _ if is_text_array && (subject.ty(), item.ty()) != (Some(Type::Varchar), Some(Type::Varchar)) => None,
        _ if is_untyped(&subject) || !item.as_node().collect_free_columns().is_empty() => None,
        _ if is_redundant_beside(item, &subject, spelling) => Some(get_cast_operand(item).clone()),
        _ => (is_exact_number(item) && is_exact_number(&subject)).then(|| item.clone()),
    };
    let items: Vec<_> = items.iter().map(convert_item).collect::<Option<_>>().filter(|_| items.len() > 1)?;
    let list = Expr::Apply(Op::In, [subject].into_iter().chain(items).collect());
    Some(if matches!(op, Op::All(_)) { Op::Not.apply([list]) } else { list })
}
