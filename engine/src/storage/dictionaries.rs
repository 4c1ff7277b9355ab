//! Reads and writes dictionary files, and the key files that map a distinct count's IDs to values.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Int64Array, LargeBinaryArray};

use super::{FetchTimeout, FileHandle, Storage, StorageError, arrays, parquet_file};
use crate::column::KeySet;
use crate::column::dictionary::Dictionary;
use crate::value::Type;

/// What a value takes in memory besides its bytes: a slot, an allocation and a place in a hash table.
const VALUE_OVERHEAD: usize = 72;
/// A key has no slot or allocation of its own.
const KEY_OVERHEAD: usize = 12;

fn estimate_decoded_bytes(values: &ArrayRef, overhead: usize) -> usize {
    values.len() * overhead + values.get_buffer_memory_size()
}

impl Storage {
    /// Writes each spelling with its code, in the order of the codes. The dictionary has a value.
    pub(crate) fn write_dictionary(&self, dictionary: &Dictionary) -> Result<Arc<FileHandle>, StorageError> {
        let mut representations: Vec<_> = dictionary.iter_representations().collect();
        representations.sort_by_key(|&(_, code)| code);
        let values = arrays::from_values(representations.iter().map(|&(value, _)| value), dictionary.ty());
        let codes = Int64Array::from_iter_values(representations.iter().map(|(_, code)| code.0.into()));
        let bytes = estimate_decoded_bytes(&values, VALUE_OVERHEAD);
        let file =
            parquet_file::write(self, [("value".into(), values), ("code".into(), Arc::new(codes) as _)], Vec::new())?;
        file.decoded_reservation.lock().force_resize(bytes);
        Ok(file)
    }

    /// Writes keys, of which there is at least one, in the order of their ids.
    pub(crate) fn write_keys<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Result<Arc<FileHandle>, StorageError> {
        let keys: ArrayRef = Arc::new(keys.map(Some).collect::<LargeBinaryArray>());
        let bytes = estimate_decoded_bytes(&keys, KEY_OVERHEAD);
        let file = parquet_file::write(self, [("key".into(), keys)], Vec::new())?;
        file.decoded_reservation.lock().force_resize(bytes);
        Ok(file)
    }
}

impl FileHandle {
    pub fn read_dictionary(self: &Arc<Self>, ty: Type) -> Result<Dictionary, StorageError> {
        let columns = self.read(FetchTimeout::Unlimited, |reader| reader.read_columns(0..2))?;
        self.decoded_reservation
            .lock()
            .force_resize(columns.first().map_or(0, |values| estimate_decoded_bytes(values, VALUE_OVERHEAD)));
        let decode = || {
            let codes = arrays::to_i64_values(columns.get(1)?, Type::Int8)?.into_iter().map(|code| code as u32);
            Some(Dictionary::from_ranked(ty, arrays::to_values(&columns[0], ty)?.into_iter().zip(codes)))
        };
        decode().ok_or_else(|| self.corruption_error("it is not a dictionary of this type"))
    }

    pub(crate) fn read_keys(self: &Arc<Self>, timeout: FetchTimeout) -> Result<KeySet, StorageError> {
        let columns = self.read(timeout, |reader| reader.read_columns(0..1))?;
        self.decoded_reservation
            .lock()
            .force_resize(columns.first().map_or(0, |keys| estimate_decoded_bytes(keys, KEY_OVERHEAD)));
        let keys = columns.first().and_then(|keys| keys.as_binary_opt::<i64>());
        Ok(KeySet::default().with_keys(keys.ok_or_else(|| self.corruption_error("it holds no keys"))?.iter().flatten()))
    }
}
