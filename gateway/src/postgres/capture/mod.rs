//! Change capture: row triggers that write each table's changed rows to a log, and the reading of those logs.

pub mod change_log;
pub mod epochs;
pub mod snapshot;
pub mod table_log;
pub mod tracking;
mod trigger_functions;
pub mod triggers;
pub mod xid_status;
