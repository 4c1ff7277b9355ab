//! In-memory column encodings: dictionaries, packed integers, and the hash tables that assign codes.

mod byte_map;
pub mod dictionary;
mod dictionary_column;
mod key_set;
mod packed_ints;

pub use self::byte_map::ByteMap;
pub(crate) use self::dictionary_column::{BLOCK_ROWS, DictionaryColumn};
pub(crate) use self::key_set::KeySet;
pub(crate) use self::packed_ints::{PackedInts, RowSelection};
