//! Recognizes the built-in functions of dates and times in a bound tree, however they are spelled.

use crate::lexer::TokenKind;
use crate::model::grain::{BucketWidth, GrainSeconds, SECONDS_PER_DAY};
use crate::sql::tree::{Expr, ExprRole, Op, OpaqueSyntax};
use crate::value::{FormatSettings, MICROS_PER_DAY, Type, Value};

/// A call, with the argument that is a date or a time as its `input`.
pub enum TimeFunction<'a> {
    /// `date_trunc`.
    Truncate { unit: &'a Expr, input: &'a Expr, zone: Option<&'a Expr> },
    /// `date_bin`.
    Bin { stride: &'a Expr, input: &'a Expr, origin: &'a Expr },
    /// `AT TIME ZONE`.
    ChangeZone { input: &'a Expr, zone: &'a Expr },
    /// To `date`, `timestamp` or `timestamptz`.
    Cast { input: &'a Expr, ty: Type },
    /// `extract` or `date_part`, with a field in lower case.
    Extract { field: String, input: &'a Expr },
    /// `to_char`.
    Format { input: &'a Expr, pattern: String },
}

/// The patterns of `to_char`, by the unit of `date_trunc` on which each is constant. A longer one comes before its prefix.
const FORMAT_PATTERNS: [(&str, &str); 10] = [
    ("minute", "MI"),
    ("hour", "HH24 HH12 HH AM PM A.M. P.M."),
    ("day", "DAY Day DY Dy IDDD ID DDD DD D J WW W"),
    ("week", "IW IYYY IYY IY I"),
    ("month", "MONTH Month MON Mon MM RM"),
    ("quarter", "Q"),
    ("year", "YYYY YYY YY Y CC BC AD"),
    // These modify a neighbour.
    ("", "FM FX TM TH"),
    ("", "T Z"),
    ("", "- / : . , _ ( ) ' 0 1 2 3 4 5 6 7 8 9"),
];

impl<'a> TimeFunction<'a> {
    pub fn from_expr(expr: &'a Expr) -> Option<TimeFunction<'a>> {
        let Expr::Apply(op, arguments) = expr else { return None };
        let syntax = match op {
            Op::Cast(name) => {
                let ty = name.unmodified_type.filter(|&ty| is_temporal(ty))?;
                return Some(TimeFunction::Cast { input: &arguments[0], ty });
            }
            Op::Syntax(syntax) if syntax.role == ExprRole::Scalar => syntax,
            _ => return None,
        };
        Some(match (syntax.routine.as_deref(), &arguments[..]) {
            (Some("date_trunc"), [unit, input, zone @ ..]) => {
                TimeFunction::Truncate { unit, input, zone: zone.first() }
            }
            (Some("date_bin"), [stride, input, origin]) => TimeFunction::Bin { stride, input, origin },
            (Some("date"), [input]) => TimeFunction::Cast { input, ty: Type::Date },
            (Some("timezone"), [zone, input]) => TimeFunction::ChangeZone { input, zone },
            (None, [input, zone]) if syntax.fragments[1] == OpaqueSyntax::AT_TIME_ZONE => {
                TimeFunction::ChangeZone { input, zone }
            }
            (Some("date_part" | "extract"), [field, input]) => {
                TimeFunction::Extract { field: read_string(field)?.to_ascii_lowercase(), input }
            }
            (None, [input]) => {
                let field = syntax.fragments[0].strip_prefix("EXTRACT(")?.split('\'').nth(1)?;
                TimeFunction::Extract { field: field.to_owned(), input }
            }
            (Some("to_char"), [input, pattern]) => TimeFunction::Format { input, pattern: read_string(pattern)? },
            _ => return None,
        })
    }
}

pub fn is_temporal(ty: Type) -> bool {
    matches!(ty, Type::Date | Type::Timestamp | Type::Timestamptz)
}

/// The value of a string literal, bare or cast to a type that keeps all of it.
pub fn read_string(expr: &Expr) -> Option<String> {
    match expr {
        Expr::Constant(constant) if constant.kind() == TokenKind::String => {
            crate::lexer::Token { kind: TokenKind::String, text: constant.inspect(), start: 0 }
                .to_string_value()
                .map(String::from)
        }
        Expr::Apply(Op::Cast(name), operand) if name.unmodified_type.is_some() => read_string(&operand[0]),
        _ => None,
    }
}

pub fn is_utc(zone: &Expr) -> bool {
    read_string(zone).is_some_and(|name| ["UTC", "Etc/UTC", "GMT"].iter().any(|utc| utc.eq_ignore_ascii_case(&name)))
}

/// The buckets of `date_trunc` with `unit`, on a time without a zone.
pub fn find_unit_width(unit: &str) -> Option<BucketWidth> {
    let create_fixed = |seconds| BucketWidth::Fixed { seconds, origin: 0 };
    Some(match unit.to_ascii_lowercase().trim_end_matches('s') {
        "second" => create_fixed(1),
        "minute" => create_fixed(60),
        "hour" => create_fixed(3600),
        "day" => create_fixed(SECONDS_PER_DAY),
        // 2000-01-03 was a Monday.
        "week" => BucketWidth::Fixed { seconds: 7 * SECONDS_PER_DAY, origin: 2 * MICROS_PER_DAY },
        "month" => BucketWidth::Months(1),
        "quarter" => BucketWidth::Months(3),
        "year" => BucketWidth::Months(12),
        _ => return None,
    })
}

/// The buckets of `date_bin` on a value of type `ty`.
pub fn find_bin_width(stride: &Expr, origin: &Expr, ty: Type) -> Option<BucketWidth> {
    let origin = Some(origin).filter(|origin| origin.ty().is_none_or(|own| own == ty)).and_then(read_string)?;
    let [Value::Timestamp(origin), Value::Timestamp(in_other_zone)] = ["UTC", "UTC-05:30"].map(|zone| {
        Value::parse(ty, &origin, &FormatSettings::new("ISO, MDY", zone, "postgres", "1")).unwrap_or_default()
    }) else {
        return None;
    };
    let GrainSeconds(seconds) =
        GrainSeconds::parse(&read_string(stride)?).filter(|width| width.0 <= 366 * SECONDS_PER_DAY)?;
    (origin == in_other_zone).then_some(BucketWidth::Fixed { seconds, origin })
}

/// The unit of `date_trunc` on which a field of `extract` is constant.
pub fn find_field_unit(field: &str) -> Option<&'static str> {
    Some(match field.trim_end_matches('s') {
        "minute" => "minute",
        "hour" => "hour",
        "day" | "dow" | "isodow" | "doy" => "day",
        "week" | "isoyear" => "week",
        "month" => "month",
        "quarter" => "quarter",
        "year" | "decade" | "century" | "millennium" => "year",
        _ => return None,
    })
}

/// The unit of `date_trunc` on which `to_char` with `pattern` is constant. `None` if `pattern` has anything unknown.
pub fn find_pattern_unit(pattern: &str) -> Option<&'static str> {
    let (mut rest, mut units) = (pattern.trim_start(), Vec::new());
    while !rest.is_empty() && !pattern.contains('\\') {
        if let Some(quoted) = rest.strip_prefix('"') {
            rest = quoted.split_once('"')?.1.trim_start();
            continue;
        } else if rest.starts_with("TZ") || rest.starts_with("tz") {
            return None;
        }
        let mut known =
            FORMAT_PATTERNS.iter().flat_map(|(unit, words)| words.split(' ').map(move |word| (*unit, word)));
        let (unit, word) =
            known.find(|(_, word)| rest.starts_with(word) || rest.starts_with(&word.to_ascii_lowercase()))?;
        units.push(unit);
        rest = rest[word.len()..].trim_start();
    }
    units.retain(|unit| !unit.is_empty());
    let finest = FORMAT_PATTERNS.iter().map(|(unit, _)| *unit).find(|unit| units.contains(unit))?;
    // A week lies in two months at times.
    Some(if finest == "week" && units.iter().any(|&unit| unit != "week") { "day" } else { finest })
}

#[cfg(test)]
mod tests {
    use super::find_pattern_unit;

    #[test]
    fn a_format_pattern_has_the_unit_of_its_finest_field() {
        let cases = [
            ("YYYY-MM", Some("month")),
            ("FMMonth, yyyy", Some("month")),
            (r#"YYYY-"Day"Q"#, Some("quarter")),
            ("IYYY-IW", Some("week")),
            ("YYYY-IW", Some("day")),
            ("YYYY-MM-DD HH24:00:00", Some("hour")),
            ("hh12:mi am", Some("minute")),
            ("YYYY-MM-DD HH24:MI:SS", None),
            ("YYYY TZ", None),
            ("YYYY Ad", None),
            (r#""a\"" SS"#, None),
        ];
        for (pattern, unit) in cases {
            assert_eq!(find_pattern_unit(pattern), unit, "{pattern}");
        }
    }
}
