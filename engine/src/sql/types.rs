//! Type names, and the types of operators' results.

use crate::value::Type;

/// A cast's target, spelled one way however it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct TypeName {
    pub sql: String,
    /// Set only when the cast does nothing but convert to this type: it has no length or precision to apply.
    pub unmodified_type: Option<Type>,
    pub is_built_in: bool,
}

/// The built-in types' own names, each with the other ways to spell it.
const BUILT_IN: [(&str, Option<Type>, &[&str]); 20] = [
    ("bool", Some(Type::Bool), &["boolean"]),
    ("int2", Some(Type::Int2), &["smallint"]),
    ("int4", Some(Type::Int4), &["int", "integer"]),
    ("int8", Some(Type::Int8), &["bigint"]),
    ("numeric", Some(Type::Numeric), &["decimal", "dec"]),
    ("float4", Some(Type::Float4), &["real"]),
    ("float8", Some(Type::Float8), &["double precision", "float"]),
    ("text", Some(Type::Text), &[]),
    ("varchar", Some(Type::Varchar), &["character varying", "char varying"]),
    ("bpchar", Some(Type::Bpchar), &["character", "char"]),
    ("uuid", Some(Type::Uuid), &[]),
    ("date", Some(Type::Date), &[]),
    ("time", Some(Type::Time), &["time without time zone"]),
    ("timestamp", Some(Type::Timestamp), &["timestamp without time zone"]),
    ("timestamptz", Some(Type::Timestamptz), &["timestamp with time zone"]),
    ("interval", Some(Type::Interval), &[]),
    ("timetz", None, &["time with time zone"]),
    ("name", None, &[]),
    ("json", None, &[]),
    ("jsonb", None, &[]),
];

/// The word, if it names a built-in type and is looked up on the `search_path`, where another type could hide it.
pub fn find_shadowable_type(word: &str) -> Option<&'static str> {
    BUILT_IN.iter().map(|(name, ..)| *name).find(|name| name.eq_ignore_ascii_case(word))
}

impl TypeName {
    pub fn from_type(ty: Type) -> Self {
        TypeName { sql: ty.sql_name().to_owned(), unmodified_type: Some(ty), is_built_in: true }
    }

    /// The precision and the scale of `numeric(p, s)`.
    pub fn get_numeric_modifier(&self) -> Option<(i32, i32)> {
        let modifier = self.sql.strip_prefix("pg_catalog.numeric(")?.strip_suffix(')')?;
        let (precision, scale) = modifier.split_once(',').unwrap_or((modifier, "0"));
        Some((precision.parse().ok()?, scale.parse().ok()?))
    }

    /// Reads an unquoted, lowercase spelling such as `timestamp(3) with time zone` or `text[]`.
    pub fn parse(text: &str) -> Self {
        let (scalar, brackets) = text.split_at(text.find('[').unwrap_or(text.len()));
        let (name, modifier) = match (scalar.find('('), scalar.find(')')) {
            (Some(open), Some(close)) => ([&scalar[..open], &scalar[close + 1..]].concat(), &scalar[open..=close]),
            _ => (scalar.to_owned(), ""),
        };
        let name =
            name.strip_prefix("pg_catalog.").filter(|name| find_shadowable_type(name).is_some()).unwrap_or(&name);
        let known = BUILT_IN.iter().find(|(own, _, others)| *own == name || others.contains(&name));
        let modifier = if modifier.is_empty() && matches!(name, "char" | "character") { "(1)" } else { modifier };
        match known {
            // The precision of `float` chooses between two types.
            Some((own, ty, _)) if name != "float" || modifier.is_empty() => TypeName {
                sql: format!("pg_catalog.{own}{}{brackets}", modifier.replace(' ', "")),
                unmodified_type: ty.filter(|_| modifier.is_empty() && brackets.is_empty()),
                is_built_in: true,
            },
            _ => TypeName {
                sql: text.to_owned(),
                unmodified_type: None,
                is_built_in: known.is_some() || name.starts_with("interval "),
            },
        }
    }
}

const NUMBERS_BY_WIDTH: [Type; 6] = [Type::Int2, Type::Int4, Type::Int8, Type::Numeric, Type::Float4, Type::Float8];

/// The type of a `CASE` or `COALESCE` over values of these two types.
pub fn resolve_common_type(left: Type, right: Type) -> Option<Type> {
    let width = |ty| NUMBERS_BY_WIDTH.iter().position(|&number| number == ty);
    match (left, right) {
        _ if left == right => Some(left),
        _ => Some(NUMBERS_BY_WIDTH[width(left)?.max(width(right)?)]),
    }
}

/// The type of `+`, `-`, `*` or `/` on two numbers. Unlike in a `CASE`, a `real` beside another type gives `float8`.
pub fn resolve_arithmetic_type(left: Type, right: Type) -> Option<Type> {
    match resolve_common_type(left, right).filter(|ty| ty.is_number())? {
        Type::Float4 if left != right => Some(Type::Float8),
        ty => Some(ty),
    }
}

/// The type of `sum`.
pub fn resolve_sum_type(argument: Type) -> Option<Type> {
    match argument {
        Type::Int2 | Type::Int4 => Some(Type::Int8),
        Type::Float4 => Some(Type::Float4),
        _ => resolve_average_type(argument),
    }
}

/// The type of `avg`, and of the sum that it divides.
pub fn resolve_average_type(argument: Type) -> Option<Type> {
    match argument {
        Type::Int2 | Type::Int4 | Type::Int8 | Type::Numeric => Some(Type::Numeric),
        Type::Float4 | Type::Float8 => Some(Type::Float8),
        Type::Interval => Some(Type::Interval),
        _ => None,
    }
}

/// The type of `min` and `max`. PostgreSQL has neither for booleans or UUIDs.
pub fn resolve_min_max_type(argument: Type) -> Option<Type> {
    match argument {
        Type::Bool | Type::Uuid => None,
        Type::Varchar => Some(Type::Text),
        ty => Some(ty),
    }
}
