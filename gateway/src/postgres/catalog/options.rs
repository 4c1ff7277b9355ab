//! Parses a cube's options and range bounds. Intervals and dates are interpreted by PostgreSQL.

use std::borrow::Cow;
use std::time::Duration;

use cubegate_engine::lexer::{self, quote};
use cubegate_engine::model::{Model, Partition, partition};
use cubegate_engine::value::{Type, Value};
use cubegate_metastore::{BuildEngine, CubeOptions, FlatView, Freshness, IntervalOption, Retention};
use tokio_postgres::Client;

use crate::ddl::definition::{MAX_CUBOIDS, OptionSetting};
use crate::error::{PgError, SqlState};

const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

pub async fn apply_settings(
    client: &Client,
    model: &Model,
    mut options: CubeOptions,
    settings: &[OptionSetting],
) -> Result<CubeOptions, PgError> {
    for OptionSetting(name, text) in settings {
        let text = text.trim();
        match name.as_str() {
            "freshness" => options.freshness = parse_freshness(client, text).await?,
            "retention" => options.retention = parse_retention(client, model, text).await?,
            "optimize" if text.eq_ignore_ascii_case("manual") => options.optimize = None,
            "optimize" => options.optimize = Some(parse_period(client, name, text, "'manual'").await?),
            "max_cuboids" => options.max_cuboids = parse_max_cuboids(text)?,
            "view" => options.view = parse_view(model, text)?,
            "engine" => options.engine = parse_engine(text)?,
            _ => {
                return Err(PgError::new(
                    SqlState::INVALID_PARAMETER_VALUE,
                    format!("unrecognized cube option \"{name}\""),
                )
                .hint("The options are freshness, retention, optimize, max_cuboids, view and engine."));
            }
        }
    }
    Ok(options)
}

/// Whether the freshness is exact once `settings` are applied to `options`.
pub fn has_exact_freshness(options: &CubeOptions, settings: &[OptionSetting]) -> bool {
    let setting = settings.iter().rfind(|OptionSetting(name, _)| name == "freshness");
    setting.map_or(options.freshness == Freshness::Exact, |OptionSetting(_, text)| {
        text.trim().eq_ignore_ascii_case("exact")
    })
}

/// The settings that `apply_settings` turns into these options.
pub fn to_settings(options: &CubeOptions) -> Vec<OptionSetting> {
    let texts = |options: &CubeOptions| {
        let name = |view: &FlatView| [&view.schema, &view.name].map(|name| quote::identifier_if_needed(name)).join(".");
        [
            ("freshness", options.freshness.to_string()),
            ("retention", options.retention.as_ref().map_or("none", |kept| &kept.text).to_owned()),
            ("optimize", options.optimize.as_ref().map_or("manual", |every| &every.text).to_owned()),
            ("max_cuboids", options.max_cuboids.to_string()),
            ("view", options.view.as_ref().map_or("none".to_owned(), name)),
            ("engine", options.engine.name().to_owned()),
        ]
    };
    let non_default = texts(options)
        .into_iter()
        .zip(texts(&CubeOptions::default()))
        .filter(|(own, default_setting)| own != default_setting);
    non_default.map(|((name, text), _)| OptionSetting(name.to_owned(), text)).collect()
}

fn parse_engine(text: &str) -> Result<BuildEngine, PgError> {
    let named = BuildEngine::ALL.into_iter().find(|engine| text.eq_ignore_ascii_case(engine.name()));
    named.ok_or_else(|| invalid_option_error("engine", text).hint("Use 'auto', 'native', 'warehouse' or 'spark'."))
}

fn parse_max_cuboids(text: &str) -> Result<u16, PgError> {
    let limit = text.parse().ok().filter(|&limit| limit <= MAX_CUBOIDS);
    limit.ok_or_else(|| {
        invalid_option_error("max_cuboids", text).hint(format!("Use a whole number up to {MAX_CUBOIDS}."))
    })
}

/// A name as SQL spells it, by default in the fact table's schema, or a boolean.
fn parse_view(model: &Model, text: &str) -> Result<Option<FlatView>, PgError> {
    let tokens: Vec<_> = lexer::tokenize(text).collect();
    let own = |schema: Option<Cow<str>>, name: &str| {
        let schema = schema.map_or_else(|| model.tables[0].schema.clone(), String::from);
        Some(FlatView {
            schema,
            name: name[..name.floor_char_boundary(lexer::MAX_NAME_BYTES)].to_owned(),
            digest: None,
        })
    };
    match tokens.as_slice() {
        [word] if ["none", "off", "false"].iter().any(|no| word.is(no)) => Ok(None),
        [word] if word.is("on") || word.is("true") => Ok(own(None, &format!("{}_flat", model.name))),
        [name] if let Some(name) = name.to_identifier() => Ok(own(None, &name)),
        [schema, dot, name]
            if dot.is(".")
                && let Some((schema, name)) = schema.to_identifier().zip(name.to_identifier()) =>
        {
            Ok(own(Some(schema), &name))
        }
        _ => {
            Err(invalid_option_error("view", text)
                .hint("Use 'none', or a name such as 'sales_flat' or 'bi.\"Sales\"'."))
        }
    }
}

