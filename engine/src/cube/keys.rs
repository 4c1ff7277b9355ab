//! The values that the IDs of a cube's distinct counts refer to. They are loaded on first use.

use std::sync::Arc;

use super::{CubeVersion, VersionContents};
use crate::column::KeySet;
use crate::model::MeasureId;
use crate::model::manifest::Field;
use crate::storage::{FetchTimeout, StorageError};

impl CubeVersion {
    /// Whether rows can be encoded for this version without reading a file.
    pub fn has_loaded_keys(&self) -> bool {
        self.contents.keys.iter().all(|(field, keys)| keys.get().is_some() || self.contents.files.get(field).is_none())
    }

    /// Afterwards a patch of these measures reads no file.
    pub fn preload_keys(&self, measures: &[MeasureId], timeout: FetchTimeout) -> Result<(), StorageError> {
        measures.iter().try_for_each(|&measure| self.contents.load_keys(measure, timeout).map(drop))
    }
}

impl VersionContents {
    /// `None` unless the measure is a distinct count.
    pub fn load_keys(&self, measure: MeasureId, timeout: FetchTimeout) -> Result<Option<Arc<KeySet>>, StorageError> {
        let Some(keys) = self.keys.get(Field::Measure(measure)) else { return Ok(None) };
        Ok(Some(match (keys.get(), self.files.get(Field::Measure(measure))) {
            (Some(stored), _) => stored.clone(),
            (None, Some(file)) => file.read_keys(timeout).map(|read| keys.get_or_init(|| Arc::new(read)).clone())?,
            (None, None) => Arc::default(),
        }))
    }
}
