//! A step as it is written, and what it can refer to.

use std::sync::Arc;

use serde_json::Value;

use super::applied::Applied;
use super::hosts::Hosts;
use super::objects::Inventory;
use crate::model::error::Result;
use crate::model::yaml::Document;
use crate::scenario::declared::BackendRef;
use crate::scenario::format;
use crate::scenario::model::Script;

/// A step as it is written.
pub struct Written {
    pub document: Document,
    pub verb: &'static str,
    pub keys: format::Step,
}

impl Written {
    /// Turns a message into an error that points at one of the step's keys.
    pub fn at<T>(&self, path: &str, result: Result<T, String>) -> Result<T> {
        result.map_err(|message| self.document.error(path, message))
    }

    /// Fails with an error that points at `path` if `wrong` is true.
    pub fn refuse(&self, path: &str, wrong: bool, message: &str) -> Result<()> {
        if wrong { Err(self.document.error(path, message)) } else { Ok(()) }
    }

    /// Parses `expect`, which must be present and have no empty part.
    pub fn expectation<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        let missing =
            || self.document.error(self.verb, format!("`{}` needs `expect`, or it checks nothing", self.verb));
        let part = self.document.part("expect").ok_or_else(missing)?;
        let parsed = part.parse()?;
        refuse_empty(&self.document, "expect", &part.value)?;
        Ok(parsed)
    }
}

/// What a step can refer to.
pub struct Scope<'a> {
    pub script: &'a Script,
    pub inventory: Inventory<'a>,
    /// The declared backends, and Services that the scenario applies itself.
    pub backends: Arc<[BackendRef]>,
    pub applied: Applied,
    /// Empty unless the scenario names the user's own manifests.
    pub hosts: Hosts<'a>,
}

/// Refuses a key with no value, because it looks like a check but checks nothing.
fn refuse_empty(step: &Document, path: &str, value: &Value) -> Result<()> {
    let empty = match value {
        Value::Array(items) => items.is_empty() && path != "expect.mirroredTo",
        Value::Object(map) => {
            for (key, value) in map {
                refuse_empty(step, &format!("{path}.{key}"), value)?;
            }
            map.is_empty()
        }
        other => other.is_null(),
    };
    if empty { Err(step.error(path, format!("`{path}` is empty, so it checks nothing"))) } else { Ok(()) }
}
