//! The read barrier: detects the commits that affect a set of tables, with a probe sent after a query arrived.
//!
//! A probe that was already in flight may have missed a commit that the query's client has seen, so it is never used
//! for that query. One probe serves all queries that were waiting when it was sent. It has two levels:
//!
//! 1. The snapshot alone. If it is unchanged, nothing has committed.
//! 2. The new log entries and the catalog digests of the cubes on those tables, of the functions that their queries
//!    call, of the views that they name, and of the waiters' roles.
//!
//! Each set of table and view names has its own barrier, so cubes on other tables add no cost to it.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use cubegate_metastore::CubeId;
use cubegate_metastore::ResolvedModel;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::cube::Cube;
use super::observer::CubeObservation;
use super::prefetch::PrefetchState;
use super::probe::{ChangeRequest, ChangeResponse, ChangeToken, Probe};
use super::view_index::ScopeNames;
use super::{CubeRegistry, CubeState};
use crate::error::PgError;
use crate::postgres::catalog::digest::{Digest, ViewDigest};

/// After this many new snapshots in a row, the next probe skips the first depth. The second costs several times as much.
const BUSY_CHANGE_COUNT: u32 = 4;
/// Past these counts, the barrier forgets all and learns again what is in use.
const MAX_ROUTINE_NAMES: usize = 512;
const MAX_ROLES: usize = 50_000;
/// A commit is visible just before other backends' catalog caches learn of it. They are taken to have by this time.
pub const INVALIDATION_DELAY: Duration = Duration::from_secs(1);
/// A membership that is granted and revoked between two probes leaves the same digest. So after a longer gap, only the
/// checks that start a little later can be reused.
const MAX_ROLE_GAP: Duration = Duration::from_secs(1);
const DELAY_AFTER_GAP: Duration = Duration::from_millis(10);
/// For this long after a probe, a statement on a view may be forwarded by the definition that the view had then.
const MAX_VIEW_AGE: Duration = Duration::from_millis(500);

static NEXT_CATALOG_VERSION: AtomicU64 = AtomicU64::new(1);

/// The cubes on some tables as of one barrier.
pub struct RegistrySnapshot {
    /// Moves whenever anything may have committed.
    pub commit_version: u64,
    /// Moves whenever the tables' privileges or policies, the meaning of a name or the list of cubes may have changed.
    /// No two barriers share a value.
    pub catalog_version: u64,
    pub catalog_changed_at: Instant,
    pub cubes: Vec<CubeState>,
}

impl RegistrySnapshot {
    pub fn find_state(&self, cube: CubeId) -> Option<&CubeState> {
        self.cubes.iter().find(|state| state.cube().id == cube)
    }
}

/// Since when a role's attributes and memberships are known to be unchanged.
#[derive(Clone, Copy)]
pub struct RoleStability {
    /// An [`RegistrySnapshot::commit_version`].
    pub since_commit_version: u64,
    /// A check that starts at this time or later sees the role as it is.
    pub stable_at: Instant,
}

pub struct ReadBarrier {
    pub names: ScopeNames,
    state: Mutex<BarrierState>,
    /// Held by the waiter that is probing.
    probe_lock: tokio::sync::Mutex<()>,
    probe_finished: Notify,
    pub(super) prefetch: Mutex<PrefetchState>,
}

struct BarrierState {
    next_probe: Weak<SharedProbe>,
    change_token: Option<ChangeToken>,
    /// When a probe last finished.
    probed_at: Instant,
    commit_version: u64,
    /// How many probes in a row have found a new moment.
    consecutive_change_count: u32,
    catalog_version: u64,
    catalog_changed_at: Instant,
    /// What `catalog_version` stands for, with the next two fields and the generation of `change_token`.
    cube_digests: Vec<(Arc<ResolvedModel>, Option<Digest>)>,
    routine_digest: Option<Digest>,
    view_digest: Option<Arc<ViewDigest>>,
    routine_names: Arc<Vec<String>>,
    /// The names that `routine_digest` covers.
    digested_names: Arc<Vec<String>>,
    roles: HashMap<u32, RoleState>,
}

