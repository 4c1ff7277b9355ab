//! The caches of what the upstream has [evaluated](super::evaluate).

use std::sync::Arc;

use foldhash::HashMap;
use moka::policy::EvictionPolicy;

use super::evaluate::{EvaluatedOperands, TypedSource};
use crate::scan::CodeSource;
use crate::value::Value;

/// Answers that depend only on the settings, shared by all sessions.
pub struct ExpressionCache {
    pub(super) cache: moka::sync::Cache<ExpressionCacheKey, CachedExpression, foldhash::fast::RandomState>,
    pub(super) catalog_version: u64,
}

/// The operands of row policies for one session. Whoever keeps this empties it when the session's state may have
/// changed, or anything has committed.
#[derive(Default)]
pub struct PolicyOperandCache(pub(super) HashMap<String, Arc<EvaluatedOperands>>);

#[derive(PartialEq, Eq, Hash)]
pub(super) struct ExpressionCacheKey {
    pub(super) catalog_version: u64,
    pub(super) sql: String,
    /// The parameters that it uses, and the values that it is evaluated on.
    pub(super) arguments: Vec<u8>,
    pub(super) settings: Arc<str>,
}

#[derive(Clone)]
pub(super) enum CachedExpression {
    Operands(Arc<EvaluatedOperands>),
    Mapping(TypedSource),
}

impl ExpressionCache {
    /// A view of the same cache that sees only what was stored under `catalog_version`.
    pub fn for_catalog(&self, catalog_version: u64) -> ExpressionCache {
        ExpressionCache { cache: self.cache.clone(), catalog_version }
    }

    pub(super) fn get_mapping(&self, keys: &[ExpressionCacheKey]) -> Option<TypedSource> {
        if let CachedExpression::Mapping(values) = self.cache.get(keys.last()?)? { Some(values) } else { None }
    }

    pub(super) fn insert_mapping(&self, keys: Vec<ExpressionCacheKey>, values: TypedSource) -> TypedSource {
        keys.into_iter().for_each(|key| self.cache.insert(key, CachedExpression::Mapping(values.clone())));
        values
    }

    pub fn new(bytes: u64) -> Self {
        let weigh = |key: &ExpressionCacheKey, cached: &CachedExpression| {
            let values = match cached {
                CachedExpression::Operands(operands) => operands.values.len() * 2 * size_of::<Value>(),
                CachedExpression::Mapping(TypedSource { source: CodeSource::Mapped(mapping), .. }) => {
                    size_of_val(&mapping.codes[..])
                        + mapping.sparse_combinations.as_deref().map_or(0, size_of_val)
                        + mapping.dictionary.len() * 2 * size_of::<Value>()
                }
                CachedExpression::Mapping(_) => 0,
            };
            u32::try_from(256 + key.sql.len() + key.arguments.len() + values).unwrap_or(u32::MAX)
        };
        // Under the default policy, the entries of an old catalog would keep new ones out for as long as they were popular.
        let cache =
            moka::sync::Cache::builder().max_capacity(bytes).eviction_policy(EvictionPolicy::lru()).weigher(weigh);
        ExpressionCache { cache: cache.build_with_hasher(Default::default()), catalog_version: 0 }
    }
}
