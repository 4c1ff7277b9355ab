//! [`AuthorizedPlan`]: a plan that may serve one query shape on one connection, and the rules for its validity.
//!
//! An authorized plan is reused while the connection has forwarded nothing, the catalog version and the role are
//! unchanged, and it is less than one second old, because each backend applies a configuration reload independently.
//! One that was created within a second after the catalog version or the role changed is never reused: a commit becomes
//! visible shortly before other backends' catalog caches are invalidated. The session state that a `BindCheck` read is
//! reused under the same conditions, so a statement of another shape on the same tables only has to be bound.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use cubegate_engine::catalog::RelationAccess;
use cubegate_engine::executor::PolicyOperandCache;
use cubegate_engine::plan::Plan;
use foldhash::HashMap;

use super::bind_check::BindCheck;
use super::execute::get_fresh_version;
use super::planner_state::{CachedPlan, CubeScope, PlanCacheEntry, PlannerState};
use crate::proxy::protocol_state::ProtocolState;
use crate::registry::RegistrySnapshot;
use crate::registry::barrier::INVALIDATION_DELAY;
use crate::util::spin_wait::AdaptiveSpinWait;

pub(super) const AUTHORIZATION_TTL: Duration = Duration::from_secs(1);
/// The state of a connection at one moment.
#[derive(Clone, Copy)]
pub struct ValidityToken {
    created_at: Instant,
    session_generation: u64,
}

impl ValidityToken {
    pub fn now(protocol_state: &ProtocolState) -> Self {
        ValidityToken { created_at: Instant::now(), session_generation: protocol_state.session_generation() }
    }

    fn is_recent(&self, protocol_state: &ProtocolState) -> bool {
        self.session_generation == protocol_state.session_generation() && self.created_at.elapsed() < AUTHORIZATION_TTL
    }

    /// Whether what was learnt then can be relied on now.
    pub(super) fn is_valid(&self, protocol_state: &ProtocolState, registry_snapshot: &RegistrySnapshot) -> bool {
        self.is_recent(protocol_state) && registry_snapshot.catalog_changed_at + INVALIDATION_DELAY <= self.created_at
    }
}

impl BindCheck {
    /// Whether the role has stayed the same from before the check until its last barrier.
    fn is_role_unchanged(&self, scope: &CubeScope) -> bool {
        scope
            .barrier
            .get_role_stability(self.settings.role_oid)
            .is_some_and(|role| role.since_commit_version <= self.snapshot)
    }

    pub(super) fn is_role_stable(&self, scope: &CubeScope) -> bool {
        scope
            .barrier
            .get_role_stability(self.settings.role_oid)
            .is_some_and(|role| role.stable_at <= self.validity.created_at)
    }
}

pub struct AuthorizedPlan {
    pub scope: Arc<CubeScope>,
    pub planner_state: Arc<PlannerState>,
    pub bind_check: Arc<BindCheck>,
    /// Not a miss.
    pub(super) cached_plan: Arc<CachedPlan>,
    /// Set when it rests on tables that the catalog version does not cover, so that any commit ends it.
    pub(super) snapshot: Option<u64>,
    /// It was reached for an earlier statement.
    pub(super) is_reused: bool,
}

impl AuthorizedPlan {
    pub fn plan(&self) -> &Plan {
        self.cached_plan.outcome.plan.as_ref().expect("a verdict is only made for a plan")
    }

    fn is_restricted(&self) -> bool {
        let mut views = self.plan().scan_nodes.iter().filter_map(|node| node.view.as_ref());
        !self.bind_check.context.restricted_tables.is_empty() || views.any(|view| view.dependencies.session)
    }

    /// Whether it holds as of `observed`, which must be of a barrier that covered its role.
    pub fn is_valid_at(&self, registry_snapshot: &RegistrySnapshot) -> bool {
        self.planner_state.is_current_for(registry_snapshot)
            && match self.is_reused {
                true => {
                    self.bind_check.is_role_stable(&self.scope)
                        && self.snapshot.is_none_or(|snapshot| snapshot == registry_snapshot.commit_version)
                }
                false => self.bind_check.is_role_unchanged(&self.scope),
            }
    }

    /// Whether an answer as of `before` is also one as of `now`, which it covers.
    pub fn is_result_current(&self, before: &RegistrySnapshot, now: &RegistrySnapshot) -> bool {
        let version_id =
            |registry_snapshot, cube| get_fresh_version(registry_snapshot, cube).map(|version| version.id());
        self.plan().scan_nodes.iter().all(|node| version_id(before, node.cube) == version_id(now, node.cube))
            && (!self.is_restricted() || before.commit_version == now.commit_version)
    }

