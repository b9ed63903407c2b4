//! The JSON Schema of a scenario file, for editors.

use indexmap::IndexMap;
use schemars::generate::SchemaSettings;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};

use super::{Condition, ExpectedAnswer, Refusal, Scenario, TextOr, VERBS};
use crate::scenario::features;

/// Draft 7 is the newest that editors' YAML support agrees on.
pub fn schema() -> Value {
    let mut generator = SchemaSettings::draft07().into_generator();
    generator.subschema_for::<ExpectedAnswer>();
    generator.subschema_for::<Refusal>();
    let conditions = generator.subschema_for::<IndexMap<String, TextOr<Condition>>>();
    generator.definitions_mut().insert("Conditions".into(), conditions.to_value());
    generator.into_root_schema_for::<Scenario>().to_value()
}

pub fn needs(_: &mut SchemaGenerator) -> Schema {
    let name = json!({"enum": features::names().collect::<Vec<_>>()});
    json_schema!({"anyOf": [{"type": "array", "items": name}, name]})
}

/// Adds the rules that the `Step` type cannot express: a step has one verb, and that verb decides its other keys.
pub fn by_verb(step: &mut Schema) {
    let rules = VERBS.map(|(verb, keys)| {
        let (expect, required) = match verb {
            "http" | "grpc" | "websocket" | "tls" | "tcp" | "udp" => {
                (json!({"$ref": "#/definitions/Answer"}), vec!["expect"])
            }
            "configure" => (json!(false), vec!["behavior"]),
            "status" => (json!({"$ref": "#/definitions/Conditions"}), vec!["expect"]),
            "reject" => (json!({"$ref": "#/definitions/Refusal"}), vec![]),
            _ => (json!({"type": "object"}), vec![]),
        };
        let names = [&[verb], keys].concat();
        let then = json!({"propertyNames": {"enum": names}, "properties": {"expect": expect}, "required": required});
        json!({"if": {"required": [verb]}, "then": then})
    });
    step.insert("allOf".into(), json!(rules));
    step.insert("anyOf".into(), json!(VERBS.map(|(verb, _)| json!({"required": [verb]}))));
}
