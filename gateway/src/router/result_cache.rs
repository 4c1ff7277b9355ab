//! The result cache.
//!
//! A lookup happens only after authorization and the read barrier, as for any result, and the key includes an
//! [`AccessFingerprint`]. An entry is therefore shared only by roles with equal access, and is never stale: a data
//! change produces a new cube version, and thus a different key.

use std::sync::{Arc, Weak};

use cubegate_engine::cube::CubeVersion;
use cubegate_engine::executor::{AccessFingerprint, QueryExecution};
use cubegate_engine::plan::Plan;
use cubegate_engine::sql::tree::Dependencies;
use foldhash::HashMap;
use parking_lot::Mutex;

use super::execution_context::GatewayExecutionContext;
use super::{ResultFormat, ResultPayload, RouteError, encode};
use crate::proxy::wait_budget::WaitError;

/// No answer takes more of the cache than one part in this many.
const MIN_ENTRY_COUNT: usize = 16;
/// What an entry takes besides its key's and its answer's bytes.
const ENTRY_OVERHEAD_BYTES: usize = 400;

#[derive(Clone, PartialEq, Eq, Hash)]
struct ResultCacheKey {
    /// That of the [`PlannerState`](super::planner_state::PlannerState) under which the statement was planned.
    planner_state_id: u64,
    sql: Box<str>,
    parameters: Vec<(u32, bool, Option<Vec<u8>>)>,
    settings_fingerprint: Arc<str>,
    result_format: ResultFormat,
    /// It includes the cubes' versions.
    access: AccessFingerprint,
}

pub struct ResultCache {
    max_entry_bytes: usize,
    entries: moka::sync::Cache<ResultCacheKey, ResultPayload, foldhash::fast::RandomState>,
    /// Held by whoever is computing the answer for a key, so that others wait for it instead.
    key_locks: Mutex<HashMap<ResultCacheKey, Weak<tokio::sync::Mutex<()>>>>,
}

impl ResultCache {
    pub fn new(bytes: usize) -> Self {
        let weigh = |key: &ResultCacheKey, payload: &ResultPayload| {
            let parameters: usize =
                key.parameters.iter().map(|(.., bytes)| 32 + bytes.as_ref().map_or(0, Vec::len)).sum();
            u32::try_from(
                ENTRY_OVERHEAD_BYTES + key.sql.len() + parameters + key.access.size_bytes() + payload.byte_size(),
            )
            .unwrap_or(u32::MAX)
        };
        let entries = moka::sync::Cache::builder()
            .max_capacity(bytes as u64)
            .eviction_policy(moka::policy::EvictionPolicy::lru())
            .weigher(weigh)
            .build_with_hasher(Default::default());
        ResultCache { max_entry_bytes: bytes / MIN_ENTRY_COUNT, entries, key_locks: Mutex::default() }
    }

    fn get_key_lock(&self, key: &ResultCacheKey) -> Arc<tokio::sync::Mutex<()>> {
        let mut key_locks = self.key_locks.lock();
        key_locks.retain(|_, key_lock| key_lock.strong_count() > 0);
        key_locks.get(key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let key_lock = Arc::default();
            key_locks.insert(key.clone(), Arc::downgrade(&key_lock));
            key_lock
        })
    }
}

impl ResultCacheKey {
    fn new(context: &GatewayExecutionContext, access: AccessFingerprint) -> Result<ResultCacheKey, RouteError> {
        let (request, bind_check) = (context.request, context.bind_check);
        let parameters = request.decode_parameters(&bind_check.parameter_types, bind_check.settings.is_utf8)?;
        Ok(ResultCacheKey {
            planner_state_id: context.planner_state_id,
            sql: request.query.sql().into(),
            parameters: parameters
                .iter()
                .map(|parameter| (parameter.type_oid, parameter.is_binary, parameter.bytes.map(<[u8]>::to_vec)))
                .collect(),
            settings_fingerprint: bind_check.settings.fingerprint.clone(),
            result_format: request.result_format.clone(),
            access,
        })
    }
}

/// The rows of a run that has been started, from the cache where the session allows that.
pub async fn get_or_compute(
    cache: &ResultCache,
    execution: &mut QueryExecution<'_, GatewayExecutionContext<'_>>,
    plan: &Plan,
    versions: &[Arc<CubeVersion>],
) -> Result<ResultPayload, RouteError> {
    let bind_check = execution.context.bind_check;
    if !bind_check.settings.result_cache
        || plan.dependencies != Dependencies::NONE
        || execution.context.request.is_explain
    {
        return encode::build_payload(execution, versions).await;
    }
    let key = ResultCacheKey::new(
        &execution.context,
        execution.compute_fingerprint(bind_check.readable_columns.clone(), versions)?,
    )?;
    // What can be computed without waiting is not worth waiting for.
    let key_lock = execution.context.connection.is_some().then(|| cache.get_key_lock(&key));
    let _guard = match &key_lock {
        // The other session may be waiting for a lock that this one holds. Scanning still beats forwarding.
        Some(key_lock) => match execution.context.budget.wait(key_lock.lock()).await {
            Err(WaitError::Canceled) => return Err(RouteError::Cancelled),
            guard => guard.ok(),
        },
        None => None,
    };
    let metrics = &execution.context.router.cache_metrics;
    if let Some(payload) = cache.entries.get(&key) {
        metrics.hits.inc();
        return Ok(payload);
    }
    let payload = encode::build_payload(execution, versions).await?;
    metrics.misses.inc();
    if execution.is_repeatable() && payload.byte_size() <= cache.max_entry_bytes {
        cache.entries.insert(key, payload.to_detached());
    }
    Ok(payload)
}
