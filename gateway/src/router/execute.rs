//! One attempt to compute a query's result from its cubes, while the read barrier is in flight.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::executor::{BoundParameter, ExecutionInputs, QueryExecution, SliceRequest};
use cubegate_engine::memory::MemoryPoolKind;
use cubegate_engine::miss::Miss;
use cubegate_engine::plan::Plan;
use cubegate_metastore::CubeId;
use futures_util::future::maybe_done;

use super::authorized_plan::AuthorizedPlan;
use super::execution_context::GatewayExecutionContext;
use super::explain::ExecutionTrace;
use super::planner_state::PlannerState;
use super::request::{QueryResponse, ResultFormat};
use super::{QueryContext, RouteError};
use super::{encode, result_cache};
use crate::proxy::protocol_state::TransactionStatus;
use crate::registry::{CubeState, CubeUnavailable, HybridOptions, RegistrySnapshot};

/// So many values can always be sent upstream. Beyond that, one for every few fact rows that it saves reading.
const MIN_INLINE_VALUE_LIMIT: usize = 60_000;
const FACT_ROWS_PER_VALUE: u64 = 4;
const MAX_INLINE_VALUE_LIMIT: usize = 10_000_000;

const MAX_DECLINED_CUBES: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum ExecutionMode {
    /// Nothing is sent anywhere, and nothing is waited for.
    Speculative,
    WithDelta,
    /// The changed segments are read upstream instead.
    WithoutDelta,
}

