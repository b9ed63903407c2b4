//! `include_dir!` does not tell Cargo what it embeds, so a new scenario would not cause a rebuild.

fn main() {
    println!("cargo::rerun-if-changed=scenarios");
    println!("cargo::rerun-if-changed=fixtures");
}
