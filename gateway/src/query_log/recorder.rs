//! Records one session's queries in the query log. A forwarded query is timed until the upstream has responded to all
//! pending requests.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_engine::miss::Miss;
use cubegate_engine::model::Model;
use cubegate_engine::sql::constant;
use cubegate_engine::sql::relations::find_relation_names;

use super::{QueryLog, QueryLogEntry, QueryRoute, RouteHistory};
use crate::protocol::statement::TokenizedStatement;
use crate::proxy::protocol_state::ProtocolState;

const AGGREGATE_FUNCTIONS: [&str; 5] = ["count", "sum", "avg", "min", "max"];

pub struct QueryRecorder {
    query_log: Arc<QueryLog>,
    role: Arc<str>,
    in_flight: Option<InFlightQuery>,
}

struct InFlightQuery {
    entry: QueryLogEntry<'static>,
    sent_at: Instant,
    /// The ledger's count then.
    error_count: u64,
    /// Those of the plans that were not used, and when the query was sent upstream.
    histories: (Vec<Arc<RouteHistory>>, Instant),
}

impl QueryRecorder {
    pub fn new(query_log: Arc<QueryLog>, role: Arc<str>) -> QueryRecorder {
        QueryRecorder { query_log, role, in_flight: None }
    }

    pub fn build_entry<'a>(
        &self,
        query: TokenizedStatement<'a>,
        shape: &[u8],
        cube: Option<Arc<Model>>,
        route: QueryRoute,
    ) -> QueryLogEntry<'a> {
        let shape = foldhash::quality::FixedState::default().hash_one(shape);
        QueryLogEntry {
            role: self.role.clone(),
            statement: query.sql().into(),
            shape_digest: shape,
            cube,
            route,
            elapsed: Duration::ZERO,
        }
    }

    /// A query that the gateway has answered or refused.
    pub fn record_finished(&self, entry: QueryLogEntry, started: Instant) {
        self.query_log.record(QueryLogEntry { elapsed: started.elapsed(), ..entry });
    }

    /// A query that is about to be sent upstream.
    pub fn record_forwarded(
        &mut self,
        entry: QueryLogEntry,
        started: Instant,
        histories: Vec<Arc<RouteHistory>>,
        protocol_state: &ProtocolState,
    ) {
        self.finish_in_flight(protocol_state);
        let entry = QueryLogEntry { statement: entry.statement.into_owned().into(), ..entry };
        let (error_count, histories) = (protocol_state.error_count(), (histories, Instant::now()));
        self.in_flight = Some(InFlightQuery { entry, sent_at: started, error_count, histories });
    }

    /// A query on tables without a cube, which is of interest if a cube might answer it.
    pub fn record_unrouted(&mut self, query: TokenizedStatement, protocol_state: &ProtocolState) {
        if aggregates_user_tables(query) {
            let entry = self.build_entry(
                query,
                &constant::normalize_tokens(query.tokens).0,
                None,
                QueryRoute::Upstream(Miss::NoCube),
            );
            self.record_forwarded(entry, Instant::now(), Vec::new(), protocol_state);
        }
    }

    /// Logs the forwarded query, if it is over.
    pub fn finish_if_drained(&mut self, protocol_state: &ProtocolState) {
        if protocol_state.is_drained() && !protocol_state.has_open_batch() {
            self.finish_in_flight(protocol_state);
        }
    }

    fn finish_in_flight(&mut self, protocol_state: &ProtocolState) {
        if let Some(query) = self.in_flight.take().filter(|query| query.error_count == protocol_state.error_count()) {
            let (histories, forwarded_at) = query.histories;
            histories.iter().for_each(|history| history.record_forward(forwarded_at.elapsed()));
            self.record_finished(query.entry, query.sent_at);
        }
    }
}

fn aggregates_user_tables(query: TokenizedStatement) -> bool {
    let aggregates = query.tokens.windows(2).any(|pair| match pair[1].is("(") {
        true => AGGREGATE_FUNCTIONS.iter().any(|name| pair[0].is(name)),
        false => (pair[0].is("group") && pair[1].is("by")) || (pair[0].is("select") && pair[1].is("distinct")),
    });
    let is_system = |name: &str| name.starts_with("pg_") || name == "information_schema";
    aggregates && find_relation_names(query.tokens).any(|it| !is_system(it.schema.as_ref().unwrap_or(&it.name)))
}