impl QueryContext<'_> {
    pub(super) async fn run_attempt(&mut self, may_reuse: bool) -> Result<QueryResponse, RouteError> {
        let (authorized, latest) = match may_reuse.then(|| self.find_authorized_plan()).flatten() {
            Some(reusable) => reusable,
            None => Box::pin(self.authorize_plan()).await?,
        };
        // The barrier comes second, so that access is known not to have changed while it was being checked.
        let role = Some(authorized.bind_check.settings.role_oid);
        let queried_cubes: Vec<_> = authorized.plan().scan_nodes.iter().map(|node| node.cube).collect();
        let mut barrier =
            pin!(maybe_done(self.router.run_barrier(&authorized.scope, role, &queried_cubes, self.budget)));
        // The first poll sends the probe.
        let _ = futures_util::poll!(barrier.as_mut());
        let speculative_result = match authorized.planner_state.is_current_for(&latest) {
            true => self.execute_plan(&authorized, &latest, ExecutionMode::Speculative).await,
            false => Err(RouteError::WouldBlock),
        };
        self.state.barrier_wait.wait(barrier.as_mut()).await;
        let now = barrier.take_output().ok_or(RouteError::Retry)??;
        match speculative_result {
            _ if !authorized.is_valid_at(&now) => Err(RouteError::Retry),
            Ok(response) if authorized.is_result_current(&latest, &now) => Ok(response),
            _ => Box::pin(self.execute_with_timeout(&authorized, now)).await,
        }
    }

    /// The upstream applies `statement_timeout` to each statement of ours, and not to the work between them.
    async fn execute_with_timeout(
        &mut self,
        authorized: &AuthorizedPlan,
        registry_snapshot: Arc<RegistrySnapshot>,
    ) -> Result<QueryResponse, RouteError> {
        let (cancel_signal, started_at) = (self.cancel_signal, self.started_at);
        let mut execution_future = pin!(self.execute_with_io(authorized, registry_snapshot));
        let Some(timeout) = authorized.bind_check.settings.statement_timeout else { return execution_future.await };
        if let Ok(response) = tokio::time::timeout_at((started_at + timeout).into(), execution_future.as_mut()).await {
            return response;
        }
        cancel_signal.set();
        execution_future.await.map_err(|route_error| {
            if matches!(route_error, RouteError::Cancelled) { RouteError::StatementTimeout } else { route_error }
        })
    }

    async fn execute_with_io(
        &mut self,
        authorized: &AuthorizedPlan,
        registry_snapshot: Arc<RegistrySnapshot>,
    ) -> Result<QueryResponse, RouteError> {
        // `now()` must be one moment in every statement that evaluates a part of the query.
        let needs_transaction = authorized.plan().dependencies.clock
            && self.connection.protocol_state.transaction() == TransactionStatus::None;
        if needs_transaction {
            self.connection.run_command("BEGIN").await?.map_err(RouteError::InvalidStatement)?;
        }
        let mut response = self.execute_plan(authorized, &registry_snapshot, ExecutionMode::WithDelta).await;
        if matches!(response, Err(RouteError::InexactDelta)) {
            response = self.execute_plan(authorized, &registry_snapshot, ExecutionMode::WithoutDelta).await;
        }
        while needs_transaction
            && !matches!(response, Err(RouteError::Disconnected(_)))
            && self.connection.protocol_state.transaction() != TransactionStatus::None
        {
            self.connection.run_command("ROLLBACK").await?.ok();
        }
        response
    }

    /// The answer as of `registry_snapshot`.
    async fn execute_plan(
        &mut self,
        authorized: &AuthorizedPlan,
        registry_snapshot: &Arc<RegistrySnapshot>,
        mode: ExecutionMode,
    ) -> Result<QueryResponse, RouteError> {
        let (allows_io, may_use_delta) = (mode != ExecutionMode::Speculative, mode != ExecutionMode::WithoutDelta);
        let (request, router, plan, settings) =
            (self.request, self.router, authorized.plan(), &authorized.bind_check.settings);
        if let Some(miss) = plan.strict_miss.as_ref().filter(|_| plan.reads_fact_table && !settings.pushdown) {
            return Err(miss.clone().into());
        }
        // An UPDATE can name the row that a cursor or a portal stands on, which a row of ours is not.
        if request.result_format == ResultFormat::SubstituteSql
            && plan.scan_nodes.iter().any(|node| node.repeat_count_output.is_some())
        {
            return Err(Miss::Session("single rows are not given to a cursor, or among other statements").into());
        }
        // PostgreSQL evaluates a cursor's query at the first fetch, under the role and the settings of that moment.
        if request.is_fetch_deferred && plan.depends_on_session {
            return Err(Miss::Session("a cursor's rows would depend on the session at its first fetch").into());
        }
        let parameters = request.decode_parameters(&authorized.bind_check.parameter_types, settings.is_utf8)?;
        let inputs = self.build_inputs(authorized, registry_snapshot, &parameters);
        // What a prelude sets has not been counted among the connection's executions.
        let has_no_pending_sets = request.pending_set_statements.is_empty();
        let cached_values = self.state.take_policy_values(authorized, registry_snapshot);
        let mut policy_values = cached_values.filter(|_| has_no_pending_sets).unwrap_or_default();
        let earlier_scans = std::mem::take(&mut self.trace.scans);
        self.trace = ExecutionTrace::new(plan, request.is_explain);
        let history = &authorized.cached_plan.history;
        let execution_context = GatewayExecutionContext {
            router,
            request,
            bind_check: &authorized.bind_check,
            connection: allows_io.then_some(&mut *self.connection),
            cancel_signal: self.cancel_signal,
            trace: &mut self.trace,
            memory: router.registry.memory.reserve(MemoryPoolKind::Query),
            scan_count: 0,
            planner_state_id: authorized.planner_state.id,
            budget: self.budget,
            table_reads: Default::default(),
            history,
            reads_fact_table: plan.reads_fact_table,
            may_change_settings: !(plan.dependencies.session || plan.dependencies.user_code),
            avoids_nested_loops: false,
        };
        let mut execution = QueryExecution::new(
            plan,
            &inputs,
            &authorized.planner_state.expression_cache,
            &mut policy_values,
            execution_context,
        );
        let (started_at, earlier_waits) = (Instant::now(), self.budget.spent());
        if allows_io {
            self.histories.retain(|earlier| !Arc::ptr_eq(earlier, history));
            self.histories.push(Arc::clone(history));
            match Box::pin(execution.context.check_history()).await {
                Err(RouteError::Miss(miss)) => {
                    return Err(self.decline_cube(plan.scan_nodes[0].cube, miss, authorized));
                }
                result => result?,
            }
        }
        execution.resolve_operands().await?;
        let mut versions = match get_fresh_versions(plan, registry_snapshot).filter(|_| may_use_delta) {
            Some(versions) => versions,
            None if !allows_io => return Err(RouteError::WouldBlock),
            None => {
                let hybrid_read = Box::pin(read_hybrid_versions(
                    &mut execution,
                    plan,
                    registry_snapshot,
                    HybridOptions { may_read_upstream: settings.pushdown, may_use_delta },
                ));
                match self.cancel_signal.run_until_set(hybrid_read).await.ok_or(RouteError::Cancelled)? {
                    Ok(versions) => versions.ok_or(RouteError::Retry)?,
                    Err((cube, miss)) => return Err(self.exclude_cube(cube, miss, &authorized.planner_state)),
                }
            }
        };
        for request in execution.list_slice_requests(&versions)? {
            let cube = request.cube;
            if !allows_io {
                return Err(RouteError::WouldBlock);
            }
            let reading = Box::pin(read_slices(&mut execution, plan, registry_snapshot, request, &mut versions));
            match self.cancel_signal.run_until_set(reading).await.ok_or(RouteError::Cancelled)? {
                Ok(is_exact) => is_exact.ok_or(RouteError::Retry)?,
                Err(miss) => return Err(self.exclude_cube(cube, miss, &authorized.planner_state)),
            }
        }
        let result = result_cache::get_or_compute(&router.result_cache, &mut execution, plan, &versions).await;
        let miss = result.as_ref().err().and_then(RouteError::to_declined_miss).filter(|_| allows_io);
        if allows_io && !request.is_explain && (result.is_ok() || miss.is_some()) {
            history
                .record_attempt(started_at.elapsed().saturating_sub(self.budget.spent() - earlier_waits), miss.clone());
        }
        if let Some((miss, cube)) = miss.zip(execution.find_failed_cube()) {
            return Err(self.decline_cube(cube, miss, authorized));
        }
        let payload = result?;
        for node in &plan.scan_nodes {
            router.sampler.sample_answer(registry_snapshot.find_state(node.cube).ok_or(RouteError::Retry)?, || {
                execution.compute_requirements(node.cube)
            });
        }
        if execution.context.table_reads.statement_count() > 0 {
            Box::pin(confirm_snapshot(&mut execution.context, authorized, registry_snapshot)).await?;
        }
        if has_no_pending_sets {
            self.state.store_policy_values(policy_values, authorized, registry_snapshot);
        }
        if self.trace.scans.is_empty() {
            // The result cache has it from an earlier try of this same query.
            self.trace.scans = earlier_scans;
        }
        let response = QueryResponse::new(authorized.bind_check.description.clone(), payload);
        Ok(if request.is_fetch_deferred {
            encode::add_settings_guard(response, request, plan, &authorized.bind_check)
        } else {
            response
        })
    }

    fn build_inputs<'i>(
        &self,
        authorized: &'i AuthorizedPlan,
        registry_snapshot: &RegistrySnapshot,
        parameters: &'i [BoundParameter],
    ) -> ExecutionInputs<'i>
    where
        Self: 'i,
    {
        let settings = &authorized.bind_check.settings;
        let stored = authorized
            .plan()
            .scan_nodes
            .iter()
            .filter_map(|node| registry_snapshot.find_state(node.cube)?.stored_version());
        let fact_rows: u64 = stored.map(|version| version.count_fact_rows()).sum();
        let value_limit = MIN_INLINE_VALUE_LIMIT.max((fact_rows / FACT_ROWS_PER_VALUE) as usize);
        ExecutionInputs {
            literals: self.literals,
            parameters,
            format: &settings.format,
            settings: &settings.fingerprint,
            inline_value_limit: if settings.pushdown {
                value_limit.min(MAX_INLINE_VALUE_LIMIT)
            } else {
                MAX_INLINE_VALUE_LIMIT
            },
        }
    }

    /// `cube` can answer in general, but not this query. Each try of another one delays a query that is then forwarded.
    fn decline_cube(&mut self, cube: CubeId, miss: Miss, authorized: &AuthorizedPlan) -> RouteError {
        match self.excluded_cubes.len() < MAX_DECLINED_CUBES {
            true => self.exclude_cube(cube, miss, &authorized.planner_state),
            false => miss.into(),
        }
    }

    /// Another cube on the same table may still answer.
    fn exclude_cube(&mut self, cube: CubeId, miss: Miss, planner_state: &PlannerState) -> RouteError {
        self.excluded_cubes.push(cube);
        let miss = self.exclusion_miss.get_or_insert(miss).clone();
        let has_other =
            planner_state.planner.list_cubes_on_same_table(cube).any(|other| !self.excluded_cubes.contains(&other));
        if has_other { RouteError::Retry } else { miss.into() }
    }
}

