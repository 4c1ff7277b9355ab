//! Cubes under writes, DDL and faults: results are never stale, and queries return to the cube automatically.

pub mod concurrent;
mod faults;
mod live;
mod maintenance;
mod materialized_views;
mod merged;
mod read_only;
mod tracking;
mod unlogged_changes;
