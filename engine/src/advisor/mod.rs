//! Selects a cube's cuboids: those that its definition declares, default ones, and those learned from its queries.
//!
//! The selection cannot change a query result, because the base cuboid has every dimension.

pub(crate) mod defaults;
mod estimate;
mod learned;
mod sample;
mod selection;

pub use self::estimate::CubeEstimate;
pub use self::learned::WorkloadEntry;
pub use self::sample::{SAMPLE_ROWS, estimate_distinct};
