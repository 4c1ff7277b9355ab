//! Cube files in a directory that only the gateway's user can read.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, DirEntry, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use super::StorageError;

pub struct Directory(PathBuf);

impl Directory {
    pub fn open(path: &Path) -> Result<Directory, StorageError> {
        let directory = Directory(path.to_owned());
        create_private_directory(path).map_err(|cause| directory.io_error(cause))?;
        Ok(directory)
    }

    /// The first proposal that anyone has made.
    pub fn get_or_create_marker(&self, name: &str, initial_value: &str) -> Result<String, StorageError> {
        let marker = self.file_path(name);
        let read = || {
            create_private_directory(&self.0)?;
            // A link is made with its target in one step, so of two who start at once both read the same.
            match symlink(initial_value, &marker) {
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
                _ => Ok(fs::read_link(&marker)?.display().to_string()),
            }
        };
        read().map_err(|cause| self.io_error(cause))
    }

    pub fn file_path(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub fn list(&self) -> Result<HashMap<String, u64>, StorageError> {
        list_file_sizes(&self.0).map_err(|cause| self.io_error(cause))
    }

    pub fn delete(&self, name: &str) -> Result<(), StorageError> {
        match fs::remove_file(self.file_path(name)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(StorageError::Io { file: name.into(), cause }),
            _ => Ok(()),
        }
    }

    pub fn write(&self, name: &str, contents: &[u8]) -> Result<(), StorageError> {
        let write = || {
            let mut file = create_file(&self.0, name)?;
            file.write_all(contents)?;
            file.sync_all()
        };
        write().map_err(|cause| StorageError::Io { file: name.into(), cause })
    }

    /// Makes the names of the files written so far durable.
    pub fn sync(&self) -> Result<(), StorageError> {
        create_private_directory(&self.0)
            .and_then(|()| File::open(&self.0)?.sync_all())
            .map_err(|cause| self.io_error(cause))
    }

    fn io_error(&self, cause: io::Error) -> StorageError {
        StorageError::Io { file: self.0.display().to_string(), cause }
    }
}

pub fn create_private_directory(directory: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    fs::set_permissions(directory, Permissions::from_mode(0o700))
}

/// Makes the directory again if someone has removed it.
pub fn create_file(directory: &Path, name: &str) -> io::Result<File> {
    create_private_directory(directory)?;
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(directory.join(name))
}

/// A directory that is gone is empty.
pub fn list_file_sizes(directory: &Path) -> io::Result<HashMap<String, u64>> {
    let entries: Vec<_> = match fs::read_dir(directory).and_then(Iterator::collect) {
        Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Vec::new(),
        entries => entries?,
    };
    let file = |entry: &DirEntry| Some((entry.file_name().into_string().ok()?, entry.metadata().ok()?.len()));
    Ok(entries.iter().filter_map(file).collect())
}