async fn parse_period(client: &Client, option: &str, text: &str, keywords: &str) -> Result<IntervalOption, PgError> {
    let micros =
        parse_interval_micros(client, text).await?.filter(|&micros| micros >= MICROS_PER_SECOND).ok_or_else(|| {
            invalid_option_error(option, text)
                .hint(format!("Use {keywords} or an interval of at least one second, such as '15 min'."))
        })?;
    Ok(IntervalOption { text: text.to_owned(), duration: Duration::from_micros(micros as u64) })
}

async fn parse_freshness(client: &Client, text: &str) -> Result<Freshness, PgError> {
    Ok(match text.to_ascii_lowercase().as_str() {
        "exact" => Freshness::Exact,
        "manual" => Freshness::Manual,
        _ => {
            let IntervalOption { text, duration: length } =
                parse_period(client, "freshness", text, "'exact', 'manual'").await?;
            Freshness::Within { text, age: length }
        }
    })
}

async fn parse_retention(client: &Client, model: &Model, text: &str) -> Result<Option<Retention>, PgError> {
    if text.eq_ignore_ascii_case("none") {
        return Ok(None);
    }
    let (span, example) = match require_partition(model)?.ty {
        Type::Date => (
            parse_interval_micros(client, text).await?.map(|micros| micros / MICROS_PER_DAY),
            "an interval such as '90 days'",
        ),
        Type::Timestamp | Type::Timestamptz => {
            (parse_interval_micros(client, text).await?, "an interval such as '90 days'")
        }
        _ => (text.parse().ok(), "a positive whole number, since the partition column is an integer"),
    };
    let span = span.filter(|&span| span > 0);
    let span = span.ok_or_else(|| invalid_option_error("retention", text).hint(format!("Use 'none' or {example}.")))?;
    Ok(Some(Retention { text: text.to_owned(), span }))
}

/// The length of an interval, or `None` if the text is not one.
async fn parse_interval_micros(client: &Client, text: &str) -> Result<Option<i64>, PgError> {
    match client.query_one_scalar("SELECT (extract(epoch FROM $1::text::interval) * 1e6)::int8", &[&text]).await {
        Ok(micros) => Ok(Some(micros)),
        Err(error) if error.as_db_error().is_some() => Ok(None),
        Err(error) => Err(error.into()),
    }
}

fn invalid_option_error(option: &str, text: &str) -> PgError {
    PgError::new(SqlState::INVALID_PARAMETER_VALUE, format!("invalid value for cube option \"{option}\": \"{text}\""))
}

fn require_partition(model: &Model) -> Result<&Partition, PgError> {
    model.partition.as_ref().ok_or_else(|| {
        PgError::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, format!("cube \"{}\" is not partitioned", model.name))
            .hint("Ranges and retention need PARTITION BY in the cube's definition.")
    })
}

/// The position of a constant in the partition column, read under a client's `DateStyle` and `TimeZone`.
pub async fn parse_position(
    client: &Client,
    model: &Model,
    text: &str,
    style: &str,
    zone: &str,
) -> Result<i64, PgError> {
    let ty = require_partition(model)?.ty;
    let cast = format!("{}::text::{}", quote::literal(text), ty.sql_name());
    let bytes =
        evaluate_with_settings(client, &[("DateStyle", style), ("TimeZone", zone)], &format_binary_send(ty, &cast))
            .await?;
    decode_position(ty, &bytes)
        .ok_or_else(|| PgError::new(SqlState::DATA_EXCEPTION, format!("invalid bound \"{text}\"")))
}

/// Evaluates a `bytea` expression under settings that last for this statement only.
pub(super) async fn evaluate_with_settings(
    client: &Client,
    settings: &[(&str, &str)],
    sql: &str,
) -> Result<Vec<u8>, PgError> {
    let set = settings.iter().map(|(name, value)| format!("set_config('{name}', {}, true)", quote::literal(value)));
    let sql = format!("SELECT CASE WHEN concat({}) IS NOT NULL THEN {sql} END", set.collect::<Vec<_>>().join(", "));
    Ok(client.query_one_scalar(&sql, &[]).await?)
}

/// SQL for the binary form of a value of the partition column, which no setting affects. Integers take eight bytes.
pub(crate) fn format_binary_send(ty: Type, sql: &str) -> String {
    let function = match ty {
        Type::Date => "date_send",
        Type::Timestamp => "timestamp_send",
        Type::Timestamptz => "timestamptz_send",
        _ => "int8send",
    };
    format!("pg_catalog.{function}({sql})")
}

pub(crate) fn get_binary_width(ty: Type) -> usize {
    if ty == Type::Date { 4 } else { 8 }
}

pub(crate) fn decode_position(ty: Type, bytes: &[u8]) -> Option<i64> {
    partition::value_to_position(&Value::from_binary(if ty.is_integer() { Type::Int8 } else { ty }, bytes)?)
}
