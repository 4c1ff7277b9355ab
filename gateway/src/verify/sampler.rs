//! Verifies a sample of live query results in the background.
//!
//! A client's SQL never runs under the service account. So the comparison uses the groups that the result was computed
//! from: the cube's own dimensions and measures, with the query's filter as a list of values.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Instant;

use cubegate_engine::model::Model;
use cubegate_engine::model::condition::ScanRequirements;
use cubegate_metastore::CubeId;

use super::verification::{RepairAction, Verification};
use crate::alerts::AlertSender;
use crate::error::{PgError, SqlState};
use crate::registry::{CubeRegistry, CubeState};
use crate::util::task;

/// After a check, none starts for this many times as long as it took.
const COOLDOWN_FACTOR: u32 = 4;

pub struct VerificationSampler {
    registry: Arc<CubeRegistry>,
    alerts: Arc<AlertSender>,
    /// The bits of the chance that an answer is checked.
    sample_rate_bits: AtomicU64,
    is_busy: AtomicBool,
}

impl VerificationSampler {
    pub fn new(registry: &Arc<CubeRegistry>, alerts: &Arc<AlertSender>) -> Self {
        let (sample_rate_bits, is_busy) = Default::default();
        VerificationSampler { registry: Arc::clone(registry), alerts: Arc::clone(alerts), sample_rate_bits, is_busy }
    }

    pub fn set_sample_rate(&self, sample_rate: f64) {
        self.sample_rate_bits.store(sample_rate.to_bits(), Ordering::Relaxed);
    }

    /// Takes note that a cube has answered. Unless that is chosen for a check, it costs one load.
    pub fn sample_answer(self: &Arc<Self>, state: &CubeState, requirements: impl FnOnce() -> ScanRequirements) {
        let sample_rate = f64::from_bits(self.sample_rate_bits.load(Ordering::Relaxed));
        if sample_rate == 0.0
            || !state.cube().is_exact()
            || fastrand::f64() >= sample_rate
            || self.is_busy.swap(true, Ordering::Acquire)
        {
            return;
        }
        let (sampler, requirements) = (Arc::clone(self), requirements());
        let (id, model) = (state.cube().id, Arc::clone(state.model()));
        task::spawn(async move {
            let started = Instant::now();
            match verify_sample(&sampler, id, &model, &requirements).await {
                Ok(agrees) => tracing::info!(cube = model.name, agrees, "checked an answer against the warehouse"),
                Err(error) => tracing::debug!(cube = model.name, %error, "could not check an answer"),
            }
            tokio::time::sleep(COOLDOWN_FACTOR * started.elapsed()).await;
            sampler.is_busy.store(false, Ordering::Release);
        });
    }
}

async fn verify_sample(
    sampler: &VerificationSampler,
    id: CubeId,
    model: &Arc<Model>,
    requirements: &ScanRequirements,
) -> Result<bool, PgError> {
    let mut verification = Verification::open(&sampler.registry, id).await?;
    if !Arc::ptr_eq(verification.cube().model(), model) {
        return Err(PgError::new(SqlState::T_R_SERIALIZATION_FAILURE, "the cube's definition has changed"));
    }
    let mismatched_segments =
        verification.find_mismatched_segments(&verification.current_segments(), requirements).await?;
    for segment in &mismatched_segments {
        let finding = format!("a sampled answer differs from the warehouse in {}", super::format_segment_name(segment));
        verification.add_finding(finding, RepairAction::RefreshRange(segment.range));
    }
    verification.finish(&sampler.alerts).await.map(|_| mismatched_segments.is_empty())
}
