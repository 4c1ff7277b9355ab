//! Ensures that the gateway and the server use the same time zone rules.
//!
//! The two hosts can have different releases of the tz database. A named zone's local rules are used only after they
//! have been compared with the server's, and only in a session that formats a sample of future timestamps identically,
//! because a backend caches the rules that it first loaded. Otherwise the upstream converts and formats the values.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cubegate_engine::lexer::{self, Token, TokenKind, quote};
use cubegate_engine::model::Model;
use cubegate_engine::value::{EPOCH_SECONDS, FormatSettings, Type, Value, ZoneRules};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tokio_postgres::Client;

use crate::error::PgError;
use crate::postgres::ServicePool;
use crate::util::task;

/// How long a comparison stands. The sample catches a new release sooner.
const COMPARISON_TTL: Duration = Duration::from_mins(10);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The `CASE` sets the zone before the subquery runs.
const HAS_SAME_OFFSETS_SQL: &str = "SELECT CASE WHEN set_config('TimeZone', $1, true) IS NOT NULL THEN NOT EXISTS (
    SELECT FROM (SELECT unnest($2::int8[]), unnest($3::int4[])) AS sample (at, seconds)
    WHERE date_part('timezone', to_timestamp(at)) <> seconds) END";

/// Every 14 days for two years from the start of the process. Nearly every release changes only the near future.
static SAMPLE_TIMESTAMPS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let today = (jiff::Timestamp::now().as_second() - EPOCH_SECONDS) / 86_400;
    (0..52).map(|step| Value::Timestamp((today + 14 * step) * 86_400_000_000)).collect()
});

/// An array of the sample, which the server prints in the session's zone.
pub static SAMPLE_SQL: LazyLock<String> = LazyLock::new(|| {
    let times: Vec<_> = SAMPLE_TIMESTAMPS.iter().map(|time| time.to_portable_text(Type::Timestamptz)).collect();
    format!("'{{{}}}'::pg_catalog.timestamptz[]", times.join(","))
});

/// Gives the rules if they are the server's.
type ZoneComparison = Shared<BoxFuture<'static, Result<Option<ZoneRules>, PgError>>>;

pub struct TimeZoneCache {
    pool: Arc<ServicePool>,
    /// By name. Only zones that this host knows are here.
    comparisons: Mutex<HashMap<String, (Instant, ZoneComparison)>>,
}

impl TimeZoneCache {
    pub fn new(pool: Arc<ServicePool>) -> TimeZoneCache {
        TimeZoneCache { pool, comparisons: Mutex::default() }
    }

    /// `format` with the rules of the zone `name`, if they are those of the session that printed `sample`.
    pub async fn add_rules(&self, format: &FormatSettings, name: &str, sample: &[String]) -> Option<FormatSettings> {
        let format = format.clone().with_zone_rules(self.start_comparison(name)?.await.ok()??);
        let print = |time| {
            let mut text = Vec::new();
            format.write_text(time, Type::Timestamptz, &mut text).map(|()| text)
        };
        SAMPLE_TIMESTAMPS
            .iter()
            .map(print)
            .eq(sample.iter().map(|text| Some(text.clone().into_bytes())))
            .then_some(format)
    }

    fn start_comparison(&self, name: &str) -> Option<ZoneComparison> {
        let mut comparisons = self.comparisons.lock();
        let is_current = |(started_at, comparison): &&(Instant, ZoneComparison)| {
            started_at.elapsed() < if matches!(comparison.peek(), Some(Err(_))) { RETRY_DELAY } else { COMPARISON_TTL }
        };
        if let Some((_, comparison)) = comparisons.get(name).filter(is_current) {
            return Some(comparison.clone());
        }
        let (rules, pool, zone) = (ZoneRules::load(name)?, Arc::clone(&self.pool), name.to_owned());
        let comparing = async move {
            let (times, offsets) = rules.sample_offsets();
            let is_same: bool =
                pool.acquire_client().await?.query_one_scalar(HAS_SAME_OFFSETS_SQL, &[&zone, &times, &offsets]).await?;
            if !is_same {
                tracing::info!(zone, "the server has other rules for a time zone, so it converts that zone's times");
            }
            Ok(is_same.then_some(rules))
        };
        let comparison = comparing.boxed().shared();
        task::spawn(comparison.clone());
        comparisons.insert(name.to_owned(), (Instant::now(), comparison.clone()));
        Some(comparison)
    }
}

/// A query for what the zone abbreviations in a cube's definition mean, and its result on a service connection.
///
/// They follow `timezone_abbreviations`, and from PostgreSQL 18 the session's `TimeZone`: in Asia/Manila, `PST` is
/// UTC+8. A session in which the query gives another result reads the definition's text differently than builds do.
pub struct AbbreviationCheck {
    pub sql: String,
    pub expected: String,
}

impl AbbreviationCheck {
    /// `None` if the definition depends on no abbreviation.
    pub async fn read(client: &Client, model: &Model) -> Result<Option<AbbreviationCheck>, PgError> {
        let (mut words, mut reads_zone_column) = (Vec::new(), false);
        for expression in model.expressions() {
            let tokens: Vec<Token> = lexer::tokenize(&expression.sql).collect();
            for text in tokens.iter().filter_map(Token::to_string_value) {
                words.extend(text.split(|it: char| !it.is_ascii_alphabetic()).map(str::to_ascii_uppercase));
            }
            reads_zone_column |= may_read_zone_from_column(&tokens, expression.columns.len());
        }
        if words.iter().all(String::is_empty) && !reads_zone_column {
            return Ok(None);
        }
        let sql = "SELECT string_agg(DISTINCT abbrev, ',') FROM pg_timezone_abbrevs WHERE $2 OR abbrev = ANY ($1)";
        let Some(list) = client.query_one_scalar::<Option<String>, _>(sql, &[&words, &reads_zone_column]).await? else {
            return Ok(None);
        };
        let sql = format!(
            "SELECT ARRAY(SELECT pg_catalog.date_part('epoch', pg_catalog.timezone(name, at))::pg_catalog.int8 \
             FROM pg_catalog.unnest({}::pg_catalog.text[]) name, \
                 pg_catalog.unnest('{{1950-01-01 00:00+00, 1990-07-01 00:00+00, 2030-01-01 00:00+00}}'::pg_catalog.timestamptz[]) at \
             ORDER BY name COLLATE pg_catalog.\"C\", at)::pg_catalog.text",
            quote::literal(&format!("{{{list}}}"))
        );
        Ok(Some(AbbreviationCheck { expected: client.query_one_scalar(&sql, &[]).await?, sql }))
    }
}

fn may_read_zone_from_column(tokens: &[Token], column_count: usize) -> bool {
    let is_computed = |index: usize| tokens.get(index).is_some_and(|token| token.kind != TokenKind::String);
    column_count > 1
        && tokens.iter().enumerate().any(|(index, token)| {
            token.is("date_trunc")
                || (token.is("zone") && is_computed(index + 1))
                || (token.is("timezone") && is_computed(index + 2))
        })
}
