//! Reads PostgreSQL's system catalogs: resolves definitions, and detects changes to the objects that they use.

pub mod digest;
pub mod foreign;
pub mod options;
pub mod planner_catalog;
pub mod resolve;
pub mod routines;
pub mod source_schema;
pub mod views;