    /// Whether its policies' operands can be kept until the next commit. Beside other tables, which are read at a later
    /// snapshot, they must be read again too.
    fn can_cache_policy_values(&self) -> bool {
        let tables = &self.planner_state.planner.catalog.tables;
        let is_volatile = |(access, applying): &(RelationAccess, Vec<u32>)| {
            let mut policies = tables.get(&access.oid).into_iter().flat_map(|table| &table.policies);
            policies.any(|policy| policy.is_volatile && applying.contains(&policy.oid))
        };
        self.is_restricted()
            && !self.plan().dependencies.tables
            && !self.bind_check.context.restricted_tables.iter().any(is_volatile)
    }
}

/// A verdict that keeps nothing large alive. An idle session may hold it for a long time.
pub(super) struct WeakAuthorizedPlan {
    pub(super) scope: Weak<CubeScope>,
    pub(super) planner_state: Weak<PlannerState>,
    pub(super) cache_entry: Weak<PlanCacheEntry>,
    pub(super) cached_plan: Weak<CachedPlan>,
    pub(super) bind_check: Arc<BindCheck>,
    pub(super) snapshot: Option<u64>,
}

/// What has been learnt on a connection since one moment. It all ends when that moment's stamp is no longer recent.
pub(super) struct AuthorizationCache {
    validity: ValidityToken,
    /// By the hash of the shape. A shape has several when their plans depend on different literals.
    pub(super) authorized_plans: HashMap<u64, Vec<WeakAuthorizedPlan>>,
    /// Checks whose findings about the session hold for any statement with the same names, with the ID of their [`PlannerState`].
    pub(super) bind_checks: Vec<(u64, Weak<PlanCacheEntry>, Arc<BindCheck>)>,
}

/// What the router remembers of one session.
#[derive(Default)]
pub struct RouterSessionState {
    pub(super) authorization_cache: Option<AuthorizationCache>,
    /// The last statement that was planned could be, so the next most likely can.
    pub(super) expects_plan: bool,
    pub(super) check_count: u64,
    pub(super) barrier_wait: AdaptiveSpinWait,
    /// With when they were read, under which [`PlannerState`], and at which snapshot.
    policy_values: Option<(PolicyOperandCache, ValidityToken, u64, u64)>,
    /// When `cubegate.pushdown` was last seen to be on, and the ledger's count of executions then.
    pub(super) pushdown_seen_at: Option<(Instant, u64)>,
    /// The session has sent a statement that may set it.
    pub(super) may_set_pushdown: bool,
    /// As of the last check.
    pub(super) has_idle_timeout: bool,
}

impl RouterSessionState {
    /// Takes note of a statement's text.
    pub fn record_statement(&mut self, sql: &str) {
        const WORD: &[u8] = b"pushdown";
        let ends_word = |at: usize| {
            sql.as_bytes().get(at.wrapping_sub(6)..at + 2).is_some_and(|word| word.eq_ignore_ascii_case(WORD))
        };
        self.may_set_pushdown =
            self.may_set_pushdown || memchr::memchr2_iter(b'w', b'W', sql.as_bytes()).any(ends_word);
    }

    /// What still holds, or a new start.
    pub(super) fn current_authorization_cache(&mut self, protocol_state: &ProtocolState) -> &mut AuthorizationCache {
        self.authorization_cache.take_if(|cache| !cache.validity.is_recent(protocol_state));
        self.authorization_cache.get_or_insert_with(|| {
            let (authorized_plans, bind_checks) = Default::default();
            AuthorizationCache { validity: ValidityToken::now(protocol_state), authorized_plans, bind_checks }
        })
    }

    /// How many statements have been checked on the connection.
    pub fn check_count(&self) -> u64 {
        self.check_count
    }

    /// Whether the upstream ends the session when it hears nothing for some time.
    pub fn has_idle_timeout(&self) -> bool {
        self.has_idle_timeout
    }

    pub(super) fn take_policy_values(
        &mut self,
        authorized: &AuthorizedPlan,
        registry_snapshot: &RegistrySnapshot,
    ) -> Option<PolicyOperandCache> {
        let (values, validity, planner_state_id, snapshot) = self.policy_values.take()?;
        let bind_check = authorized.bind_check.validity;
        let is_current = (planner_state_id, snapshot, validity.session_generation)
            == (authorized.planner_state.id, registry_snapshot.commit_version, bind_check.session_generation);
        (is_current && validity.created_at >= bind_check.created_at && authorized.can_cache_policy_values())
            .then_some(values)
    }

    pub(super) fn store_policy_values(
        &mut self,
        values: PolicyOperandCache,
        authorized: &AuthorizedPlan,
        registry_snapshot: &RegistrySnapshot,
    ) {
        let validity = || ValidityToken { created_at: Instant::now(), ..authorized.bind_check.validity };
        self.policy_values = authorized
            .can_cache_policy_values()
            .then(|| (values, validity(), authorized.planner_state.id, registry_snapshot.commit_version));
    }
}
