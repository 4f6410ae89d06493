//! Finds plait's two libraries, and has the ranks load them. They lie in one folder, which must have
//! the same path on every node.

use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use plait_ffi::provider;

use super::flags::Flags;
use super::launcher::{Launcher, Mpi};
use super::variables::{Additions, Variables, inherited};
use crate::output;

const PROVIDER: &str = "libplait-fi.so";
const PRELOADED: &str = "libplait_mpi.so";
const PROVIDER_PATH: &str = "FI_PROVIDER_PATH";
const PRELOAD: &str = "LD_PRELOAD";

/// Where Intel MPI's packages keep libfabric's own providers, under its root.
const INTEL_FOLDERS: [&str; 4] = [
    "opt/mpi/libfabric/lib/prov",
    "libfabric/lib/prov",
    "lib/libfabric",
    "lib",
];

pub fn add(
    launcher: &Launcher,
    flags: &Flags,
    preloads: bool,
    variables: &mut Variables,
) -> Result<()> {
    let given = inherited(PROVIDER_PATH)?.unwrap_or_default();
    let files = &[PROVIDER, PRELOADED][..1 + usize::from(preloads)];
    let folder = find(files, &given)?;
    // The variable replaces libfabric's own folder, where the rails' providers may be.
    let others = given
        .is_empty()
        .then(|| other_providers(launcher))
        .flatten();
    let others = others.filter(|it| *it != folder).into_iter();
    let additions = if launcher.may_start(Mpi::Intel) {
        // Its libfabric searches only the first folder, but also takes single files after a `+`.
        Additions {
            ahead: others.collect(),
            behind: vec![format!("+{folder}/{PROVIDER}"), folder.clone()],
        }
    } else {
        Additions {
            ahead: vec![folder.clone()],
            behind: others.collect(),
        }
    };
    variables.extend_path(PROVIDER_PATH, additions)?;
    if preloads {
        preload(&folder, flags, variables)?;
    }
    Ok(())
}

/// The first folder with all these files: of the user's, those beside this command, and libfabric's.
fn find(files: &[&str], given: &str) -> Result<String> {
    let command = env::current_exe().context("cannot find the plait command")?;
    let bin = command.parent().unwrap_or(&command);
    let prefix = bin.parent().unwrap_or(bin);
    let named = given.trim_start_matches('@').split(':');
    let found = (named.filter(|it| !it.is_empty()).map(PathBuf::from))
        .chain([bin.into()])
        .chain(["lib", "lib64"].map(|lib| prefix.join(lib).join("libfabric")))
        .chain(std::iter::once_with(default_folder).flatten())
        .find(|folder| files.iter().all(|file| folder.join(file).is_file()))
        .with_context(|| {
            format!(
                "cannot find {} beside {} or where libfabric looks; run `make install` in plait's \
                 source, or set {PROVIDER_PATH} to the folder",
                files.join(" and "),
                command.display()
            )
        })?;
    let found = std::path::absolute(found)?;
    let text = found.to_str().filter(|text| !text.contains(':'));
    let unfit = || format!("{found:?} has a ':' or is not UTF-8, so no search path can name it");
    Ok(text.with_context(unfit)?.into())
}

fn default_folder() -> Option<PathBuf> {
    env::split_paths(&provider::default_provider_path()?).next()
}

/// The folder that the MPI's libfabric searches by itself, if there is one.
fn other_providers(launcher: &Launcher) -> Option<String> {
    let folder = if launcher.may_start(Mpi::Intel) {
        let root = env::var_os("I_MPI_ROOT").map(PathBuf::from);
        let root = root.or(launcher.prefix.clone())?;
        let mut folders = INTEL_FOLDERS.iter().map(|folder| root.join(folder));
        folders.find(|folder| folder.join("libtcp-fi.so").exists())
    } else {
        let lib = launcher
            .prefix
            .as_deref()
            .unwrap_or(Path::new("/usr"))
            .join("lib");
        let has_its_own = lib.join("libfabric.so.1").exists();
        has_its_own
            .then(|| lib.join("libfabric"))
            .or_else(default_folder)
    };
    Some(folder.filter(|folder| folder.is_dir())?.to_str()?.into())
}

fn preload(folder: &str, flags: &Flags, variables: &mut Variables) -> Result<()> {
    let behind = |entry: String| Additions {
        ahead: Vec::new(),
        behind: vec![entry],
    };
    let mut entry = format!("{folder}/{PRELOADED}");
    // The loader splits this list at spaces too, and its search path at semicolons.
    if folder.contains(' ') {
        ensure!(
            !folder.contains(';'),
            "nothing can be preloaded from {folder:?}, which has a space and a ';'; \
             install plait elsewhere, or pass --no-preload"
        );
        variables.extend_path("LD_LIBRARY_PATH", behind(folder.into()))?;
        entry = PRELOADED.into();
    }
    if (flags.value_of(PRELOAD)).is_some_and(|list| !list.contains(PRELOADED)) {
        output::warn(format_args!(
            "your flag for {PRELOAD} wins, so MPI_Init is not checked and Open MPI's MPI_Mrecv is \
             not mended; add {entry} to it"
        ));
    }
    variables.extend_path(PRELOAD, behind(entry))
}