struct RoleState {
    digest: Digest,
    stability: RoleStability,
    verified_commit_version: u64,
    verified_at: Instant,
}

#[derive(Default)]
struct SharedProbe {
    request: Mutex<ProbeRequest>,
    result: OnceLock<Result<Arc<RegistrySnapshot>, PgError>>,
}

/// What the waiters of one probe need besides the states.
#[derive(Clone, Default)]
struct ProbeRequest {
    roles: Vec<u32>,
    queried_cubes: Vec<CubeId>,
}

/// Wakes the waiters when the prober ends or is dropped.
struct WakeOnDrop<'a>(&'a Notify);

impl Drop for WakeOnDrop<'_> {
    fn drop(&mut self) {
        self.0.notify_waiters();
    }
}

impl ReadBarrier {
    pub fn new(names: ScopeNames) -> ReadBarrier {
        let state = BarrierState {
            next_probe: Weak::new(),
            change_token: None,
            probed_at: Instant::now(),
            commit_version: 0,
            consecutive_change_count: 0,
            catalog_version: 0,
            catalog_changed_at: Instant::now(),
            cube_digests: Vec::new(),
            routine_digest: None,
            view_digest: None,
            routine_names: Arc::default(),
            digested_names: Arc::default(),
            roles: HashMap::default(),
        };
        ReadBarrier {
            names,
            state: Mutex::new(state),
            probe_lock: Default::default(),
            probe_finished: Notify::new(),
            prefetch: Mutex::default(),
        }
    }

