//! The names of the views that read the cubes' tables, so that a statement is routed without asking the upstream.
//!
//! The index is refreshed in the background and may be stale. It only chooses the cubes and the views whose catalog rows a
//! barrier covers, so a missing or an outdated entry can cause a statement to be forwarded, and nothing else.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::CubeRegistry;
use super::cube::Cube;
use super::list::CubeList;
use super::probe::ChangeToken;
use crate::error::PgError;
use crate::postgres::catalog::views::list_dependent_views;
use crate::postgres::extract::reader::SnapshotReader;

/// The most pairs of a view and a table that it reads.
const MAX_ENTRIES: i64 = 100_000;
const MIN_REFRESH_PAUSE: Duration = Duration::from_millis(300);
/// With many views, the pause between two refreshes is this many times what a refresh takes.
const IDLE_FACTOR: u32 = 20;
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);

/// By a view's name, the names of the fact tables that it reads. A view of lookups has none.
pub type ViewIndex = HashMap<String, Vec<String>>;

/// The names in a statement that decide which cubes may answer it. Both lists are sorted.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct ScopeNames {
    /// The names by which the cubes are listed.
    pub relations: Vec<String>,
    pub views: Vec<String>,
}

/// Decides when the index is read again.
#[derive(Default)]
pub struct ViewIndexRefresher {
    /// What the index was last read for.
    last_read: Option<(ChangeToken, Weak<CubeList>)>,
    not_before: Option<Instant>,
}

impl CubeRegistry {
    /// The first cube whose fact table has this name, or is read by a view of this name.
    pub fn find_by_relation_name(&self, name: &str) -> Option<Arc<Cube>> {
        let (list, index) = (self.list.load(), self.view_index.load());
        let find_by_view = || index.get(name)?.iter().find_map(|fact_name| list.find_by_relation_name(fact_name));
        list.find_by_relation_name(name).or_else(find_by_view).cloned()
    }

    /// `names` are those of the relations that a statement reads.
    pub fn resolve_scope_names(&self, names: impl Iterator<Item = impl AsRef<str>>) -> ScopeNames {
        let (list, index, mut scope) = (self.list.load(), self.view_index.load(), ScopeNames::default());
        for name in names {
            let (name, fact_names) = (name.as_ref(), index.get(name.as_ref()));
            scope.relations.extend(list.find_by_relation_name(name).map(|_| name.to_owned()));
            scope.relations.extend(fact_names.into_iter().flatten().cloned());
            scope.views.extend((fact_names.is_some() || list.has_flat_view(name)).then(|| name.to_owned()));
        }
        for names in [&mut scope.relations, &mut scope.views] {
            names.sort_unstable();
            names.dedup();
        }
        scope
    }

    async fn read_view_index(&self, list: &CubeList) -> Result<ViewIndex, PgError> {
        let reader = SnapshotReader::for_catalog(&self.service_pool).await?;
        let entries = list_dependent_views(&reader, list.iter().map(|cube| &**cube.model()), MAX_ENTRIES).await?;
        reader.release();
        let mut index = ViewIndex::default();
        for (view_name, fact_name) in entries {
            index.entry(view_name).or_default().extend(fact_name);
        }
        Ok(index)
    }
}

impl ViewIndexRefresher {
    /// Reads the index if something has committed, or the list of cubes has changed, since the last time.
    pub async fn refresh(&mut self, registry: &CubeRegistry, list: &Arc<CubeList>, change_token: &ChangeToken) {
        let is_current = |(token, read_list): &(ChangeToken, Weak<CubeList>)| {
            token == change_token && read_list.as_ptr() == Arc::as_ptr(list)
        };
        let started_at = Instant::now();
        if self.last_read.as_ref().is_some_and(is_current) || self.not_before.is_some_and(|time| started_at < time) {
            return;
        }
        match tokio::time::timeout(REFRESH_TIMEOUT, registry.read_view_index(list)).await {
            Ok(Ok(index)) => {
                registry.view_index.store(Arc::new(index));
                self.last_read = Some((change_token.clone(), Arc::downgrade(list)));
            }
            Ok(Err(error)) => tracing::debug!(%error, "could not list the views on the cubes' tables"),
            Err(_) => tracing::debug!("listing the views on the cubes' tables timed out"),
        }
        let pause = (IDLE_FACTOR * started_at.elapsed()).clamp(MIN_REFRESH_PAUSE, REFRESH_TIMEOUT * 2);
        self.not_before = Some(started_at + pause);
    }
}
