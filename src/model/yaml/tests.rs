use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde::Deserialize;
use serde_json::{Value, json};

use super::*;

fn one(text: &str) -> Value {
    values("f.yaml", text).unwrap().remove(0)
}

fn refusal(text: &str) -> String {
    values("f.yaml", text).unwrap_err().message
}

#[test]
fn scalars_read_as_in_kubectl() {
    assert_eq!(
        one("[yes, N, on, Off, yEs, tRuE, 'yes', ~]"),
        json!([true, false, true, false, "yEs", "tRuE", "yes", null])
    );
    assert_eq!(one("[0755, 0o755, 0x1F, 1_000, 089, 1e3, 1.30, -2]"), json!([493, 493, 31, 1000, 89, 1000, 1.3, -2]));
    assert_eq!(one("[12:30, 2024-01-01, 1.2.3, !!str 5, -inf]"), json!(["12:30", "2024-01-01", "1.2.3", "5", "-inf"]));
    assert_eq!(one("[!!binary aGk=, !other 5, 0o8, +.5]"), json!(["hi", "5", "0o8", 0.5]));
    assert_eq!(one("{a: 5, <<: {a: 1}}"), json!({"a": 1}));
    assert_eq!(one("{on: 1, 80: a, a: 1, a: 2}"), json!({"true": 1, "80": "a", "a": 2}));
}

#[test]
fn the_ways_of_saving_a_file_agree() {
    let expected = [json!({"a": {"b": "x\ny\n"}}), json!({"c": 1})];
    let clean = "a:\n  b: |\n    x\n    y\n---\nc: 1\n";
    for text in [
        clean.into(),
        clean.replace('\n', "\r\n"),
        format!("\u{feff}---\n# nothing\n---\n{clean}---\n"),
        "{\n\t\"a\": {\"b\": \"x\\ny\\n\"}\n}\n{\"c\": 1}\n".into(),
    ] {
        assert_eq!(values("f.yaml", &text).unwrap(), expected, "{text:?}");
    }
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(read_from("f.yaml", utf16.as_slice()).unwrap(), clean);
    assert_eq!(read_from("f.yaml", &b"a: 1\nb: \xe9"[..]).unwrap_err().message, "f.yaml:2: not valid UTF-8");
    let encrypted = read_from("f.yaml", &b"\0GITCRYPT\0\xe9"[..]).unwrap_err();
    assert_eq!(encrypted.message, "f.yaml is encrypted by git-crypt");
}

#[test]
fn merges_yield_to_later_keys_and_earlier_sources() {
    let merged = one("x: &x {a: 1, b: 1}\nz: &z {b: 2, c: 2}\nall: {<<: [*x, *z], a: 3}");
    assert_eq!(merged["all"], json!({"a": 3, "b": 1, "c": 2}));
}

#[test]
fn fields_are_located() {
    let text = "a: 1\n---\nmetadata:\n  annotations:\n    x.io/y: z\nspec:\n  rules:\n  - a: 1\n  - b: 2\n    retry:\n      c: 3";
    let document = documents("f.yaml", text).unwrap().remove(1);
    let paths = ["", "metadata.annotations.x.io/y", "spec.rules[1].retry", "spec.rules[1].other", "spec.rules[7]"];
    assert_eq!(paths.map(|path| document.locate(path).line), [3, 5, 10, 9, 7]);
    assert_eq!(document.part("spec.rules[1]").unwrap().locate("retry.c").line, 11);
    assert_eq!(documents("f.json", "{\n}\n{\"a\": 1}").unwrap()[1].location.line, 3);
}

#[test]
fn typed_errors_give_the_place_and_the_nearest_key() {
    #[derive(Debug, Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Settings {
        version: String,
        port: u16,
    }
    let read = |text| from_str::<Settings>("f.yaml", text).map(|read| (read.version, read.port)).map_err(|e| e.message);
    assert_eq!(read("version: 1.30\nport: 80"), Ok(("1.30".into(), 80)));
    assert_eq!(read("# nothing"), Ok((String::new(), 0)));
    assert_eq!(read("port: 1\nverison: 2").unwrap_err(), "f.yaml:2:1: unknown key `verison`; did you mean `version`?");
    assert_eq!(read("port: hush").unwrap_err(), "f.yaml:1:7: expected a whole number from 0 to 65535, found text");
    assert_eq!(read("port: 1\nport: 2").unwrap_err(), "f.yaml:2:1: duplicate key `port`, first set on line 1");
    assert!(read("port: 1\n---\nport: 2").unwrap_err().starts_with("f.yaml:3:1: expected one document"));
}

#[test]
fn limits_are_enforced() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert!(values("f.yaml", &nested(100)).is_ok());
    for text in [nested(101), nested(100_000), "- ".repeat(100_000), format!("- &a {}\n- [*a]", nested(99))] {
        assert!(refusal(&text).contains("limit of 100 levels"));
    }
    let bomb: String = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9))).collect();
    assert!(refusal(&format!("a0: &a0 x\n{bomb}")).contains("keys and values, with aliases expanded"));
    assert!(refusal(&format!("a0: &a0 {}\n{bomb}", "x".repeat(9999))).contains("MiB, with aliases expanded"));
    assert!(refusal("&a [*a]").contains("the anchor that contains it"));
    assert!(read_from("f.yaml", std::io::repeat(b' ')).unwrap_err().message.contains("limit of 16 MiB"));
}

#[test]
fn syntax_errors_do_not_quote_the_source() {
    for data in ["\"hunter2", "hunter2: x: y", "*hunter2", "[hunter2", "!hunter2! x", "\"hunter2\\q\""] {
        let message = refusal(&format!("kind: Secret\nstringData:\n  password: {data}\n"));
        assert!(message.starts_with("f.yaml:") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn an_invisible_cause_is_named() {
    assert!(refusal("name:\u{a0}a\nsteps: []").contains("no-break space"));
}

fn any_value() -> impl Strategy<Value = Value> {
    let text = || prop_oneof!["[ -~\n\té]{0,12}", "[-+.0-9_exob]{1,5}", "y|N|on|null|~|<<|[a-z \n]{70,120}"];
    let leaf = prop_oneof![
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 20, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_reads_back(value in any_value()) {
        let document = json!({"key": value});
        prop_assert_eq!(&one(&to_string(&document)), &document);
        prop_assert_eq!(&one(&format!("{document:#}")), &document);
    }

    #[test]
    fn any_text_is_read_or_refused_with_a_place(text in r##"([-:?,\[\]{}&*!|>'"#%ab1é \n]|<<: |---\n){0,30}"##) {
        if let Err(error) = documents("f.yaml", &text) {
            prop_assert!(error.message.starts_with("f.yaml:"));
        }
    }
}
