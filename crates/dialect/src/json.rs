//! A structured body, for a protocol whose bodies are only bytes.

use belfry_message::Value;
use serde_json::Value as Json;

/// Binary values become hexadecimal text, and timestamps milliseconds since the epoch.
pub(crate) fn to_json(value: &Value) -> String {
    json(value).to_string()
}

fn json(value: &Value) -> Json {
    match value {
        Value::Null => Json::Null,
        &Value::Bool(flag) => flag.into(),
        &Value::I8(number) => number.into(),
        &Value::I16(number) => number.into(),
        &Value::I32(number) => number.into(),
        &Value::I64(number) | &Value::Timestamp(number) => number.into(),
        &Value::U8(number) => number.into(),
        &Value::U16(number) => number.into(),
        &Value::U32(number) => number.into(),
        &Value::U64(number) => number.into(),
        &Value::F32(number) => number.into(),
        &Value::F64(number) => number.into(),
        Value::Uuid(_) | Value::Text(_) | Value::Binary(_) => value.to_string().into(),
        Value::List(items) => items.iter().map(json).collect(),
        Value::Map(entries) => entries.iter().map(|(name, value)| (name.as_str(), json(value))).collect(),
    }
}
