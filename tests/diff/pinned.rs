//! What `check`, `diff` and `explain` print, word for word.

use std::fs;

use regex::Regex;

use crate::common::{self, Lab, project};
use crate::{CORS, SHOP, paid_elsewhere, table};

#[test]
fn verdicts_are_printed_as_pinned() {
    let Some(_turn) = common::cluster() else { return };
    let lab = Lab::new();
    table::write(&lab);
    lab.write("old/shop.yaml", SHOP);
    lab.write("new/shop.yaml", paid_elsewhere());
    lab.write("new/cors.yaml", CORS);
    for name in ["explain/shop.yaml", "check/faults.yaml"] {
        lab.write(name, fs::read(project(&format!("tests/fixtures/{name}"))).unwrap());
    }
    for file in fs::read_dir(project("tests/fixtures/check/policies")).unwrap().flatten() {
        lab.write(&format!("policies/{}", file.file_name().display()), fs::read(file.path()).unwrap());
    }
    let varying = Regex::new(r"\(\d+\.\ds\)|\(weights\)  a \d+%.*").unwrap();
    lab.run(&["up"]).exits(0);
    for (name, line, code) in [
        ("diff-edits", "diff before.yaml after.yaml", 1),
        ("diff-shop", "diff old new", 1),
        ("check-faults", "check check/faults.yaml", 1),
        ("check-policies", "check policies", 0),
        ("explain-precedence", "explain http://shop.test/cart/1 explain -X POST -H X-Beta:yes", 0),
        ("explain-login", "explain http://shop.test/admin explain", 0),
        ("explain-disagreement", "explain http://shop.test//cart explain", 1),
    ] {
        let ran = lab.run(&Vec::from_iter(line.split(' ').chain(["--sandbox", "default", "-v"])));
        insta::assert_snapshot!(name, varying.replace_all(&ran.exits(code).stdout, "(varies)"));
    }
}
