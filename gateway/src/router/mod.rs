//! Routes a query, and executes it if a cube can serve it.
//!
//! Serving a query from a cube requires a plan, a check on the client's upstream connection that the statement would
//! succeed there (`AuthorizedPlan`), and a read barrier sent after the query arrived. The result is computed
//! speculatively from the last known cube states while the barrier is in flight, and is sent only if the barrier
//! reports them unchanged.

mod access_probe;
mod authorize;
mod authorized_plan;
mod bind_check;
mod cost;
mod encode;
mod error;
mod execute;
mod execution_context;
mod explain;
mod planner_state;
mod request;
mod result_cache;
mod session_probe;
mod table_reads;
mod time_zones;
mod upstream_plan;

use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_engine::lexer::Token;
use cubegate_engine::miss::Miss;
use cubegate_engine::model::Model;
use cubegate_engine::sql::constant;
use cubegate_engine::sql::relations::find_relation_names;
use cubegate_metastore::CubeId;

pub use self::authorized_plan::{RouterSessionState, ValidityToken};
use self::bind_check::BindCheck;
pub use self::bind_check::parse_timeout;
pub use self::encode::{build_admin_response, format_empty_select};
use self::error::{RouteError, unavailable_miss};
use self::explain::ExecutionTrace;
pub use self::explain::format_explain_substitute;
use self::planner_state::{CubeScope, PlannerStateCache};
pub use self::request::{QueryResponse, ResultFormat, ResultPayload, RouteDecision, RouteRequest};
use self::result_cache::ResultCache;
use self::time_zones::TimeZoneCache;
use crate::config::args::ServeArgs;
use crate::error::{PgError, SqlState};
use crate::metrics::CacheMetrics;
use crate::protocol::statement::TokenizedStatement;
use crate::proxy::cancel::CancelSignal;
use crate::proxy::connection::{DisconnectReason, ProxyConnection};
use crate::proxy::internal_query::InternalQueryError;
use crate::proxy::wait_budget::{MAX_EXTENDED_WAIT, WaitBudget};
use crate::query_log::{QueryRecorder, QueryRoute, RouteHistory};
use crate::registry::{CubeRegistry, CubeState, RegistrySnapshot};
use crate::verify::VerificationSampler;

/// How often a query is started again because something changed under it, before it is forwarded.
const MAX_ATTEMPTS: usize = 5;

const WAIT_TIMEOUT_MISS: Miss = Miss::Declined("the cubes could not be checked against the warehouse in time");

pub struct Router {
    registry: Arc<CubeRegistry>,
    sampler: Arc<VerificationSampler>,
    planner_states: Arc<PlannerStateCache>,
    result_cache: ResultCache,
    time_zones: TimeZoneCache,
    /// For all of a query's waits together.
    max_wait: Duration,
    /// Only an answer that takes longer is compared with forwarding.
    slow_answer_time: Duration,
    pub(crate) cache_metrics: CacheMetrics,
}

/// A cube whose fact table the query may read, by its name or through a view.
pub fn find_cube_for_query(query: TokenizedStatement, registry: &CubeRegistry) -> Option<Arc<Model>> {
    if registry.list().is_empty() {
        return None;
    }
    find_relation_names(query.tokens)
        .find_map(|relation| registry.find_by_relation_name(&relation.name))
        .map(|cube| Arc::clone(cube.model()))
}

/// One statement on its way through the router.
struct QueryContext<'a> {
    router: &'a Router,
    request: &'a RouteRequest<'a>,
    connection: &'a mut ProxyConnection,
    state: &'a mut RouterSessionState,
    cancel_signal: &'a Arc<CancelSignal>,
    budget: &'a WaitBudget<'a>,
    started_at: Instant,
    shape_key: Vec<u8>,
    literals: &'a [Token<'a>],
    /// The cubes that turned out to be unable to answer, and why the first was.
    excluded_cubes: Vec<CubeId>,
    exclusion_miss: Option<Miss>,
    /// What the latest check on the client's connection found.
    bind_check: Option<Arc<BindCheck>>,
    trace: ExecutionTrace,
    /// Those of the plans that were tried.
    histories: Vec<Arc<RouteHistory>>,
}

impl Router {
    pub fn new(registry: &Arc<CubeRegistry>, sampler: &Arc<VerificationSampler>, args: &ServeArgs) -> Self {
        let (pool, limit) = (Arc::clone(&registry.service_pool), args.memory_limit);
        let (time_zones, result_cache) =
            (TimeZoneCache::new(Arc::clone(&pool)), ResultCache::new(limit.result_cache_bytes()));
        Router {
            registry: Arc::clone(registry),
            sampler: Arc::clone(sampler),
            planner_states: PlannerStateCache::new(pool, limit),
            result_cache,
            time_zones,
            max_wait: Duration::from_millis(args.max_query_wait.into()),
            slow_answer_time: Duration::from_millis(args.slow_answer_time.into()),
            cache_metrics: CacheMetrics::default(),
        }
    }

