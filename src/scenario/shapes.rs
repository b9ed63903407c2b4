//! Values that may be written in more than one shape. serde's untagged enums would lose the place of an error.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// Any scalar, as it was typed.
#[derive(Deserialize)]
pub struct Scalar(pub String);

pub enum TextOr<M> {
    Text(String),
    Map(M),
}

/// A list of names, or one by itself.
#[derive(Default)]
pub struct Names(pub Vec<String>);

/// `true`, `false` or a name.
#[derive(Default, Deserialize)]
#[serde(from = "String")]
pub enum Switch {
    #[default]
    Off,
    On,
    Named(String),
}

/// A duration such as `500ms` or `3s`.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "String")]
pub struct Time(pub Duration);

impl<'de, M: Deserialize<'de>> Deserialize<'de> for TextOr<M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<M>(PhantomData<M>);

        impl<'de, M: Deserialize<'de>> Visitor<'de> for Either<M> {
            type Value = TextOr<M>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("one value or a mapping")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(TextOr::Text(text.into()))
            }

            fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                M::deserialize(MapAccessDeserializer::new(map)).map(TextOr::Map)
            }

            fn visit_seq<A: SeqAccess<'de>>(self, _: A) -> Result<Self::Value, A::Error> {
                Err(Error::custom("expected one value, found a list; for a choice, write {oneOf: [...]}"))
            }
        }

        deserializer.deserialize_str(Either(PhantomData))
    }
}

impl<'de> Deserialize<'de> for Names {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct OneOrMany;

        impl<'de> Visitor<'de> for OneOrMany {
            type Value = Vec<String>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a name or a list of names")
            }

            fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
                Ok(vec![text.into()])
            }

            fn visit_unit<E: Error>(self) -> Result<Self::Value, E> {
                Ok(Vec::new())
            }

            fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(items))
            }
        }

        deserializer.deserialize_str(OneOrMany).map(Self)
    }
}

impl From<String> for Switch {
    fn from(text: String) -> Self {
        match text.to_lowercase().as_str() {
            "true" | "yes" | "on" => Self::On,
            "false" | "no" | "off" => Self::Off,
            _ => Self::Named(text),
        }
    }
}

impl TryFrom<String> for Time {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        match humantime::parse_duration(&text) {
            Ok(time) if time <= Duration::from_secs(24 * 3600) => Ok(Self(time)),
            Ok(_) => Err(format!("`{text}` is longer than the limit of a day")),
            Err(_) => Err(format!("`{text}` is not a duration such as 500ms, 3s or 2m")),
        }
    }
}

macro_rules! inline_schema {
    ($type:ty, $schema:tt) => {
        impl JsonSchema for $type {
            fn inline_schema() -> bool {
                true
            }

            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

inline_schema!(Scalar, {"type": ["string", "number", "boolean"]});
inline_schema!(Names, {"type": ["string", "array"], "items": {"type": "string"}});
inline_schema!(Switch, {"type": ["boolean", "string"]});
inline_schema!(Time, {"type": "string", "pattern": "^[0-9]", "examples": ["500ms", "3s"]});

impl<M: JsonSchema> JsonSchema for TextOr<M> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("TextOr{}", M::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [generator.subschema_for::<Scalar>(), generator.subschema_for::<M>()]})
    }
}
