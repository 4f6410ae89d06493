//! What the user's own flags say about the ranks' variables.
//!
//! Only a launcher knows where its flags end and the program's begin, so all words are searched.
//! Callers ask only for names that no program's argument would hold.

use std::ffi::OsString;

use super::launcher::Mpi;

pub const ENV_LIST: &str = "OMPI_MCA_mca_base_env_list";

#[derive(Default)]
pub struct Flags {
    /// Variables with their values, in order. `--mca NAME` is the variable `OMPI_MCA_NAME`.
    pub given: Vec<(String, String)>,
    /// The line starts several programs, and a flag may be meant for one alone.
    pub is_mpmd: bool,
    /// Hydra is told to hold the environment back.
    pub hides_environment: bool,
    /// The value of srun's `--export`.
    pub export: Option<String>,
    /// Which argument is the value of `--mca mca_base_env_list`.
    pub env_list_at: Option<usize>,
}

impl Flags {
    pub fn read(mpi: Mpi, arguments: &[OsString]) -> Self {
        let words: Vec<_> = arguments.iter().map(|it| it.to_string_lossy()).collect();
        let word = |index: usize| words.get(index).map_or("", |word| word);
        let mut flags = Self::default();
        for index in 0..words.len() {
            flags.is_mpmd |= word(index) == ":";
            let Some(flag) = word(index).strip_prefix('-') else {
                continue;
            };
            let flag = flag.strip_prefix('-').unwrap_or(flag);
            let (first, second) = (word(index + 1), word(index + 2));
            match (mpi, flag) {
                (Mpi::OpenMpi4 | Mpi::OpenMpi5, "mca" | "gmca" | "omca" | "gomca") => {
                    let name = format!("OMPI_MCA_{first}");
                    if name == ENV_LIST && index + 2 < words.len() {
                        flags.env_list_at = Some(index + 2);
                        second.split(';').for_each(|entry| flags.assign(entry));
                    } else {
                        flags.given.push((name, second.into()));
                    }
                }
                (Mpi::OpenMpi4 | Mpi::OpenMpi5, "x") => flags.assign(first),
                (Mpi::Mpich | Mpi::Intel, "genv" | "env") if first.contains('=') => {
                    flags.assign(first);
                }
                (Mpi::Mpich | Mpi::Intel, "genv" | "env") => {
                    flags.given.push((first.into(), second.into()));
                }
                (Mpi::Mpich | Mpi::Intel, "genvnone" | "envnone" | "genvlist" | "envlist") => {
                    flags.hides_environment = true;
                }
                (Mpi::Any, "export") => flags.take_export(first),
                (Mpi::Any, _) if flag.starts_with("export=") => {
                    flags.take_export(&flag["export=".len()..]);
                }
                _ => {}
            }
        }
        flags
    }

    /// The last value that a flag gives the variable.
    pub fn value_of(&self, name: &str) -> Option<&str> {
        let found = self.given.iter().rfind(|(given, _)| given == name);
        found.map(|(_, value)| value.as_str())
    }

    /// A name alone passes the launcher's own value on, and so changes nothing.
    fn assign(&mut self, entry: &str) {
        if let Some((name, value)) = entry.split_once('=') {
            self.given.push((name.into(), value.into()));
        }
    }

    /// A program may have an `--export` too. srun's holds `ALL`, `NONE` or variables' names, and
    /// those are in capitals.
    fn take_export(&mut self, list: &str) {
        let first = list.split([',', '=']).next().unwrap_or_default();
        let is_capital = |letter| matches!(letter, 'A'..='Z' | '0'..='9' | '_');
        let is_keyword = ["all", "none"].contains(&first);
        if is_keyword || !first.is_empty() && first.chars().all(is_capital) {
            list.split(',').for_each(|entry| self.assign(entry));
            self.export.get_or_insert_with(|| list.into());
        }
    }
}
