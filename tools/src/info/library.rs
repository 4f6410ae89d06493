//! Which libfabric and which provider this process has loaded. libfabric skips a provider that
//! it cannot load without a word, so the reason and the cure are worked out here.

use std::path::{Path, PathBuf};
use std::{env, fs};

use libloading::os::unix::{Library, RTLD_NOW};
use plait_config::NAME;
use plait_ffi::{library_version, private, provider};
use serde::Serialize;

const FILE: &str = "libplait-fi.so";
const PATH: &str = "FI_PROVIDER_PATH";

#[derive(Serialize)]
pub struct Libfabric {
    pub version: String,
    pub path: Option<String>,
    /// The folders in which it looks for providers.
    pub provider_path: Vec<PathBuf>,
}

impl Libfabric {
    pub fn loaded() -> Self {
        let version = library_version();
        let given = env::var(PATH).unwrap_or_default();
        // A leading `@` orders providers, and an entry with a `+` is one file, not a folder.
        let entries = given.trim_start_matches('@').split(':');
        let folders = entries.filter(|entry| !entry.is_empty() && !entry.starts_with('+'));
        let folders: Vec<_> = folders.map(PathBuf::from).collect();
        Self {
            version: format!("{}.{}", version >> 16, version & 0xffff),
            path: mapped_file("libfabric.so"),
            provider_path: if folders.is_empty() {
                default_folders()
            } else {
                folders
            },
        }
    }
}

/// The provider's file, or why libfabric has not loaded it and what to do.
pub fn provider(libfabric: &Libfabric) -> Result<String, String> {
    if private::provider_names().iter().any(|name| name == NAME) {
        return Ok(mapped_file("libplait").unwrap_or_else(|| FILE.into()));
    }
    let searched = &libfabric.provider_path;
    if let Some(folder) = searched.iter().find(|folder| holds_provider(folder)) {
        return Err(format!(
            "libfabric cannot load its provider: {}; build plait on this system, against \
             this libfabric, and install it again",
            load_error(&folder.join(FILE))
        ));
    }
    let cure = match likely_folders(searched).find(|folder| holds_provider(folder)) {
        Some(folder) => {
            let folder = folder.to_string_lossy();
            let word = shlex::try_quote(&folder).unwrap_or_default();
            format!("run: export {PATH}={word}")
        }
        None => format!("run `make install` in plait's source, or set {PATH} to its folder"),
    };
    let searched: Vec<_> = searched.iter().map(|it| it.to_string_lossy()).collect();
    Err(format!(
        "{FILE} is not where libfabric looks ({}); {cure}",
        searched.join(", ")
    ))
}

fn default_folders() -> Vec<PathBuf> {
    let path = provider::default_provider_path();
    path.iter().flat_map(env::split_paths).collect()
}

/// A link whose target is gone counts, so that the loader's complaint about it is shown.
fn holds_provider(folder: &Path) -> bool {
    folder.join(FILE).symlink_metadata().is_ok()
}

/// Where the provider is after `make`, after `make install`, or if the path names its file.
fn likely_folders(searched: &[PathBuf]) -> impl Iterator<Item = PathBuf> {
    let named = searched.iter().filter(|entry| entry.ends_with(FILE));
    let mut folders: Vec<_> = named
        .filter_map(|file| Some(file.parent()?.into()))
        .collect();
    let command = env::current_exe().unwrap_or_default();
    if let Some(bin) = command.parent() {
        let prefix = bin.parent().unwrap_or(bin);
        folders.push(bin.into());
        folders.extend(["lib", "lib64"].map(|lib| prefix.join(lib).join("libfabric")));
    }
    folders.into_iter().chain(default_folders())
}

fn load_error(file: &Path) -> String {
    // SAFETY: libfabric has just opened the same file in the same way.
    match unsafe { Library::open(Some(file), RTLD_NOW) } {
        Ok(_) => format!(
            "{} did not register (FI_LOG_LEVEL=info says why)",
            file.display()
        ),
        Err(error) => {
            let (file, error) = (file.to_string_lossy(), error.to_string());
            // The loader names the file that it lacks, which may be another one.
            if error.starts_with(&*file) {
                error
            } else {
                format!("{file}: {error}")
            }
        }
    }
}

/// The file in this process's memory whose name begins with `name`.
fn mapped_file(name: &str) -> Option<String> {
    let maps = fs::read("/proc/self/maps").ok()?;
    let maps = String::from_utf8_lossy(&maps);
    let mut files = maps
        .lines()
        .filter_map(|line| Some(&line[line.find('/')?..]));
    let is_named = |file: &&str| {
        file.rsplit('/')
            .next()
            .is_some_and(|it| it.starts_with(name))
    };
    files.find(is_named).map(String::from)
}
