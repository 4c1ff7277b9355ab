//! Forwards messages between a client and its upstream connection, and tracks the protocol state of both.

pub mod cancel;
pub mod connection;
pub mod forward_permit;
pub mod internal_query;
pub mod protocol_state;
pub mod response_rewrite;
pub mod upstream;
pub mod wait_budget;