    /// The connection must be settled, and its transaction not failed.
    pub async fn route(
        &self,
        request: &RouteRequest<'_>,
        connection: &mut ProxyConnection,
        state: &mut RouterSessionState,
        recorder: &mut QueryRecorder,
        cancel_signal: &Arc<CancelSignal>,
    ) -> Result<RouteDecision, DisconnectReason> {
        let started_at = Instant::now();
        let (mut shape_key, literals) = constant::normalize_tokens(request.query.tokens);
        shape_key.extend(request.parameter_types.iter().flat_map(|oid| oid.to_be_bytes()));
        shape_key.extend((request.parameter_types.len() as u16).to_be_bytes());
        let (excluded_cubes, exclusion_miss, bind_check, trace) = Default::default();
        let mut query_context = QueryContext {
            router: self,
            request,
            connection,
            state,
            cancel_signal,
            budget: &WaitBudget::new(cancel_signal, self.max_wait),
            started_at,
            shape_key,
            literals: &literals,
            excluded_cubes,
            exclusion_miss,
            bind_check,
            trace,
            histories: Vec::new(),
        };
        let result = match query_context.execute_with_retries().await {
            Ok(response) if !request.is_explain => {
                let ExecutionTrace { cube, scans, .. } = query_context.trace;
                recorder.record_finished(
                    recorder.build_entry(request.query, &query_context.shape_key, cube, QueryRoute::Cube(scans)),
                    started_at,
                );
                return Ok(RouteDecision::Respond(response));
            }
            Err(RouteError::Miss(miss)) => Err(RouteError::Miss(query_context.exclusion_miss.take().unwrap_or(miss))),
            result => result.map(drop),
        };
        let entry = match &result {
            Err(RouteError::Miss(miss)) if !request.is_explain => {
                let cube = find_cube_for_query(request.query, &self.registry).filter(|_| *miss != Miss::NoCube);
                Some(recorder.build_entry(
                    request.query,
                    &query_context.shape_key,
                    cube,
                    QueryRoute::Upstream(miss.clone()),
                ))
            }
            _ => None,
        };
        let histories = std::mem::take(&mut query_context.histories);
        let decision = Box::pin(query_context.decide_route(result)).await?;
        match (entry, &decision) {
            (Some(entry), RouteDecision::Forward) => {
                recorder.record_forwarded(entry, started_at, histories, &connection.protocol_state)
            }
            (Some(entry), RouteDecision::Error(error)) if error.code == SqlState::FEATURE_NOT_SUPPORTED => {
                recorder.record_finished(entry, started_at)
            }
            _ => {}
        }
        Ok(decision)
    }

    fn find_scope(&self, query: TokenizedStatement) -> Arc<CubeScope> {
        let names = find_relation_names(query.tokens).map(|relation| relation.name);
        self.planner_states.get_scope(&self.registry.resolve_scope_names(names))
    }

    /// A barrier that also covers `role`. A cube that is loading is waited for only while its load is young, so a slow
    /// load delays few queries, and another cube can answer them.
    async fn run_barrier(
        &self,
        scope: &CubeScope,
        role: Option<u32>,
        queried_cubes: &[CubeId],
        budget: &WaitBudget<'_>,
    ) -> Result<Arc<RegistrySnapshot>, RouteError> {
        loop {
            let registry_snapshot =
                budget.wait(scope.barrier.acquire_snapshot(&self.registry, role.as_slice(), queried_cubes)).await?;
            let registry_snapshot = registry_snapshot
                .map_err(|error| unavailable_miss("the cubes cannot be checked for changes", &error))?;
            if !registry_snapshot.cubes.iter().any(CubeState::is_loading)
                || !Box::pin(self.wait_for_loads(&registry_snapshot, budget)).await?
            {
                if let Some(role) = role.filter(|_| !queried_cubes.is_empty()) {
                    scope.barrier.request_prefetch(&self.registry, &registry_snapshot, role, queried_cubes);
                }
                return Ok(registry_snapshot);
            }
        }
    }

    /// Returns whether any cube has been loaded.
    async fn wait_for_loads(
        &self,
        registry_snapshot: &RegistrySnapshot,
        budget: &WaitBudget<'_>,
    ) -> Result<bool, RouteError> {
        let loading = registry_snapshot.cubes.iter().filter(|state| state.is_loading());
        let loads: Vec<_> = loading.map(|state| self.registry.observer.start_load(state.cube())).collect();
        let mut has_loaded = loads.iter().any(Option::is_none) && !budget.remaining().is_zero();
        for load in loads.into_iter().flatten() {
            // The rest of the budget is for the next barrier.
            let limit =
                (budget.limit() * 3 / 4).saturating_sub(load.started_at.elapsed()).min(budget.remaining() * 3 / 4);
            has_loaded |= matches!(budget.wait(tokio::time::timeout(limit, load.result)).await?, Ok(Ok(())));
        }
        Ok(has_loaded)
    }
}