    /// Has every later probe cover the functions, collations and types of these names.
    pub fn watch_routines<'n>(&self, names: impl Iterator<Item = &'n str> + Clone) {
        let mut state = self.state.lock();
        if names.clone().all(|name| state.routine_names.iter().any(|watched| watched == name)) {
            return;
        }
        if state.routine_names.len() > MAX_ROUTINE_NAMES {
            (state.routine_names, state.routine_digest) = (Arc::default(), None);
            state.start_catalog_version();
        }
        let watched = Arc::make_mut(&mut state.routine_names);
        watched.extend(names.map(str::to_owned));
        watched.sort_unstable();
        watched.dedup();
    }

    pub fn routine_names(&self) -> Arc<Vec<String>> {
        Arc::clone(&self.state.lock().routine_names)
    }

    /// Whether a view may have changed unnoticed for some time. Only this barrier's own probes cover its views.
    pub fn has_unverified_views(&self) -> bool {
        !self.names.views.is_empty() && self.state.lock().probed_at.elapsed() >= MAX_VIEW_AGE
    }

    pub fn get_role_stability(&self, role: u32) -> Option<RoleStability> {
        self.state.lock().roles.get(&role).map(|role| role.stability)
    }

    /// What is known without a probe. `None` if the cubes or their catalogs are not those of the last one.
    pub fn get_last_snapshot(&self, cubes: &CubeRegistry) -> Option<RegistrySnapshot> {
        let listed = cubes.list().filter_by_relation_names(&self.names.relations);
        let observations: Vec<_> = listed.iter().map(|cube| cubes.observer.get_last_observation(cube)).collect();
        let state = self.state.lock();
        (state.change_token.is_some() && state.has_catalogs_of(&observations)).then(|| state.to_snapshot(observations))
    }

    /// The state of things as of a probe sent after this future is first polled. That probe also covers `roles`, and
    /// applies the logged rows of `queried_cubes`.
    ///
    /// Other queries wait for the same probe, so poll this to its end promptly, or drop it.
    pub async fn acquire_snapshot(
        &self,
        cubes: &CubeRegistry,
        roles: &[u32],
        queried_cubes: &[CubeId],
    ) -> Result<Arc<RegistrySnapshot>, PgError> {
        let shared = self.join_next_probe(roles, queried_cubes);
        loop {
            let finished = self.probe_finished.notified();
            if let Some(result) = shared.result.get() {
                return result.clone();
            }
            let Ok(guard) = self.probe_lock.try_lock() else {
                finished.await;
                continue;
            };
            // Dropped in this order, so that those who wake find the lock free.
            let _guards = (guard, WakeOnDrop(&self.probe_finished));
            if shared.result.get().is_none() {
                let request = self.close_probe(&shared);
                let result = cubes.observer.with_probe(|probe| self.run_probe(probe, cubes, &request)).await;
                shared.result.get_or_init(|| result.map(Arc::new));
            }
        }
    }

    fn join_next_probe(&self, roles: &[u32], queried_cubes: &[CubeId]) -> Arc<SharedProbe> {
        let mut state = self.state.lock();
        let shared = state.next_probe.upgrade().unwrap_or_default();
        state.next_probe = Arc::downgrade(&shared);
        let mut request = shared.request.lock();
        for role in roles {
            if !request.roles.contains(role) {
                request.roles.push(*role);
            }
        }
        request.queried_cubes.extend(queried_cubes);
        drop(request);
        shared
    }

    /// Returns the request of its waiters. Those who come later wait for another probe.
    fn close_probe(&self, shared: &Arc<SharedProbe>) -> ProbeRequest {
        let mut state = self.state.lock();
        if state.next_probe.as_ptr() == Arc::as_ptr(shared) {
            state.next_probe = Weak::new();
        }
        shared.request.lock().clone()
    }

    async fn run_probe(
        &self,
        mut probe: Probe,
        cubes: &CubeRegistry,
        request: &ProbeRequest,
    ) -> Result<RegistrySnapshot, PgError> {
        let listed = cubes.list().filter_by_relation_names(&self.names.relations);
        if self.state.lock().may_be_current(&request.roles) {
            let change_token = probe.read_change_token().await?;
            let observations = cubes
                .observer
                .get_observations_at(&listed, &change_token)
                .filter(|it| !request.has_inline_delta(cubes, it));
            if let Some(registry_snapshot) =
                observations.and_then(|it| self.state.lock().confirm_unchanged(&change_token, it, &request.roles))
            {
                return Ok(registry_snapshot);
            }
        }
        // Boxed, to keep the future of every query small.
        Box::pin(self.read_changes(probe, cubes, &listed, request)).await
    }

    async fn read_changes(
        &self,
        mut probe: Probe,
        cubes: &CubeRegistry,
        listed: &[Arc<Cube>],
        request: &ProbeRequest,
    ) -> Result<RegistrySnapshot, PgError> {
        let (names, ProbeRequest { roles, queried_cubes }) = (self.routine_names(), request);
        let view_names = Some(&self.names.views[..]).filter(|names| !names.is_empty());
        let view_digest = self.state.lock().view_digest.clone();
        // The first write since a build, or to a lookup, shows which delta query is needed.
        let mut may_repeat = true;
        loop {
            let change_request = ChangeRequest {
                routine_names: Some(&names),
                view_names,
                view_digest: view_digest.as_ref(),
                roles,
                ..ChangeRequest::default()
            };
            let (observations, response) =
                cubes.observer.probe_cubes(&mut probe, listed, queried_cubes, change_request).await?;
            if !(std::mem::take(&mut may_repeat) && request.has_inline_delta(cubes, &observations)) {
                let mut state = self.state.lock();
                state.record_response(&observations, response, roles);
                state.digested_names = names;
                return Ok(state.to_snapshot(observations));
            }
        }
    }
}

impl ProbeRequest {
    fn has_inline_delta(&self, cubes: &CubeRegistry, observations: &[CubeObservation]) -> bool {
        observations
            .iter()
            .any(|(state, _)| self.queried_cubes.contains(&state.cube().id) && cubes.observer.has_inline_delta(state))
    }
}

