fn main() {
    // libfabric unloads providers at exit, while an application's threads may still be inside.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}
