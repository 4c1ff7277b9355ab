//! Finds or creates the [`AuthorizedPlan`] of a statement: plans it, and checks it on the client's upstream connection.

use std::hash::BuildHasher;
use std::sync::{Arc, Weak};
use std::time::Instant;

use cubegate_engine::miss::Miss;
use cubegate_engine::plan::PlanContext;

use super::authorized_plan::{AUTHORIZATION_TTL, AuthorizedPlan, WeakAuthorizedPlan};
use super::bind_check::{self, BindCheck};
use super::planner_state::{CubeScope, PlanCacheEntry, PlannerState};
use super::{QueryContext, ResultFormat, RouteError, unavailable_miss};
use crate::postgres::catalog::planner_catalog;
use crate::registry::RegistrySnapshot;

const MAX_AUTHORIZED_PLANS: usize = 256;

const ABBREVIATION_MISMATCH: Miss =
    Miss::Session("a time zone abbreviation in the cube's definition means something else in this session");

impl QueryContext<'_> {
    /// With the state of its cubes as last seen.
    pub(super) fn find_authorized_plan(&mut self) -> Option<(AuthorizedPlan, Arc<RegistrySnapshot>)> {
        let (request, protocol_state) = (self.request, &self.connection.protocol_state);
        let authorized_plans = &self.state.authorization_cache.as_ref().filter(|_| self.may_reuse())?.authorized_plans;
        let restore = |cached: &WeakAuthorizedPlan| {
            let cached_plan = cached
                .cache_entry
                .upgrade()
                .filter(|cache_entry| cache_entry.key == self.shape_key)
                .and(cached.cached_plan.upgrade());
            let cached_plan = cached_plan.filter(|cached_plan| cached_plan.outcome.matches_literals(self.literals))?;
            let (scope, planner_state, bind_check) =
                (cached.scope.upgrade()?, cached.planner_state.upgrade()?, cached.bind_check.clone());
            Some(AuthorizedPlan {
                scope,
                planner_state,
                bind_check,
                cached_plan,
                snapshot: cached.snapshot,
                is_reused: true,
            })
        };
        let authorized =
            authorized_plans.get(&authorized_plans.hasher().hash_one(&self.shape_key))?.iter().find_map(restore)?;
        let latest = authorized.scope.barrier.get_last_snapshot(&self.router.registry)?;
        // A parameter that the plan does not read could be one that PostgreSQL rejects.
        let counts = [authorized.plan().parameters.len(), authorized.bind_check.parameter_types.len()];
        let is_valid = [authorized.bind_check.validity]
            .iter()
            .chain(&request.validated_at)
            .all(|it| it.is_valid(protocol_state, &latest))
            && authorized.is_valid_at(&latest)
            && counts == [request.parameter_count(); 2]
            && self.has_valid_formats(&authorized.bind_check);
        is_valid.then(|| {
            self.apply_bind_check(authorized.bind_check.clone());
            (authorized, Arc::new(latest))
        })
    }

    fn may_reuse(&self) -> bool {
        !self.request.is_explain && self.request.pending_set_statements.is_empty()
    }

    fn has_valid_formats(&self, bind_check: &BindCheck) -> bool {
        !matches!(&self.request.result_format, ResultFormat::Rows(formats) if !formats.is_valid_for(bind_check.description.0.len()) && !self.request.is_explain)
    }

    /// The statement's cubes as last seen, and what is known for them.
    async fn load_planner_state(
        &self,
    ) -> Result<(Arc<CubeScope>, Arc<RegistrySnapshot>, Arc<PlannerState>, Arc<PlanCacheEntry>), RouteError> {
        let (scope, state_cache) = (self.router.find_scope(self.request.query), &self.router.planner_states);
        let latest = match scope.barrier.get_last_snapshot(&self.router.registry) {
            Some(latest) => Arc::new(latest),
            None => self.router.run_barrier(&scope, None, &[], self.budget).await?,
        };
        let planner_state = self.budget.wait(state_cache.get_or_load(&scope, &latest)).await?;
        let planner_state = planner_state.map_err(|error| unavailable_miss("the catalog cannot be read", &error))?;
        let cache_entry = state_cache.get_plan_entry(&planner_state, &self.shape_key, self.request.query.tokens);
        Ok((scope, latest, planner_state, cache_entry))
    }

    /// Gives `miss`, unless a barrier shows that it was found under an old catalog.
    async fn confirm_miss(&self, scope: &CubeScope, planner_state: &PlannerState, miss: Miss) -> RouteError {
        match self.router.run_barrier(scope, None, &[], self.budget).await {
            Ok(registry_snapshot) if planner_state.is_current_for(&registry_snapshot) => miss.into(),
            Ok(_) => RouteError::Retry,
            Err(route_error) => route_error,
        }
    }

    /// Stops if the statement cannot be planned in its most likely context, so that it costs no check.
    async fn reject_early(
        &mut self,
        scope: &CubeScope,
        planner_state: &PlannerState,
        cache_entry: &PlanCacheEntry,
    ) -> Result<(), RouteError> {
        let cached_plan = planner_state.infer_context(cache_entry).map(|inferred_context| {
            planner_state.get_or_create_plan(cache_entry, &inferred_context, self.request.query.tokens, self.literals)
        });
        match cached_plan.as_ref().map(|cached_plan| &cached_plan.outcome.plan) {
            None | Some(Ok(_) | Err(Miss::UnknownName(_))) => Ok(()),
            Some(Err(miss)) => {
                // An expression is proposed only if no user-defined function could be meant in it.
                if miss.format_alter_clause().is_some() {
                    let names = planner_catalog::list_called_names(self.request.query.tokens);
                    scope.barrier.watch_routines(names.iter().map(String::as_str));
                }
                // The client is going to be told why, so the reason had better be current. And only a barrier of this
                // scope notices that a function or a view has been altered.
                let is_reported = self.request.is_explain || (*miss != Miss::NoCube && !self.allows_pushdown().await?);
                Err(
                    match is_reported || matches!(miss, Miss::UnsafeFunction(_)) || scope.barrier.has_unverified_views()
                    {
                        true => self.confirm_miss(scope, planner_state, miss.clone()).await,
                        false => miss.clone().into(),
                    },
                )
            }
        }
    }

    /// Plans the statement and checks it. A new shape that is likely to have a plan is planned during its check.
    pub(super) async fn authorize_plan(&mut self) -> Result<(AuthorizedPlan, Arc<RegistrySnapshot>), RouteError> {
        let (tokens, literals) = (self.request.query.tokens, self.literals);
        let (scope, latest, planner_state, cache_entry) = self.load_planner_state().await?;
        let plan_concurrently =
            std::mem::take(&mut self.state.expects_plan) && self.may_reuse() && self.connection.can_roll_back();
        if !plan_concurrently || cache_entry.has_been_planned() {
            self.reject_early(&scope, &planner_state, &cache_entry).await?;
        }
        let planning = async {
            planner_state.infer_context(&cache_entry).map(|inferred_context| {
                planner_state.get_or_create_plan(&cache_entry, &inferred_context, tokens, literals)
            })
        };
        let bind_check =
            tokio::join!(biased; self.run_bind_check(&scope, &latest, &planner_state, &cache_entry), planning).0?;
        if !bind_check.context.excluded_cubes.is_empty() {
            self.exclusion_miss.get_or_insert(ABBREVIATION_MISMATCH);
        }
        let mut context = PlanContext {
            excluded_cubes: [&self.excluded_cubes[..], &bind_check.context.excluded_cubes].concat(),
            ..bind_check.context.clone()
        };
        let mut cached_plan = planner_state.get_or_create_plan(&cache_entry, &context, tokens, self.literals);
        if matches!(cached_plan.outcome.plan, Err(Miss::UnknownName(_))) && bind_check.settings.is_utf8 {
            context.other_tables = bind_check::read_other_columns(self.connection, self.request, &context).await?;
            cached_plan = planner_state.get_or_create_plan(&cache_entry, &context, tokens, self.literals);
        }
        // If one of these names has a user-defined object that `known` lacks, the next barrier has a new catalog version.
        let named = match &cached_plan.outcome.plan {
            Ok(plan) => {
                let functions =
                    plan.routines.iter().map(|used| &*used.name).filter(|it| it.starts_with(char::is_alphabetic));
                scope.barrier.watch_routines(functions.chain(cache_entry.type_names.iter().copied()));
                planner_catalog::list_collation_names(tokens)
            }
            Err(miss) if matches!(miss, Miss::UnknownName(_)) || miss.format_alter_clause().is_some() => {
                planner_catalog::list_called_names(tokens)
            }
            Err(_) => Vec::new(),
        };
        scope.barrier.watch_routines(named.iter().map(String::as_str));
        let plan = match (&bind_check.forced_miss, &cached_plan.outcome.plan) {
            (Some(miss), Ok(_)) if !matches!(miss, Miss::Shadowed(_)) && *miss != bind_check::BLOCKED_BY_GUARD => {
                return Err(miss.clone().into());
            }
            (Some(miss), _) | (_, Err(miss)) => {
                return Err(self.confirm_miss(&scope, &planner_state, miss.clone()).await);
            }
            (_, Ok(_)) if !self.has_valid_formats(&bind_check) => return Err(Miss::NoCube.into()),
            (_, Ok(plan)) if !bind_check.privileges.allow_plan(plan) => {
                // A view's owner may have changed, too.
                let miss = Miss::Session("the role may not read all that it names");
                return Err(self.confirm_miss(&scope, &planner_state, miss).await);
            }
            (_, Ok(plan)) => plan,
        };
        if let Some(name) = planner_state.find_shadowed_name(plan, &bind_check.settings.search_path) {
            return Err(self.confirm_miss(&scope, &planner_state, Miss::Shadowed(name.clone())).await);
        }
        let snapshot = plan.dependencies.tables.then_some(latest.commit_version);
        let authorized = AuthorizedPlan { scope, planner_state, bind_check, cached_plan, snapshot, is_reused: false };
        self.state.expects_plan = true;
        self.cache_authorized_plan(&authorized, &cache_entry);
        Ok((authorized, latest))
    }

    fn cache_authorized_plan(&mut self, authorized: &AuthorizedPlan, cache_entry: &Arc<PlanCacheEntry>) {
        let is_cacheable = self.request.pending_set_statements.is_empty() && self.excluded_cubes.is_empty();
        if let Some(cache) = self
            .state
            .authorization_cache
            .as_mut()
            .filter(|it| is_cacheable && it.authorized_plans.len() < MAX_AUTHORIZED_PLANS)
        {
            let cached = WeakAuthorizedPlan {
                scope: Arc::downgrade(&authorized.scope),
                planner_state: Arc::downgrade(&authorized.planner_state),
                cache_entry: Arc::downgrade(cache_entry),
                cached_plan: Arc::downgrade(&authorized.cached_plan),
                bind_check: authorized.bind_check.clone(),
                snapshot: authorized.snapshot,
            };
            let entries =
                cache.authorized_plans.entry(cache.authorized_plans.hasher().hash_one(&self.shape_key)).or_default();
            entries.retain(|old| old.cached_plan.strong_count() > 0 && !old.cached_plan.ptr_eq(&cached.cached_plan));
            entries.insert(0, cached);
        }
    }

    async fn run_bind_check(
        &mut self,
        scope: &CubeScope,
        latest: &RegistrySnapshot,
        planner_state: &PlannerState,
        cache_entry: &Arc<PlanCacheEntry>,
    ) -> Result<Arc<BindCheck>, RouteError> {
        // The findings about types and about a prepared statement's name are those of one statement.
        let is_cacheable = self.may_reuse()
            && cache_entry.type_names.is_empty()
            && self.request.statement_name.is_none_or(<[u8]>::is_empty);
        let protocol_state = &self.connection.protocol_state;
        let bind_checks = &mut self.state.current_authorization_cache(protocol_state).bind_checks;
        let has_same_names = |id: u64, entry: &Weak<PlanCacheEntry>| {
            id == planner_state.id
                && entry.upgrade().is_none_or(|entry| entry.relation_names == cache_entry.relation_names)
        };
        bind_checks.retain(|(id, entry, bind_check)| {
            !has_same_names(*id, entry)
                || (entry.strong_count() > 0
                    && bind_check.validity.is_valid(protocol_state, latest)
                    && bind_check.is_role_stable(scope))
        });
        let earlier = bind_checks
            .iter()
            .find(|(id, entry, _)| is_cacheable && has_same_names(*id, entry) && entry.strong_count() > 0);
        let bind_check = match earlier {
            Some((.., earlier)) => {
                Arc::new(bind_check::check_reusing_settings(self.connection, self.request, earlier).await?)
            }
            None => {
                let mut bind_check = bind_check::check_statement(
                    self.connection,
                    self.request,
                    planner_state,
                    cache_entry,
                    latest.commit_version,
                )
                .await?;
                if !bind_check.settings.format.has_zone() {
                    bind_check.settings.add_zone_rules(&self.router.time_zones, self.budget).await;
                }
                let bind_check = Arc::new(bind_check);
                bind_checks
                    .extend(is_cacheable.then(|| (planner_state.id, Arc::downgrade(cache_entry), bind_check.clone())));
                bind_check
            }
        };
        self.state.check_count += 1;
        self.state.has_idle_timeout = bind_check.settings.has_idle_timeout;
        self.record_pushdown(bind_check.settings.pushdown);
        self.apply_bind_check(bind_check.clone());
        Ok(bind_check)
    }

    fn apply_bind_check(&mut self, bind_check: Arc<BindCheck>) {
        let timeout = bind_check.settings.statement_timeout;
        self.set_wait_limit(bind_check.settings.pushdown, timeout);
        self.bind_check = Some(bind_check);
    }

    pub(super) async fn ensure_bind_check(&mut self) -> Result<Arc<BindCheck>, RouteError> {
        if let Some(bind_check) = &self.bind_check {
            return Ok(bind_check.clone());
        }
        let (scope, latest, planner_state, cache_entry) = self.load_planner_state().await?;
        self.run_bind_check(&scope, &latest, &planner_state, &cache_entry).await
    }

    /// Asking for the setting with every forwarded query would double its cost, so a session that never names it is
    /// asked once a second. No answer depends on this.
    pub(super) async fn allows_pushdown(&mut self) -> Result<bool, RouteError> {
        let is_unchanged = |(at, session_generation): (Instant, u64)| {
            at.elapsed() < AUTHORIZATION_TTL
                && (!self.state.may_set_pushdown
                    || session_generation == self.connection.protocol_state.session_generation())
        };
        match &self.bind_check {
            Some(bind_check) => Ok(bind_check.settings.pushdown),
            None if self.request.pending_set_statements.is_empty()
                && self.state.pushdown_seen_at.is_some_and(is_unchanged) =>
            {
                Ok(true)
            }
            None => {
                let is_on =
                    bind_check::read_pushdown_setting(self.connection, self.request.pending_set_statements).await?;
                self.record_pushdown(is_on);
                Ok(is_on)
            }
        }
    }

    fn record_pushdown(&mut self, is_on: bool) {
        self.state.pushdown_seen_at = (is_on && self.request.pending_set_statements.is_empty())
            .then(|| (Instant::now(), self.connection.protocol_state.session_generation()));
    }
}
