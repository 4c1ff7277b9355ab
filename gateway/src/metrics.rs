//! The Prometheus metrics that count events.
//!
//! The endpoint is unauthenticated, so labels contain only cube names and constant strings. No statement, role, value,
//! range or row count is exposed.

use std::time::Duration;

use cubegate_metastore::JobState;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// In seconds, from a small hit to a scan of a large table.
const LATENCY_BUCKETS: [f64; 16] =
    [0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 30.0, 100.0, 300.0];

pub type Labels<const N: usize> = [(&'static str, &'static str); N];
/// The queries that the log is told of, whether or not it keeps them. A hit looks up no label.
pub struct QueryMetrics {
    queries: Family<Labels<1>, Counter>,
    latencies: Family<Labels<1>, Histogram>,
    misses: Family<Labels<1>, Counter>,
    /// Each route's members of `queries` and `latencies`.
    cube: (Counter, Histogram),
    upstream: (Counter, Histogram),
}

#[derive(Default)]
pub struct CacheMetrics {
    pub hits: Counter,
    pub misses: Counter,
}

#[derive(Default)]
pub struct JobMetrics {
    pub failures: Counter,
    pub ended: Family<Labels<2>, Counter>,
}

impl Default for QueryMetrics {
    fn default() -> Self {
        let queries = Family::<_, Counter>::default();
        let latencies = Family::<_, Histogram>::new_with_constructor(|| Histogram::new(LATENCY_BUCKETS));
        let [cube, upstream] = [[("route", "cube")], [("route", "upstream")]]
            .map(|route| (queries.get_or_create_owned(&route), latencies.get_or_create_owned(&route)));
        QueryMetrics { queries, latencies, misses: Family::default(), cube, upstream }
    }
}

impl QueryMetrics {
    /// `miss_kind` is `None` for a query that a cube answered.
    pub fn record_query(&self, miss_kind: Option<&'static str>, elapsed: Duration) {
        let (queries, latency) = match miss_kind {
            None => &self.cube,
            Some(kind) => {
                self.misses.get_or_create(&[("reason", kind)]).inc();
                &self.upstream
            }
        };
        queries.inc();
        latency.observe(elapsed.as_secs_f64());
    }

    pub fn register(&self, registry: &mut Registry) {
        registry.register("queries", "Queries by route", self.queries.clone());
        registry.register("query_duration_seconds", "How long queries took", self.latencies.clone());
        registry.register("misses", "Forwarded queries by their reason", self.misses.clone());
    }
}

impl JobMetrics {
    pub fn record_job_end(&self, task: &'static str, state: JobState) {
        self.ended.get_or_create(&[("task", task), ("state", state.name())]).inc();
    }
}
