//! The privacy risks of a run config, which a client rejects unless `--allow` names them.

use fed_config::RunConfig;
use strum::{EnumMessage, IntoStaticStr, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoStaticStr, EnumMessage, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Risk {
    /// The coordinator can read this client's own update
    Unmasked,
    /// The update shows which words and keys were typed
    LookupTables,
    /// The model holds a biometric template of each named user
    SharedClassifier,
}

impl Risk {
    pub fn find_in_config(config: &RunConfig) -> Vec<Self> {
        [
            (Self::Unmasked, !config.federation.secure_aggregation),
            (Self::LookupTables, config.trains_lookup_tables()),
            (Self::SharedClassifier, config.shares_classifier()),
        ]
        .into_iter()
        .filter_map(|(risk, applies)| applies.then_some(risk))
        .collect()
    }

    /// In the syntax of `--allow`.
    pub fn format_list(risks: &[Self]) -> String {
        risks
            .iter()
            .map(Into::into)
            .collect::<Vec<&str>>()
            .join(",")
    }

    /// The name, and the description in parentheses.
    pub fn format_description(self) -> String {
        let name: &str = self.into();
        format!("{name} ({})", self.get_documentation().unwrap_or_default()).to_lowercase()
    }
}
