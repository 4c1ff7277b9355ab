//! The query log entry of one query, and its conversion to metastore rows.

use std::borrow::Cow;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use cubegate_engine::miss::Miss;
use cubegate_engine::model::{DimensionId, Model};
use cubegate_engine::scan::AccessPattern;
use cubegate_metastore::{LoggedQuery, LoggedScan};
use foldhash::fast::FixedState;

/// A longer statement is logged cut short, and gives no recommendation.
const MAX_STATEMENT_BYTES: usize = 32 << 10;
const MAX_SCANS: usize = 64;

pub struct QueryLogEntry<'a> {
    /// The one that logged in.
    pub role: Arc<str>,
    pub statement: Cow<'a, str>,
    /// A digest of the statement without its constants.
    pub shape_digest: u64,
    /// The one that answered, or else one on the query's fact table.
    pub cube: Option<Arc<Model>>,
    pub route: QueryRoute,
    pub elapsed: Duration,
}

pub enum QueryRoute {
    Cube(Vec<ScanRecord>),
    Upstream(Miss),
}

pub struct ScanRecord {
    pub model: Arc<Model>,
    /// Its sort order.
    pub cuboid: Arc<[DimensionId]>,
    pub usage: AccessPattern,
    pub rows_read: u64,
}

/// The first of some like queries, with the time and the rows of them all.
pub struct AggregatedEntry {
    entry: QueryLogEntry<'static>,
    logged_at: SystemTime,
    query_count: i64,
}

impl QueryLogEntry<'_> {
    /// The same for queries that one entry can stand for.
    pub(super) fn aggregation_key(&self) -> u64 {
        let (miss, cuboid) = match &self.route {
            QueryRoute::Cube(scans) => (None, scans.first().map(|scan| scan.cuboid.as_ptr() as usize)),
            QueryRoute::Upstream(miss) => (Some(miss.kind()), None),
        };
        FixedState::default().hash_one((&self.role, self.shape_digest, miss, cuboid))
    }
}

impl AggregatedEntry {
    pub fn new(entry: QueryLogEntry, logged_at: SystemTime) -> AggregatedEntry {
        let statement = entry.statement[..entry.statement.floor_char_boundary(MAX_STATEMENT_BYTES)].to_owned().into();
        AggregatedEntry { entry: QueryLogEntry { statement, ..entry }, logged_at, query_count: 1 }
    }

    pub fn merge(&mut self, other: &QueryLogEntry) {
        self.query_count += 1;
        self.entry.elapsed += other.elapsed;
        if let (QueryRoute::Cube(scans), QueryRoute::Cube(others)) = (&mut self.entry.route, &other.route) {
            scans.iter_mut().zip(others).for_each(|(scan, other)| scan.rows_read += other.rows_read);
        }
    }

    pub fn into_rows(self) -> (LoggedQuery, Vec<LoggedScan>) {
        let (AggregatedEntry { entry, logged_at, query_count: queries }, id) = (self, fastrand::i64(..));
        let (scans, miss) = match &entry.route {
            QueryRoute::Cube(scans) => (&scans[..], None),
            QueryRoute::Upstream(miss) => (&[][..], Some(miss)),
        };
        let query = LoggedQuery {
            id,
            seconds: logged_at.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs_f64(),
            role_name: entry.role.to_string(),
            shape: entry.shape_digest as i64,
            statement: entry.statement.into_owned(),
            cube_name: miss.and_then(Miss::cube).or(entry.cube.as_ref().map(|it| &*it.name)).map(str::to_owned),
            miss: miss.map(|miss| miss.kind().to_owned()),
            reason: miss.map(Miss::to_string),
            hint: miss.and_then(Miss::format_hint),
            fix: miss.and_then(Miss::get_fix).map(str::to_owned),
            queries,
            milliseconds: entry.elapsed.as_secs_f64() * 1e3,
            encrypted_text: None,
        };
        (
            query,
            scans.iter().take(MAX_SCANS).zip(0..).map(|(scan, position)| scan.to_logged_scan(id, position)).collect(),
        )
    }
}

impl ScanRecord {
    fn to_logged_scan(&self, query_id: i64, position: i16) -> LoggedScan {
        let model = &self.model;
        let restrictions = || self.usage.restrictions.iter().filter(|it| model.is_declared(it.dimension));
        LoggedScan {
            query_id,
            position,
            cube_name: model.name.clone(),
            cuboid: model.collect_dimension_names(&self.cuboid),
            rows_read: self.rows_read as i64,
            dimensions: model.collect_dimension_names(&self.usage.dimensions),
            filtered: restrictions().map(|it| model.dimension(it.dimension).name.clone()).collect(),
            filtered_values: restrictions().map(|it| it.value_count as i32).collect(),
            filtered_ranges: restrictions().map(|it| it.range_count as i32).collect(),
        }
    }
}