impl QueryContext<'_> {
    async fn execute_with_retries(&mut self) -> Result<QueryResponse, RouteError> {
        if let Some(miss) = &self.request.forced_miss {
            return Err(miss.clone().into());
        } else if self.request.statement_name.is_some_and(|name| !name.is_ascii()) {
            // The server converts the name from the client's encoding, so other bytes may have replaced the statement.
            return Err(Miss::Session("the prepared statement's name is not ASCII").into());
        }
        self.set_wait_limit(true, None);
        for attempt in 0..MAX_ATTEMPTS {
            match self.run_attempt(attempt == 0).await {
                Err(RouteError::Retry) => {}
                Err(RouteError::FailedEvaluation(error)) => return Err(InternalQueryError::RolledBack(error).into()),
                Err(RouteError::WaitTimeout)
                    if self.bind_check.is_some()
                        || self.budget.limit() > self.router.max_wait
                        || self.allows_pushdown().await? =>
                {
                    return Err(WAIT_TIMEOUT_MISS.into());
                }
                Err(RouteError::WaitTimeout) => self.set_wait_limit(false, None),
                result => return result,
            }
        }
        Err(Miss::Declined("the tables or the catalog kept changing").into())
    }

    /// A query that is forwarded must still have time to run within `statement_timeout`.
    fn set_wait_limit(&self, allows_pushdown: bool, statement_timeout: Option<Duration>) {
        let limit = if allows_pushdown && !self.request.is_explain { self.router.max_wait } else { MAX_EXTENDED_WAIT };
        self.budget.set_limit(statement_timeout.map_or(limit, |timeout| limit.min(timeout / 2)));
    }

    /// Everything but a plain answer: an explanation, a refusal, or forwarding.
    async fn decide_route(&mut self, result: Result<(), RouteError>) -> Result<RouteDecision, DisconnectReason> {
        let decision_result = match result {
            Ok(()) => self.explain_route(None).await,
            Err(RouteError::Miss(miss)) => self.handle_miss(miss).await,
            Err(RouteError::DataError(error))
                if self.bind_check.as_ref().is_some_and(|bind_check| !bind_check.settings.pushdown) =>
            {
                Ok(RouteDecision::Error(error))
            }
            Err(route_error) => Err(route_error),
        };
        match decision_result {
            Ok(decision) => Ok(decision),
            Err(RouteError::Disconnected(reason)) => Err(reason),
            Err(RouteError::ErrorSent) => Ok(RouteDecision::ErrorSent),
            Err(RouteError::Cancelled) => Ok(RouteDecision::Error(PgError::canceled())),
            Err(RouteError::StatementTimeout) => Ok(RouteDecision::Error(PgError::statement_timeout())),
            Err(RouteError::WaitTimeout) if self.request.is_explain => {
                Ok(RouteDecision::Error(miss_to_error("the query cannot be explained", &WAIT_TIMEOUT_MISS)))
            }
            Err(RouteError::InvalidStatement(error))
                if self.request.is_explain || error.code == SqlState::QUERY_CANCELED =>
            {
                Ok(RouteDecision::Error(error))
            }
            Err(RouteError::Miss(miss)) if self.request.is_explain => {
                Ok(RouteDecision::Error(miss_to_error("the query cannot be explained", &miss)))
            }
            Err(_) => Ok(RouteDecision::Forward),
        }
    }

    async fn handle_miss(&mut self, miss: Miss) -> Result<RouteDecision, RouteError> {
        tracing::debug!(kind = miss.kind(), %miss, "not answered from a cube");
        if self.request.is_explain {
            return self.explain_route(Some(miss)).await;
        } else if miss == Miss::NoCube || self.allows_pushdown().await? {
            return Ok(RouteDecision::Forward);
        }
        // A statement that fails on its own, or whose table is not the cube's after all, is left to the upstream.
        let bind_check = self.ensure_bind_check().await?;
        Ok(match bind_check.reads_fact_table && !bind_check.settings.pushdown {
            true => RouteDecision::Error(miss_to_error(
                "query would read a cube's fact table upstream, and cubegate.pushdown is off",
                &miss,
            )),
            false => RouteDecision::Forward,
        })
    }
}

fn miss_to_error(message: &str, miss: &Miss) -> PgError {
    PgError::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{message}: {miss}")).hint(
        miss.format_hint().unwrap_or_else(|| "SET cubegate.pushdown = on to have the warehouse answer it.".to_owned()),
    )
}
