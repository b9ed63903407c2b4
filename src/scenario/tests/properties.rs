//! What must hold for any input.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use super::{OPENING, read, with_step};
use crate::model::yaml;
use crate::scenario::judge::Split;
use crate::scenario::{Matcher, Shape};

fn matcher(form: Value) -> Matcher {
    yaml::from_str("matcher", &form.to_string()).unwrap()
}

fn any_object() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![any::<u8>().prop_map(Value::from), "[a-z]{1,3}".prop_map(Value::from)];
    leaf.prop_recursive(3, 16, 3, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 1..3).prop_map(Value::from),
            prop::collection::vec(("[a-c]", inner), 1..3).prop_map(Value::from_iter),
        ]
    })
}

fn leaves(value: &mut Value) -> Vec<&mut Value> {
    match value {
        Value::Array(items) => items.iter_mut().flat_map(leaves).collect(),
        Value::Object(fields) => fields.values_mut().flat_map(leaves).collect(),
        leaf => vec![leaf],
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn matchers_mean_what_they_say(wanted in "[ab.*é ]{1,3}", actual in prop::option::of("[ab.*é ]{0,4}")) {
        let holds = |form: Value| matcher(form).holds(actual.as_deref());
        let contained = actual.as_ref().is_some_and(|actual| actual.contains(&wanted));
        prop_assert_eq!(holds(json!(wanted)), actual.as_ref() == Some(&wanted));
        prop_assert_eq!(holds(json!({"contains": wanted})), contained);
        prop_assert_eq!(holds(json!({"matches": regex::escape(&wanted)})), contained);
        prop_assert_eq!(holds(json!({"oneOf": [{"contains": wanted}, {"absent": true}]})), contained || actual.is_none());
    }

    #[test]
    fn an_object_fits_itself_until_any_value_changes(spec in any_object(), which: prop::sample::Index) {
        let shape = Shape::of_object(&json!({"spec": spec})).unwrap();
        let mut object = json!({"more": 1, "spec": spec});
        prop_assert!(shape.judge(Some(&object)).is_empty());
        **which.get_mut(&mut leaves(&mut object["spec"])) = "changed".into();
        prop_assert_eq!(shape.judge(Some(&object)).len(), 1);
    }

    #[test]
    fn a_split_takes_its_own_shares_and_misses_no_starved_backend(weights in prop::collection::vec(1..200usize, 2..5)) {
        let named = || weights.iter().enumerate().map(|(index, weight)| (index.to_string(), *weight));
        let split = Split::new(named().map(|(name, weight)| (name, weight as f64)).collect()).unwrap();
        let total: usize = weights.iter().sum();
        let mut counts: BTreeMap<String, usize> = named().map(|(name, weight)| (name, split.sample_size() * weight / total)).collect();
        prop_assert!(split.judge(&counts).is_empty());
        let starved = counts.remove("0").unwrap();
        *counts.get_mut("1").unwrap() += starved;
        prop_assert!(split.judge(&counts).iter().any(|wrong| wrong.key == "split.0"));
    }

    #[test]
    fn any_target_is_read_or_refused(verb in "http|grpc|tls|tcp|get", target in r"(GET |https?://|[a:/?#@\[\]é. ]|80|\$\{ns\}){0,9}") {
        if let Err(error) = with_step(&format!("{{{verb}: {}, expect: {{backend: web}}}}", json!(target))) {
            prop_assert!(error.starts_with("suite/s.yaml:9:"), "{error}");
        }
    }

    #[test]
    fn a_damaged_file_is_read_or_refused_with_a_place(at: prop::sample::Index, cut in 0..9usize, put in r"[-:,\[\]{}&*'é\n\r ]{0,2}") {
        let mut text = format!("{OPENING}  - http: GET http://a/\n    expect: {{status: {{oneOf: [200]}}, split: {{web: 1}}}}\n");
        let start = at.index(text.len() - cut);
        text.replace_range(start..start + cut, &put);
        if let Err(error) = read(&text) {
            prop_assert!(error.starts_with("suite/s.yaml:"), "{error}");
        }
    }
}
