//! Compares a build with the upstream database, and repairs the ranges that differ.

mod sampler;
pub(crate) mod verification;

use cubegate_engine::model::manifest::Segment;

pub use self::sampler::VerificationSampler;
pub use self::verification::{RepairAction, Verification};

pub fn format_segment_name(segment: &Segment) -> String {
    format!("segment {}", segment.id.0)
}
