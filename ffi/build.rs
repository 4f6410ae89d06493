//! Turns libfabric's headers into Rust. Headers of 1.17 and of 2.x give the same names and
//! types, so that no other file needs to know which were used.

use std::collections::HashMap;
use std::path::PathBuf;

use bindgen::callbacks::{IntKind, ParseCallbacks};
use syn::{Fields, Item, ItemStruct, Type, parse_quote};

/// Written by hand in `sys.rs`: casts, newer than 1.17, or wrapped in a deprecation pragma in 2.x.
const BY_HAND: &str = "FI_(ADDR_UNSPEC|ADDR_NOTAVAIL|KEY_NOTAVAIL|SHARED_CONTEXT|MR_UNSPEC|\
                       OPT_CUDA_API_PERMITTED|\
                       MR_BASIC|MR_SCALABLE|LOCAL_MR|ORDER_NONE|ORDER_STRICT|ORDER_DATA|REG_MR)";

/// Structs that a provider fills in, each with its last field in 1.17. Later fields are cut:
/// tables of operations state their size, and an older application has no room for them.
const LAST_FIELDS: [(&str, &str); 6] = [
    ("fi_cq_err_entry", "err_data_size"),
    ("fi_ops_av", "av_set"),
    ("fi_ops_cntr", "seterr"),
    ("fi_ops_cq", "strerror"),
    ("fi_ops_domain", "endpoint2"),
    ("fi_ops_ep", "tx_size_left"),
];

/// Nameless enums, each known by one member, and the type of the field that takes their values.
const ENUM_TYPES: [(&str, &str); 7] = [
    ("FI_CLASS_UNSPEC", "usize"),
    ("FI_EOTHER", "i32"),
    ("FI_GETFIDFLAG", "i32"),
    ("FI_HMEM_P2P_ENABLED", "i32"),
    ("FI_NAME_MAX", "usize"),
    ("FI_OPT_ENDPOINT", "i32"),
    ("FI_OPT_MIN_MULTI_RECV", "i32"),
];

#[derive(Debug)]
struct MacroTypes;

impl ParseCallbacks for MacroTypes {
    fn int_macro(&self, name: &str, value: i64) -> Option<IntKind> {
        let is_errno = name.starts_with("FI_E") || name == "FI_SUCCESS";
        let fits_an_int = (0..1 << 16).contains(&value);
        Some(if (is_errno || name.starts_with("FI_MR_")) && fits_an_int {
            IntKind::I32
        } else if name.ends_with("_VERSION") {
            IntKind::U32
        } else {
            IntKind::U64
        })
    }
}

fn retype_nameless_enums(items: &mut [Item]) {
    let mut wanted = HashMap::new();
    for item in items.iter() {
        if let Item::Const(constant) = item
            && let Some((_, to)) = ENUM_TYPES.iter().find(|(name, _)| constant.ident == name)
            && let Type::Path(alias) = &*constant.ty
        {
            wanted.insert(alias.path.segments[0].ident.to_string(), *to);
        }
    }
    for item in items {
        if let Item::Type(alias) = item
            && let Some(to) = wanted.get(&alias.ident.to_string())
        {
            *alias.ty = syn::parse_str(to).expect("ENUM_TYPES holds type names");
        }
    }
}

fn shape_as_in_1_17(item: &mut ItemStruct) {
    let Fields::Named(fields) = &mut item.fields else {
        return;
    };
    let position = |fields: &syn::FieldsNamed, name: &str| {
        let mut names = fields.named.iter().filter_map(|field| field.ident.as_ref());
        names.position(|ident| ident == name)
    };
    if let Some((_, last)) = LAST_FIELDS.iter().find(|(name, _)| item.ident == name)
        && let Some(last) = position(fields, last)
    {
        fields.named = fields.named.iter().take(last + 1).cloned().collect();
    }
    // 2.x wraps these two fields in a nameless union of the same size.
    if let Some(union) = position(fields, "__bindgen_anon_1") {
        if item.ident == "fi_domain_attr" {
            fields.named[union] = parse_quote!(pub data_progress: fi_progress);
        } else if item.ident == "fi_mr_attr" {
            fields.named[union] = parse_quote!(pub mr_iov: *const iovec);
        }
    }
}

fn main() {
    let library = pkg_config::Config::new()
        .atleast_version("1.17")
        .probe("libfabric")
        .unwrap_or_else(|error| {
            panic!("plait needs libfabric 1.17 or later with headers (libfabric-dev): {error}")
        });
    let includes = library.include_paths.iter();
    let bindings = bindgen::builder()
        .header("wrapper.h")
        .clang_args(includes.map(|path| format!("-I{}", path.display())))
        .allowlist_file(".*/rdma/.*")
        .blocklist_item(BY_HAND)
        .blocklist_type("iovec|fi_mr_mode")
        .wrap_unsafe_ops(true)
        .prepend_enum_name(false)
        .derive_default(true)
        .derive_debug(false)
        .generate_comments(false)
        .layout_tests(false)
        .formatter(bindgen::Formatter::None)
        .parse_callbacks(Box::new(MacroTypes))
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .generate()
        .expect("libfabric's headers parse");

    let mut file = syn::parse_file(&bindings.to_string()).expect("bindgen writes Rust");
    retype_nameless_enums(&mut file.items);
    for item in &mut file.items {
        if let Item::Struct(item) = item {
            shape_as_in_1_17(item);
        }
    }
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    std::fs::write(folder.join("bindings.rs"), prettyplease::unparse(&file))
        .expect("OUT_DIR is writable");
}
