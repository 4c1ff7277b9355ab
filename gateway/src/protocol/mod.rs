//! Encoding and decoding of PostgreSQL's frontend/backend protocol.
//!
//! Frames are split by tag and length and forwarded unmodified. Only the few that the gateway handles are decoded, in
//! place and without assuming a character encoding.

pub mod backend;
pub mod buffered_stream;
pub mod connection_string;
pub mod frame;
pub mod frontend;
pub mod statement;
pub mod stream;
pub mod tls;