impl BarrierState {
    fn to_snapshot(&self, observations: Vec<CubeObservation>) -> RegistrySnapshot {
        let BarrierState { commit_version, catalog_version, catalog_changed_at, .. } = *self;
        let cubes = observations.into_iter().map(|(state, _)| state).collect();
        RegistrySnapshot { commit_version, catalog_version, catalog_changed_at, cubes }
    }

    fn start_catalog_version(&mut self) {
        self.catalog_version = NEXT_CATALOG_VERSION.fetch_add(1, Ordering::Relaxed);
        self.catalog_changed_at = Instant::now();
    }

    /// A cube that is loading cannot answer, so its digest does not matter until it has one.
    fn has_catalogs_of(&self, observations: &[CubeObservation]) -> bool {
        self.cube_digests.len() == observations.len()
            && self.cube_digests.iter().zip(observations).all(|((resolved, digest), (state, catalog))| {
                Arc::ptr_eq(resolved, &state.cube().resolved)
                    && catalog.as_ref().is_none_or(|catalog| Some(&catalog.digest) == digest.as_ref())
            })
    }

    /// Whether the first depth is worth a try.
    fn may_be_current(&self, roles: &[u32]) -> bool {
        self.consecutive_change_count < BUSY_CHANGE_COUNT
            && Arc::ptr_eq(&self.routine_names, &self.digested_names)
            && roles
                .iter()
                .all(|role| self.roles.get(role).is_some_and(|it| it.verified_commit_version == self.commit_version))
    }

    fn confirm_unchanged(
        &mut self,
        change_token: &ChangeToken,
        observations: Vec<CubeObservation>,
        roles: &[u32],
    ) -> Option<RegistrySnapshot> {
        if self.change_token.as_ref() != Some(change_token) || !self.has_catalogs_of(&observations) {
            return None;
        }
        (self.consecutive_change_count, self.probed_at) = (0, Instant::now());
        for role in roles {
            self.roles.get_mut(role)?.verified_at = Instant::now();
        }
        Some(self.to_snapshot(observations))
    }

    fn record_response(&mut self, observations: &[CubeObservation], response: ChangeResponse, roles: &[u32]) {
        let has_changed = self.change_token.as_ref() != Some(&response.change_token);
        self.consecutive_change_count = if has_changed { self.consecutive_change_count.saturating_add(1) } else { 0 };
        self.commit_version += u64::from(has_changed);
        if self
            .change_token
            .as_ref()
            .is_none_or(|change_token| change_token.generation != response.change_token.generation)
            || self.routine_digest != response.routine_digest
            || self.view_digest.as_ref().map(|it| &it.digest) != response.view_digest.as_ref().map(|it| &it.digest)
            || !self.has_catalogs_of(observations)
        {
            let digest = |(state, catalog): &CubeObservation| {
                (Arc::clone(&state.cube().resolved), catalog.as_ref().map(|catalog| catalog.digest.clone()))
            };
            self.cube_digests = observations.iter().map(digest).collect();
            self.start_catalog_version();
        }
        (self.change_token, self.routine_digest) = (Some(response.change_token), response.routine_digest);
        (self.view_digest, self.probed_at) = (response.view_digest, Instant::now());
        if self.roles.len() > MAX_ROLES {
            self.roles.clear();
        }
        roles.iter().zip(response.role_digests).for_each(|(&role, digest)| self.record_role(role, digest));
    }

    fn record_role(&mut self, role: u32, digest: Digest) {
        let now = Instant::now();
        let stability = match self.roles.get(&role).filter(|known| known.digest == digest) {
            Some(known)
                if known.verified_commit_version == self.commit_version || now - known.verified_at < MAX_ROLE_GAP =>
            {
                known.stability
            }
            Some(known) => {
                RoleStability { stable_at: known.stability.stable_at.max(now + DELAY_AFTER_GAP), ..known.stability }
            }
            None => RoleStability { since_commit_version: self.commit_version, stable_at: now + INVALIDATION_DELAY },
        };
        self.roles.insert(
            role,
            RoleState { digest, stability, verified_commit_version: self.commit_version, verified_at: now },
        );
    }
}
