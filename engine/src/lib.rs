//! The cube engine: the cube model, SQL matching, builds, storage and scans.
//!
//! This crate opens no connection. The caller supplies all data that it requires from PostgreSQL.

pub mod advisor;
mod aggregate;
pub mod build;
pub mod catalog;
pub mod column;
pub mod compare;
pub mod cube;
mod cuboid;
pub mod executor;
pub mod lexer;
pub mod memory;
pub mod miss;
pub mod model;
pub mod plan;
pub mod pruning;
pub mod scan;
pub mod sql;
pub mod storage;
pub mod value;