/// The version that each block scans, if every cube is current as it is.
fn get_fresh_versions(plan: &Plan, registry_snapshot: &RegistrySnapshot) -> Option<Vec<Arc<CubeVersion>>> {
    plan.scan_nodes.iter().map(|node| get_fresh_version(registry_snapshot, node.cube).cloned()).collect()
}

pub(super) fn get_fresh_version(registry_snapshot: &RegistrySnapshot, cube: CubeId) -> Option<&Arc<CubeVersion>> {
    registry_snapshot.find_state(cube)?.fresh_version()
}

/// Other tables were read at later snapshots than the cubes'. The answer is that of one moment if the cubes' tables have
/// not changed since, and if all those reads saw the same state.
async fn confirm_snapshot(
    execution_context: &mut GatewayExecutionContext<'_>,
    authorized: &AuthorizedPlan,
    registry_snapshot: &RegistrySnapshot,
) -> Result<(), RouteError> {
    let (router, budget) = (execution_context.router, execution_context.budget);
    let observe = || router.run_barrier(&authorized.scope, Some(authorized.bind_check.settings.role_oid), &[], budget);
    let mut after = observe().await?;
    if execution_context.table_reads.statement_count() > 1 && after.commit_version != registry_snapshot.commit_version {
        execution_context.confirm_table_reads().await?.ok_or(RouteError::Retry)?;
        after = observe().await?;
    }
    let is_unchanged = |cube| {
        after.find_state(cube).map(CubeState::write_version)
            == registry_snapshot.find_state(cube).map(CubeState::write_version)
    };
    (authorized.planner_state.is_current_for(&after)
        && authorized.plan().scan_nodes.iter().all(|node| is_unchanged(node.cube)))
    .ok_or(RouteError::Retry)
}

