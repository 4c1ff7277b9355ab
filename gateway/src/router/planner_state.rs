//! [`PlannerState`]: the catalog and the plans by query shape, for the cubes on a set of tables at one catalog version.
//!
//! All catalog versions share the caches. Each key includes the ID of its [`PlannerState`], so no invalidation is
//! needed.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use cubegate_engine::executor::ExpressionCache;
use cubegate_engine::lexer::{self, Token, TokenKind};
use cubegate_engine::plan::{self, PlanContext};
use cubegate_engine::sql::relations::{RelationName, find_relation_names};
use cubegate_engine::sql::types;
use cubegate_metastore::CubeId;
use foldhash::HashMap;
use foldhash::fast::RandomState;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

use super::time_zones::AbbreviationCheck;
use crate::config::memory::MemoryLimit;
use crate::error::PgError;
use crate::postgres::ServicePool;
use crate::postgres::catalog::planner_catalog::{self, BuiltInRoutines};
use crate::postgres::catalog::views::ViewCatalog;
use crate::postgres::extract::reader::SnapshotReader;
use crate::query_log::RouteHistory;
use crate::registry::cube::Cube;
use crate::registry::{ReadBarrier, RegistrySnapshot, ScopeNames};
use crate::util::task;

/// About how many times its key a shape takes, with a plan.
const ENTRY_BYTES_PER_KEY_BYTE: usize = 32;
const MAX_PLANS_PER_ENTRY: usize = 32;
/// A longer statement is planned without holding up other sessions, and its shape keeps few plans.
const MAX_NONBLOCKING_TOKENS: usize = 2_000;
const MAX_PLANS_PER_LONG_ENTRY: usize = 2;
const MAX_SCOPES: u64 = 4096;
/// A catalog that could not be read, or only in part, is read again after this long.
const RELOAD_DELAY: Duration = Duration::from_millis(500);

/// The functions that a plan can name although its statement does not.
const IMPLIED_FUNCTIONS: [&str; 5] = ["count", "sum", "avg", "min", "max"];

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

type PlannerStateFuture = Shared<BoxFuture<'static, Result<Arc<PlannerState>, PgError>>>;

pub struct PlannerStateCache {
    pool: Arc<ServicePool>,
    built_in_routines: BuiltInRoutines,
    scopes: Cache<ScopeNames, Arc<CubeScope>, RandomState>,
    plan_cache: Cache<Vec<u8>, Arc<PlanCacheEntry>, RandomState>,
    expression_cache: ExpressionCache,
}

/// The cubes whose fact tables a statement may read, and the views that it may name.
pub struct CubeScope {
    pub barrier: Arc<ReadBarrier>,
    /// With its catalog version, and when it was started.
    load: Mutex<Option<(u64, Instant, PlannerStateFuture)>>,
}

pub struct PlannerState {
    pub id: u64,
    catalog_version: u64,
    /// No lock kept a policy or a view from being read.
    is_complete: bool,
    pub planner: plan::CubePlanner,
    /// The `search_path` under which each cube was defined, where that matters to it.
    search_paths: HashMap<CubeId, Vec<String>>,
    pub abbreviation_checks: Vec<(CubeId, AbbreviationCheck)>,
    pub expression_cache: ExpressionCache,
}

/// All statements that differ only in their literals.
pub struct PlanCacheEntry {
    pub key: Vec<u8>,
    /// The names in it that may mean a table of some cube, or a view.
    pub relation_names: Vec<RelationName<'static>>,
    /// The built-in types that it may name.
    pub type_names: Vec<&'static str>,
    plans: Mutex<Vec<(PlanContext, Arc<CachedPlan>)>>,
}

pub struct CachedPlan {
    pub outcome: plan::PlanOutcome,
    pub history: Arc<RouteHistory>,
}

impl PlannerStateCache {
    pub fn new(pool: Arc<ServicePool>, limit: MemoryLimit) -> Arc<Self> {
        let plan_cache = Cache::builder()
            .max_capacity((limit.plan_cache_bytes() / ENTRY_BYTES_PER_KEY_BYTE) as u64)
            .eviction_policy(EvictionPolicy::lru())
            .weigher(|key: &Vec<u8>, _| key.len() as u32);
        let scopes = Cache::builder().max_capacity(MAX_SCOPES).eviction_policy(EvictionPolicy::lru());
        Arc::new(PlannerStateCache {
            pool,
            built_in_routines: BuiltInRoutines::default(),
            scopes: scopes.build_with_hasher(Default::default()),
            plan_cache: plan_cache.build_with_hasher(Default::default()),
            expression_cache: ExpressionCache::new(limit.expression_cache_bytes() as u64),
        })
    }

