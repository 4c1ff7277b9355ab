//! End-to-end tests: the real `cubegate` binary in front of a real PostgreSQL, which supplies the expected answers.

pub mod harness;

mod access;
mod access_rules;
mod benchmark_queries;
mod builds;
mod clients;
mod cluster;
mod connections;
mod contention;
mod cubes;
mod definitions;
mod engines;
mod faults;
mod freshness;
mod grains;
mod http;
mod matching;
mod measures;
mod memory;
mod modelling;
mod object_storage;
mod operations;
mod proxy;
mod query_log;
mod random;
mod releases;
mod resource_limits;
mod reuse;
mod rewrites;
mod sessions;
mod temp_postgres;
mod upgrade;
mod values;
mod views;
