//! Finds PostgreSQL's programs.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, ensure};

/// Names the directory that holds `initdb`, to choose a version.
const BIN_DIRECTORY_VARIABLE: &str = "CUBEGATE_POSTGRES_BIN";

/// Debian keeps a directory per major version here, and none of them on `PATH`.
const DEBIAN_INSTALL_ROOT: &str = "/usr/lib/postgresql";

/// The path of one of PostgreSQL's programs, such as `psql`.
pub fn find_program(name: &str) -> anyhow::Result<PathBuf> {
    if let Some(directory) = env::var_os(BIN_DIRECTORY_VARIABLE) {
        ensure!(
            has_initdb(Path::new(&directory)),
            "{BIN_DIRECTORY_VARIABLE} is {directory:?}, which does not hold initdb"
        );
        return Ok(fs::canonicalize(directory)?.join(name));
    }
    let directory = find_bin_directory().with_context(|| {
        format!(
            "could not find PostgreSQL's server programs; install them (on Debian and Ubuntu: apt-get install postgresql), \
             and put initdb on PATH or its directory in {BIN_DIRECTORY_VARIABLE}"
        )
    })?;
    Ok(directory.join(name))
}

fn find_bin_directory() -> Option<PathBuf> {
    let on_path = env::split_paths(&env::var_os("PATH").unwrap_or_default()).find(|directory| has_initdb(directory));
    // Following links leads to the directory that has the other programs too.
    let linked = on_path.and_then(|directory| Some(directory.join("initdb").canonicalize().ok()?.parent()?.to_owned()));
    linked.or_else(|| {
        let directories = fs::read_dir(DEBIAN_INSTALL_ROOT).ok()?.flatten().map(|version| version.path().join("bin"));
        directories.filter(|directory| has_initdb(directory)).max()
    })
}

fn has_initdb(directory: &Path) -> bool {
    directory.join("initdb").is_file()
}
