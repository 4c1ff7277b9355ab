//! The rows of a binary COPY, with each cell read as every type.

#![no_main]

use cubegate::postgres::extract::copy::{self, CopyBlock};
use cubegate_engine::value::Type;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let block = CopyBlock::from(bytes.to_vec());
    let Ok(rows) = block.parse_rows() else { return };
    assert_eq!(rows.iter().len(), rows.len());
    let mut size = 2 * rows.len();
    for &cell in rows.iter().flatten() {
        size += 4 + cell.map_or(0, <[u8]>::len);
        cell.and_then(copy::decode_integer);
        Type::BUILT_IN.into_iter().for_each(|ty| drop(copy::decode_value(ty, cell)));
    }
    assert_eq!(size, bytes.len(), "every byte belongs to a row");
});
