//! The gateway: the wire protocol, routing, warehouse access and cubegate's own statements.

pub mod admin;
pub mod alerts;
pub mod cli;
pub mod cluster;
pub mod config;
mod database;
pub mod ddl;
pub mod error;
mod http;
mod jobs;
mod metrics;
pub mod object_store;
pub mod postgres;
pub mod protocol;
pub mod proxy;
pub mod query_log;
pub mod registry;
pub mod router;
pub mod server;
pub mod session;
pub mod util;
mod verify;
