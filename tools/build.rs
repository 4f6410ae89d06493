//! Lets a `plait` that is installed beside a libfabric (a conda or Spack prefix) load that one,
//! since it is the one that finds the provider installed with it.

fn main() {
    println!("cargo::rustc-link-arg-bins=-Wl,-rpath,$ORIGIN/../lib");
    println!("cargo::rerun-if-changed=build.rs");
}