    pub fn get_scope(&self, names: &ScopeNames) -> Arc<CubeScope> {
        self.scopes.get_with_by_ref(names, || {
            Arc::new(CubeScope { barrier: Arc::new(ReadBarrier::new(names.clone())), load: Mutex::default() })
        })
    }

    /// Knowledge that is no older than `observed`. It is loaded in the background, so a caller may stop waiting.
    pub fn get_or_load(
        self: &Arc<Self>,
        scope: &CubeScope,
        registry_snapshot: &RegistrySnapshot,
    ) -> PlannerStateFuture {
        let mut load = scope.load.lock();
        let is_current = |(version, started_at, load): &&(u64, Instant, PlannerStateFuture)| {
            let is_incomplete =
                load.peek().is_some_and(|result| !result.as_ref().is_ok_and(|planner_state| planner_state.is_complete));
            *version >= registry_snapshot.catalog_version && !(is_incomplete && started_at.elapsed() >= RELOAD_DELAY)
        };
        if let Some((.., current)) = load.as_ref().filter(is_current) {
            return current.clone();
        }
        let cubes: Vec<_> = registry_snapshot.cubes.iter().map(|state| Arc::clone(state.cube())).collect();
        let expressions = cubes.iter().flat_map(|cube| cube.model().expressions());
        let defined: Vec<_> = expressions
            .flat_map(|it| planner_catalog::list_called_names(&lexer::tokenize(&it.sql).collect::<Vec<_>>()))
            .collect();
        let measures = cubes.iter().flat_map(|cube| &cube.model().measures).map(|measure| measure.function.name());
        scope.barrier.watch_routines(defined.iter().map(String::as_str).chain(measures).chain(IMPLIED_FUNCTIONS));
        let (state_cache, names, version) =
            (Arc::clone(self), scope.barrier.routine_names(), registry_snapshot.catalog_version);
        let view_names = scope.barrier.names.views.clone();
        let loading = async move { state_cache.load_state(&cubes, &names, &view_names, version).await.map(Arc::new) }
            .boxed()
            .shared();
        task::spawn(loading.clone());
        *load = Some((version, Instant::now(), loading.clone()));
        loading
    }

    async fn load_state(
        &self,
        cubes: &[Arc<Cube>],
        routine_names: &[String],
        view_names: &[String],
        catalog_version: u64,
    ) -> Result<PlannerState, PgError> {
        let reader = SnapshotReader::for_catalog(&self.pool).await?;
        let oids: Vec<u32> = cubes.iter().flat_map(|cube| &cube.model().tables).map(|table| table.oid).collect();
        let mut views = ViewCatalog::read(&reader, view_names, &oids).await?;
        let routine_names = [routine_names, &views.function_names].concat();
        let (mut catalog, has_all_policies) =
            planner_catalog::read_catalog(&reader, &oids, &routine_names, &self.built_in_routines).await?;
        let mut abbreviation_checks = Vec::new();
        for cube in cubes {
            if let Some(view) = &cube.options.view {
                views.apply_flat_view(&reader, cube.model(), view).await?;
            }
            abbreviation_checks
                .extend(AbbreviationCheck::read(&reader, cube.model()).await?.map(|check| (cube.id, check)));
        }
        reader.release();
        let is_complete = has_all_policies && !views.is_incomplete;
        (catalog.views, catalog.view_relations) = (views.views, views.relations);
        let mut planner = plan::CubePlanner::new(catalog);
        let cuboid_statistics =
            |cube: &Cube| cube.build.as_ref().map(|build| build.version.compute_statistics()).unwrap_or_default();
        planner.set_cubes(cubes.iter().map(|cube| (cube.id, cube.model().clone(), cuboid_statistics(cube))));
        let (id, search_paths) =
            (NEXT_ID.fetch_add(1, Ordering::Relaxed), cubes.iter().map(|it| (it.id, it.resolved.search_path.clone())));
        let (search_paths, expression_cache) = (search_paths.collect(), self.expression_cache.for_catalog(id));
        Ok(PlannerState {
            id,
            catalog_version,
            is_complete,
            planner,
            search_paths,
            abbreviation_checks,
            expression_cache,
        })
    }

