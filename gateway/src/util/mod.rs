//! Concurrency helpers that know nothing of cubes or PostgreSQL.

pub mod pipeline;
pub mod retry;
pub mod semaphore;
pub mod spin_wait;
pub mod task;
pub mod watchdog;