/// The versions that are exact for the plan, or the cube that cannot answer and why. `None` calls for a new barrier:
/// the versions are of different snapshots, or a cube has been refreshed.
async fn read_hybrid_versions(
    execution: &mut QueryExecution<'_, GatewayExecutionContext<'_>>,
    plan: &Plan,
    registry_snapshot: &RegistrySnapshot,
    mut options: HybridOptions,
) -> Result<Option<Vec<Arc<CubeVersion>>>, (CubeId, Miss)> {
    // A patch is of a later snapshot, which only one cube can be brought to.
    let has_one_cube = plan.scan_nodes.iter().all(|node| node.cube == plan.scan_nodes[0].cube);
    options.may_read_upstream &= has_one_cube;
    if let Some(connection) =
        execution.context.connection.as_deref_mut().filter(|_| execution.context.bind_check.settings.has_idle_timeout)
    {
        connection.suspend_idle_timeouts().await;
    }
    let mut versions: Vec<Arc<CubeVersion>> = Vec::new();
    for node in &plan.scan_nodes {
        if let Some(earlier) = plan.scan_nodes[..versions.len()].iter().position(|earlier| earlier.cube == node.cube) {
            versions.push(versions[earlier].clone());
            continue;
        }
        let (registry, state) = (
            &execution.context.router.registry,
            registry_snapshot.find_state(node.cube).ok_or((node.cube, Miss::NoCube))?,
        );
        let requirements = execution.compute_requirements(node.cube);
        let hybrid = match state.get_hybrid_version(registry, &requirements, options, execution.context.budget).await {
            Ok(hybrid) => hybrid,
            Err(_) if registry.is_replaced(state.cube()) => return Ok(None),
            Err(CubeUnavailable { reason, hint }) => return Err((node.cube, Miss::Unavailable { reason, hint })),
        };
        if hybrid.is_newer && !has_one_cube {
            return Ok(None);
        }
        execution.context.trace.upstream_range_count += hybrid.upstream_range_count;
        versions.push(hybrid.version);
    }
    Ok(Some(versions))
}

/// Reads the rows of `request`, and replaces the cube's `versions` by that of their snapshot. False calls for a new barrier.
async fn read_slices(
    execution: &mut QueryExecution<'_, GatewayExecutionContext<'_>>,
    plan: &Plan,
    registry_snapshot: &RegistrySnapshot,
    request: SliceRequest,
    versions: &mut [Arc<CubeVersion>],
) -> Result<bool, Miss> {
    let (cube, context) = (request.cube, &execution.context);
    if context.trace.upstream_range_count > 0 {
        return Err(Miss::Declined("a range ends inside a bucket, and the cube is stale in rows that the query needs"));
    }
    let (state, requirements) =
        (registry_snapshot.find_state(cube).ok_or(Miss::NoCube)?, execution.compute_requirements(cube));
    let result = state.read_slices(&context.router.registry, request, &requirements, context.budget).await;
    let result = result.map_err(|CubeUnavailable { reason, hint }| Miss::Unavailable { reason, hint })?;
    let has_one_cube = plan.scan_nodes.iter().all(|node| node.cube == cube);
    let Some((hybrid, rows)) = result.filter(|(hybrid, _)| has_one_cube || !hybrid.is_newer) else { return Ok(false) };
    for (_, version) in plan.scan_nodes.iter().zip(versions).filter(|(node, _)| node.cube == cube) {
        *version = Arc::clone(&hybrid.version);
    }
    execution.context.trace.slice_count += rows.request.slices.len();
    execution.add_slices(rows);
    Ok(true)
}
