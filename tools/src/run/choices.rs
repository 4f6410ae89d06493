//! The variables by which each MPI is made to choose plait, and nothing else.
//!
//! A user's value that still leads to plait is kept. One that leads elsewhere wins, with a warning,
//! if it is a flag. If it is only inherited, as from a site's module, it gives way, with a note.

use anyhow::Result;
use plait_config::NAME;

use super::flags::Flags;
use super::launcher::{Launcher, Mpi};
use super::variables::{self, Variables, inherited};
use crate::output;

const OPEN_MPI: &[Mpi] = &[Mpi::OpenMpi4, Mpi::OpenMpi5];
const EVERY_MPI: &[Mpi] = &[Mpi::OpenMpi4, Mpi::OpenMpi5, Mpi::Mpich, Mpi::Intel];
const BTL: &str = "OMPI_MCA_btl";

/// What a variable decides.
#[derive(Clone, Copy, PartialEq)]
enum Matter {
    /// Whether messages go through libfabric.
    Messages,
    /// Which of its providers they take.
    Provider,
    Windows,
}

struct Choice {
    mpis: &'static [Mpi],
    matter: Matter,
    name: &'static str,
    value: &'static str,
    leads_to_plait: fn(&str) -> bool,
}

const CHOICES: &[Choice] = &[
    provider(EVERY_MPI, "FI_PROVIDER"),
    provider(OPEN_MPI, "OMPI_MCA_opal_common_ofi_provider_include"),
    provider(&[Mpi::Intel], "I_MPI_OFI_PROVIDER"),
    Choice {
        mpis: OPEN_MPI,
        matter: Matter::Messages,
        name: "OMPI_MCA_pml",
        value: "cm",
        leads_to_plait: |list| allows(list, "cm"),
    },
    Choice {
        mpis: OPEN_MPI,
        matter: Matter::Messages,
        name: "OMPI_MCA_mtl",
        value: "ofi",
        leads_to_plait: |list| allows(list, "ofi"),
    },
    // The preloaded library takes `ofi` out again for a program that makes no window.
    Choice {
        mpis: OPEN_MPI,
        matter: Matter::Windows,
        name: BTL,
        value: "self,ofi",
        leads_to_plait: |list| allows(list, "ofi"),
    },
    Choice {
        mpis: OPEN_MPI,
        matter: Matter::Windows,
        name: "OMPI_MCA_osc",
        value: "^ucx",
        leads_to_plait: |list| !allows(list, "ucx"),
    },
    Choice {
        mpis: &[Mpi::Mpich],
        matter: Matter::Messages,
        name: "MPIR_CVAR_CH4_NETMOD",
        value: "ofi",
        leads_to_plait: |name| name.eq_ignore_ascii_case("ofi"),
    },
    Choice {
        mpis: &[Mpi::Intel],
        matter: Matter::Messages,
        name: "I_MPI_FABRICS",
        value: "ofi",
        leads_to_plait: |fabrics| fabrics.ends_with("ofi"),
    },
];

/// What any value of the user's overrides without a word.
const DEFAULTS: &[(&[Mpi], &str, &str)] = &[
    // An MPI may ignore a failed operation, or wait for any source for ever.
    (EVERY_MPI, "FI_PLAIT_ON_FAILURE", "abort"),
    // Below `osc pt2pt`, which only 4 has: there `osc rdma` crashes in a compare-and-swap.
    (&[Mpi::OpenMpi4], "OMPI_MCA_osc_rdma_priority", "5"),
    // For those who need `osc rdma` all the same: `btl ofi` aborts at an atomic such as MPI_MAX.
    (&[Mpi::OpenMpi4], "OMPI_MCA_osc_rdma_acc_use_amo", "0"),
    // Or ranks of one node would talk past plait.
    (&[Mpi::Mpich], "MPIR_CVAR_NOLOCAL", "1"),
    // Its MPI_Put follows a null pointer if a provider picks keys and takes offsets for addresses.
    (&[Mpi::Intel], "MPIR_CVAR_CH4_OFI_ENABLE_RMA", "0"),
];

const fn provider(mpis: &'static [Mpi], name: &'static str) -> Choice {
    Choice {
        mpis,
        matter: Matter::Provider,
        name,
        value: NAME,
        leads_to_plait: |list| allows(list, NAME) && !list.starts_with('^'),
    }
}

/// Reads a list as Open MPI and libfabric do: with `^` ahead, it names what is excluded.
fn allows(list: &str, name: &str) -> bool {
    let mut names = list.trim_start_matches('^').split(',');
    names.any(|it| it.trim().eq_ignore_ascii_case(name)) != list.starts_with('^')
}

pub fn choose_plait(launcher: &Launcher, flags: &Flags, variables: &mut Variables) -> Result<()> {
    let applies = |mpis: &[Mpi]| mpis.iter().any(|&mpi| launcher.may_start(mpi));
    let choices = || CHOICES.iter().filter(|choice| applies(choice.mpis));
    let overruled: Vec<_> = choices()
        .filter(|choice| choice.is_overruled_by(flags))
        .map(|choice| choice.matter)
        .collect();
    for choice in choices() {
        // Half of plait's choice would only make the user's fail.
        let is_moot = match choice.matter {
            Matter::Provider => overruled.contains(&Matter::Provider),
            Matter::Messages | Matter::Windows => overruled.contains(&Matter::Messages),
        };
        if !is_moot {
            variables.set(choice.name, choice.settle(flags)?);
        }
    }
    for (_, name, value) in DEFAULTS.iter().filter(|(mpis, ..)| applies(mpis)) {
        variables.set_default(name, value)?;
    }
    if overruled.iter().any(|&matter| matter != Matter::Windows) {
        variables.set("PLAIT_MPI_CHECK", "off");
    }
    if flags.value_of(BTL).is_some() {
        variables.set("PLAIT_MPI_WINDOWS", "on");
    }
    // Open MPI 5 gives a spawned rank the launcher's variables, but not those of its flags.
    for (name, value) in &flags.given {
        if !flags.is_mpmd && variables::is_for_libfabric(name) {
            variables.set(name, value);
        }
    }
    Ok(())
}

impl Choice {
    /// Warns if it is.
    fn is_overruled_by(&self, flags: &Flags) -> bool {
        let given = flags.value_of(self.name);
        let Some(value) = given.filter(|value| !(self.leads_to_plait)(value)) else {
            return false;
        };
        let traffic = match self.matter {
            Matter::Windows => "windows",
            Matter::Messages | Matter::Provider => "messages",
        };
        output::warn(format_args!(
            "your flag for {}={value:?} wins, so {traffic} may not go over plait",
            self.name.trim_start_matches("OMPI_MCA_")
        ));
        true
    }

    fn settle(&self, flags: &Flags) -> Result<String> {
        let Self { name, value, .. } = *self;
        if let Some(given) = flags.value_of(name).filter(|_| !flags.is_mpmd) {
            return Ok(given.into());
        }
        Ok(match inherited(name)? {
            Some(given) if (self.leads_to_plait)(&given) => given,
            Some(given) => {
                output::note(format_args!(
                    "{name}={given:?} would lead away from plait, and is replaced by {value}"
                ));
                value.into()
            }
            None => value.into(),
        })
    }
}
