//! Describes the JSON that `fed_access::Recording` parses, for the OpenAPI document.

#![expect(dead_code, reason = "the types exist for their schemas")]

use serde::Deserialize;
use utoipa::ToSchema;

/// The events of one sample, in order of time.
#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
pub enum SampleEvents {
    Text(TextSample),
    Password(PasswordEntry),
}

#[derive(Deserialize, ToSchema)]
#[schema(min_items = 1, max_items = 20000)]
pub struct TextSample(Vec<TextEvent>);

#[derive(Deserialize, ToSchema)]
#[schema(min_items = 1, max_items = 20000)]
pub struct PasswordEntry(Vec<PasswordEvent>);

#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
pub enum TextEvent {
    /// A key of a text field.
    Key {
        #[schema(pattern = "^(key)?(down|up)$", examples("down"))]
        r#type: String,
        code: KeyCode,
        /// Milliseconds, from any origin.
        time: f64,
    },
    /// Ends a stream's lock.
    Reset {
        #[schema(pattern = "^reset$")]
        r#type: String,
    },
}

/// A W3C `KeyboardEvent.code`, or a virtual-key number.
#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
pub enum KeyCode {
    Name(String),
    Number(i64),
}

/// A character of a password field. The `down` events have the indices 0, 1, 2 and so on, each
/// before its `up`.
#[derive(Deserialize, ToSchema)]
pub struct PasswordEvent {
    #[schema(pattern = "^(key)?(down|up)$", examples("down"))]
    r#type: String,
    #[schema(minimum = 0, maximum = 127)]
    index: u8,
    /// Milliseconds, from any origin.
    time: f64,
}