    pub fn get_plan_entry(&self, planner_state: &PlannerState, key: &[u8], tokens: &[Token]) -> Arc<PlanCacheEntry> {
        let cache_entry = self.plan_cache.get_with([&planner_state.id.to_le_bytes(), key].concat(), || {
            let (mut names, mut types) = (Vec::new(), Vec::new());
            for name in find_relation_names(tokens)
                .filter(|name| planner_state.find_table_oids(name).next().is_some())
                .map(RelationName::into_owned)
            {
                names.extend((!names.contains(&name)).then_some(name));
            }
            for token in tokens.iter().filter(|token| matches!(token.kind, TokenKind::Word | TokenKind::QuotedName)) {
                types.extend(
                    types::find_shadowable_type(token.text.trim_matches('"')).filter(|name| !types.contains(name)),
                );
            }
            Arc::new(PlanCacheEntry {
                key: key.to_vec(),
                relation_names: names,
                type_names: types,
                plans: Mutex::default(),
            })
        });
        if tokens.len() > MAX_NONBLOCKING_TOKENS {
            // Eviction is otherwise deferred, and a few dozen such shapes can exceed the memory limit.
            self.plan_cache.run_pending_tasks();
        }
        cache_entry
    }
}

impl PlanCacheEntry {
    pub fn has_been_planned(&self) -> bool {
        !self.plans.lock().is_empty()
    }
}

impl PlannerState {
    pub fn is_current_for(&self, registry_snapshot: &RegistrySnapshot) -> bool {
        self.catalog_version == registry_snapshot.catalog_version
    }

    /// A name that the plan takes for a built-in's, and that may be something else to the session or to a cube.
    pub fn find_shadowed_name<'p>(&self, plan: &'p plan::Plan, path: &[String]) -> Option<&'p String> {
        let catalog = &self.planner.catalog;
        let shadowed = plan.routines.iter().find(|used| {
            catalog.is_shadowed(used, path)
                || plan
                    .scan_nodes
                    .iter()
                    .any(|node| catalog.was_shadowed(&used.name, &self.search_paths[&node.cube], path))
        });
        shadowed.map(|used| &used.name)
    }

    pub fn find_table_oids(&self, name: &RelationName) -> impl Iterator<Item = u32> {
        let is_named = |&(_, schema, own): &(u32, &str, &str)| {
            own == name.name && name.schema.as_ref().is_none_or(|it| it == schema)
        };
        self.planner.catalog.relations().filter(is_named).map(|(oid, ..)| oid)
    }

    /// The context that the statement most likely has, unless a name could mean the tables of two cubes.
    pub fn infer_context(&self, cache_entry: &PlanCacheEntry) -> Option<PlanContext> {
        let table = |name: &RelationName<'static>| {
            let mut oids = self.find_table_oids(name);
            oids.next().filter(|_| oids.next().is_none()).map(|oid| (name.clone(), oid))
        };
        Some(PlanContext {
            tables: cache_entry.relation_names.iter().map(table).collect::<Option<_>>()?,
            ..PlanContext::default()
        })
    }

    pub fn get_or_create_plan(
        &self,
        cache_entry: &PlanCacheEntry,
        context: &PlanContext,
        tokens: &[Token],
        literals: &[Token],
    ) -> Arc<CachedPlan> {
        let is_match = |(own, cached_plan): &&(PlanContext, Arc<CachedPlan>)| {
            own == context && cached_plan.outcome.matches_literals(literals)
        };
        if let Some((_, cached_plan)) = cache_entry.plans.lock().iter().find(is_match) {
            return cached_plan.clone();
        }
        let plan = || Arc::new(CachedPlan { outcome: self.planner.plan(tokens, context), history: Arc::default() });
        let cached_plan =
            if tokens.len() > MAX_NONBLOCKING_TOKENS { tokio::task::block_in_place(plan) } else { plan() };
        let mut plans = cache_entry.plans.lock();
        plans.truncate(
            if tokens.len() > MAX_NONBLOCKING_TOKENS { MAX_PLANS_PER_LONG_ENTRY } else { MAX_PLANS_PER_ENTRY } - 1,
        );
        plans.insert(0, (context.clone(), cached_plan.clone()));
        cached_plan
    }
}
