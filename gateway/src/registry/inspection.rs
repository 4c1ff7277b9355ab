//! Cube states for jobs, `SHOW` statements and the scheduler, all of which can wait for a cube that is loading.

use std::sync::Arc;
use std::time::{Duration, Instant};

use cubegate_metastore::CubeId;
use tokio::time::timeout;

use super::cube::Cube;
use super::probe::{ChangeRequest, ChangeToken};
use super::state::UnavailableReason;
use super::view_index::ViewIndexRefresher;
use super::{CubeRegistry, CubeState};
use crate::error::PgError;
use crate::postgres::upstream_timeout_error;

const PROBE_TIMEOUT: Duration = Duration::from_secs(4);
const SERVER_CHECK_PERIOD: Duration = Duration::from_secs(1);

/// Observes all cubes again and again.
#[derive(Default)]
pub struct CubePoller {
    /// When the server's settings were last checked.
    last_server_check: Option<(Instant, ChangeToken)>,
    view_index: ViewIndexRefresher,
}

impl CubeRegistry {
    /// What the last probe of each cube found.
    pub(crate) fn get_last_states(&self) -> Vec<CubeState> {
        self.list().iter().map(|cube| self.observer.get_last_observation(cube).0).collect()
    }

    /// The states as of one probe. Those that are loading are not waited for.
    pub(crate) async fn probe_cubes(
        &self,
        cubes: &[Arc<Cube>],
        checks_server: bool,
    ) -> Result<Vec<CubeState>, PgError> {
        let probing = self.observer.with_probe(|mut probe| async move {
            if checks_server {
                self.observer.check_server(&mut probe).await?;
            }
            Ok(self.observer.probe_cubes(&mut probe, cubes, &[], ChangeRequest::default()).await?.0)
        });
        let observations = timeout(PROBE_TIMEOUT, probing).await.map_err(|_| upstream_timeout_error())??;
        Ok(observations.into_iter().map(|(state, _)| state).collect())
    }

    /// The cube's state as of now. With `checks_server`, its layout also says which triggers the server needs now.
    pub(crate) async fn observe_cube(&self, id: CubeId, checks_server: bool) -> Result<CubeState, PgError> {
        loop {
            let cube = self.find_cube(id)?;
            let mut states = self.probe_cubes(std::slice::from_ref(&cube), checks_server).await?;
            if let Some(state) = states.pop().filter(|state| !state.is_loading()) {
                return Ok(state);
            } else if let Some(load) = self.observer.start_load(&cube) {
                load.result.await?;
            }
        }
    }

    /// The state of every cube. One that cannot be had within the timeout is as it was last seen.
    pub(crate) async fn observe_all(&self) -> Vec<CubeState> {
        let observing = async {
            loop {
                let states = self.probe_cubes(&self.list(), true).await?;
                let mut has_loaded = false;
                for state in states.iter().filter(|state| state.is_loading()) {
                    has_loaded |= self.load_or_log(state.cube()).await;
                }
                if !has_loaded {
                    return Ok::<_, PgError>(());
                }
            }
        };
        match timeout(PROBE_TIMEOUT, observing).await {
            Ok(Err(_)) => self
                .list()
                .iter()
                .map(|cube| CubeState::new_unavailable(cube, UnavailableReason::Unreachable))
                .collect(),
            _ => self.get_last_states(),
        }
    }

    /// Returns whether the cube is ready for another probe.
    async fn load_or_log(&self, cube: &Arc<Cube>) -> bool {
        let Some(load) = self.observer.start_load(cube) else { return true };
        load.result
            .await
            .inspect_err(|error| tracing::debug!(cube = cube.model().name, %error, "could not load a cube"))
            .is_ok()
    }

    pub(crate) async fn read_change_token(&self) -> Result<ChangeToken, PgError> {
        let reading = self.observer.with_probe(|mut probe| async move { probe.read_change_token().await });
        timeout(PROBE_TIMEOUT, reading).await.map_err(|_| upstream_timeout_error())?
    }
}

impl CubePoller {
    pub async fn poll(&mut self, cubes: &CubeRegistry) -> Result<Vec<CubeState>, PgError> {
        let (list, change_token) = (cubes.list(), cubes.read_change_token().await?);
        self.view_index.refresh(cubes, &list, &change_token).await;
        let is_due =
            |(at, checked): &(Instant, ChangeToken)| *checked != change_token && at.elapsed() >= SERVER_CHECK_PERIOD;
        let checks_server = self.last_server_check.as_ref().is_none_or(is_due);
        if checks_server {
            self.last_server_check = Some((Instant::now(), change_token));
        } else if let Some(observations) = cubes.observer.get_observations_at(&list, &change_token) {
            return Ok(observations.into_iter().map(|(state, _)| state).collect());
        }
        cubes.probe_cubes(&list, checks_server).await
    }

    /// Starts the loads that `states` need. Catalogs are loaded one at a time, which leaves connections for the loads
    /// that queries wait for.
    pub async fn start_loads(cubes: &CubeRegistry, states: &[CubeState]) {
        for cube in states.iter().filter(|state| state.is_loading()).map(CubeState::cube) {
            if cubes.observer.has_backlog(cube) {
                cubes.observer.start_load(cube);
            } else {
                timeout(PROBE_TIMEOUT, cubes.load_or_log(cube)).await.ok();
            }
        }
    }
}
