//! The result of the validation step.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PublishedModel {
    Initial,
    Final,
}

/// `validation` in `metrics.json`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Validation {
    #[serde(rename = "clients")]
    pub client_count: usize,
    /// The application's metrics of each model. Null if the models could not be validated.
    pub initial: Value,
    #[serde(rename = "final")]
    pub trained: Value,
    pub published: PublishedModel,
    /// Why the initial model is published.
    pub reason: Option<String>,
}

impl Validation {
    /// A model that could not be validated is not published.
    pub fn from_failure(cause: &str) -> Self {
        Self {
            client_count: 0,
            initial: Value::Null,
            trained: Value::Null,
            published: PublishedModel::Initial,
            reason: Some(format!("the final model could not be validated: {cause}")),
        }
    }

    pub fn get_published_metrics(&self) -> &Value {
        match self.published {
            PublishedModel::Initial => &self.initial,
            PublishedModel::Final => &self.trained,
        }
    }
}
