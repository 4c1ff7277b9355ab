//! The query log: every query on a cube's fact table, and every aggregate query on other tables.
//!
//! A query only appends to an in-memory batch, which is flushed every few seconds and before any read of the log. Once
//! the batch is large, similar queries are aggregated into one entry, so the metastore's load does not grow with the
//! query rate. The log is best-effort: a failed write loses its entries and has no other effect.

mod entry;
mod recorder;
mod route_history;

use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use cubegate_metastore::{Metastore, QueryTextKey};
use foldhash::HashMap;
use parking_lot::Mutex;

use self::entry::AggregatedEntry;
pub use self::entry::{QueryLogEntry, QueryRoute, ScanRecord};
pub use self::recorder::QueryRecorder;
pub use self::route_history::{AcceptedCost, MAX_SLOWDOWN, RouteAdvice, RouteHistory};
use crate::error::PgError;
use crate::metrics::QueryMetrics;
use crate::util::task;

const FLUSH_INTERVAL: Duration = Duration::from_secs(5);
const PRUNE_INTERVAL: Duration = Duration::from_secs(600);
/// A batch has an entry per query up to this many. Then only a query unlike the others gets one, up to the second limit.
const AGGREGATION_THRESHOLD: usize = 250;
const MAX_ENTRIES: usize = 2000;

pub struct QueryLog {
    /// Zero when no log is kept.
    retention: Duration,
    pub(crate) metrics: QueryMetrics,
    /// Empty until the metastore has been reached.
    destination: OnceLock<(Metastore, Arc<QueryTextKey>)>,
    batch: Mutex<EntryBatch>,
    /// Held while a batch is written, so that a reader also waits for the one before its own.
    flush_lock: Arc<tokio::sync::Mutex<()>>,
}

#[derive(Default)]
struct EntryBatch {
    entries: Vec<AggregatedEntry>,
    /// The position of the last entry of each kind.
    index_by_key: HashMap<u64, usize>,
}

impl QueryLog {
    pub fn new(retention: Duration) -> QueryLog {
        QueryLog {
            retention,
            metrics: QueryMetrics::default(),
            destination: OnceLock::new(),
            batch: Mutex::default(),
            flush_lock: Default::default(),
        }
    }

    pub fn record(&self, entry: QueryLogEntry) {
        let miss_kind = if let QueryRoute::Upstream(miss) = &entry.route { Some(miss.kind()) } else { None };
        self.metrics.record_query(miss_kind, entry.elapsed);
        if self.retention.is_zero() {
            return;
        }
        let key = entry.aggregation_key();
        let batch = &mut *self.batch.lock();
        match batch.index_by_key.get(&key) {
            Some(&index) if batch.entries.len() >= AGGREGATION_THRESHOLD => batch.entries[index].merge(&entry),
            _ if batch.entries.len() < MAX_ENTRIES => {
                batch.index_by_key.insert(key, batch.entries.len());
                batch.entries.push(AggregatedEntry::new(entry, SystemTime::now()));
            }
            _ => {}
        }
    }

    /// Starts writing to `metastore`, with query texts encrypted by `key`.
    pub fn start(self: &Arc<Self>, metastore: Metastore, key: Arc<QueryTextKey>) {
        self.destination.get_or_init(|| (metastore, key));
        task::spawn(Arc::clone(self).run_flush_loop());
    }

    fn get_destination(&self) -> Result<&(Metastore, Arc<QueryTextKey>), PgError> {
        self.destination.get().ok_or_else(PgError::not_loaded)
    }

    pub fn get_key(&self) -> Result<&QueryTextKey, PgError> {
        Ok(&self.get_destination()?.1)
    }

    /// Writes the current batch, and returns the metastore that now has every query recorded so far.
    pub async fn flush(&self) -> Result<&Metastore, PgError> {
        let (metastore, key) = self.get_destination()?;
        let guard = Arc::clone(&self.flush_lock).lock_owned().await;
        let entries = std::mem::take(&mut *self.batch.lock()).entries;
        if !entries.is_empty() {
            let (queries, scans): (Vec<_>, Vec<_>) = entries.into_iter().map(AggregatedEntry::into_rows).unzip();
            let (metastore, key) = (metastore.clone(), Arc::clone(key));
            // In a task, since the batch would be lost with a reader that disconnects.
            let write = task::spawn(async move {
                let _guard = guard;
                metastore.log_queries(&key, &queries, &scans.concat()).await
            });
            write.await??;
        }
        Ok(metastore)
    }

    async fn run_flush_loop(self: Arc<Self>) {
        let mut next_prune_at = Instant::now();
        loop {
            let maintenance = async {
                let metastore = self.flush().await?;
                while metastore.encrypt_queries(self.get_key()?).await? {}
                if next_prune_at <= Instant::now() {
                    next_prune_at = Instant::now() + PRUNE_INTERVAL;
                    metastore.prune_queries(self.retention).await?;
                }
                Ok::<_, PgError>(())
            };
            if let Err(error) = maintenance.await {
                tracing::warn!("could not write the query log: {error}");
            }
            tokio::time::sleep(FLUSH_INTERVAL).await;
        }
    }
}
