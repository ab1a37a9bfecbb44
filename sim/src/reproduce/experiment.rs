//! The experiments, and the results that the paper reports for each.

use std::fmt;

use anyhow::{Result, ensure};
use fed_config::Timing;
use fed_datasets::Partition;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setting {
    Central,
    Federated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Method {
    Charbert,
    Tempcharbert,
    TempcharbertSmooth,
    TempcharbertByUser,
    Lstm,
    Svm,
    Manhattan,
    LstmCharbert,
    LstmTempcharbert,
    Lda,
    Default,
}

impl fmt::Display for Setting {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl fmt::Display for Method {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

impl Setting {
    pub const ALL: [Self; 2] = [Self::Central, Self::Federated];

    pub fn get_title(self) -> &'static str {
        match self {
            Self::Central => "Central training",
            Self::Federated => "Federated training",
        }
    }
}

impl Method {
    pub fn get_description(self) -> &'static str {
        match self {
            Self::Charbert => "CharBERT: key identities, without timings.",
            Self::Tempcharbert => {
                "The paper's model: hold and flight time look up one table (its Equation 4)."
            }
            Self::TempcharbertSmooth => "The same, with each time spread over overlapping bins.",
            Self::TempcharbertByUser => {
                "tempcharbert_smooth, with each user's samples on one client."
            }
            Self::Lstm => "A bidirectional LSTM over keys and their timings.",
            Self::Svm => "An RBF support vector machine on timing statistics, one-vs-one.",
            Self::Manhattan => "Scaled Manhattan distance to each user's mean timing statistics.",
            Self::LstmCharbert => "The LSTM over the trained charbert's embedding layer.",
            Self::LstmTempcharbert => "The LSTM over the trained tempcharbert's embedding layer.",
            Self::Lda => "Linear discriminant analysis of the timing statistics.",
            Self::Default => {
                "The deployment config, listed below. In default.toml it starts from the model pretrained on other users, and each user's samples stay on one client."
            }
        }
    }

    /// Returns the experiment that trains the embedding layer which this method takes as input.
    pub fn get_dependency(self) -> Option<Experiment> {
        match self {
            Self::LstmCharbert => Some(Experiment(Setting::Central, Self::Charbert)),
            Self::LstmTempcharbert => Some(Experiment(Setting::Central, Self::Tempcharbert)),
            _ => None,
        }
    }

    pub fn depends_on_seed(self) -> bool {
        !matches!(self, Self::Svm | Self::Manhattan | Self::Lda)
    }

    /// Returns the timing encoding and data partition of a method that trains the backbone.
    pub fn get_backbone_variant(self) -> Option<(Timing, Partition)> {
        match self {
            Self::Charbert => Some((Timing::None, Partition::Iid)),
            Self::Tempcharbert => Some((Timing::Paper, Partition::Iid)),
            Self::TempcharbertSmooth => Some((Timing::Smooth, Partition::Iid)),
            Self::TempcharbertByUser => Some((Timing::Smooth, Partition::User)),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Experiment(pub Setting, pub Method);

impl fmt::Display for Experiment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.0, self.1)
    }
}

impl Experiment {
    /// Lists all experiments, each after its dependency.
    pub fn list_all() -> impl Iterator<Item = Self> {
        use Method::*;
        let central = [
            Charbert,
            Tempcharbert,
            TempcharbertSmooth,
            Lstm,
            Svm,
            Manhattan,
            LstmCharbert,
            LstmTempcharbert,
            Lda,
            Default,
        ];
        let federated = [
            Charbert,
            Tempcharbert,
            TempcharbertSmooth,
            TempcharbertByUser,
            Default,
        ];
        let central = central.map(|method| Self(Setting::Central, method));
        central
            .into_iter()
            .chain(federated.map(|method| Self(Setting::Federated, method)))
    }

    /// Returns the experiments that match any of `names`, and their dependencies; all if it is empty.
    pub fn select_by_name(names: &[String]) -> Result<Vec<Self>> {
        let matches_name = |experiment: Self, name: &String| {
            let Self(setting, method) = experiment;
            [
                setting.to_string(),
                method.to_string(),
                experiment.to_string(),
            ]
            .contains(name)
        };
        for name in names {
            ensure!(
                Self::list_all().any(|experiment| matches_name(experiment, name)),
                "--methods: unknown name {name:?}; expected a setting, a method or one of: {}",
                Self::list_all()
                    .map(|known| known.to_string())
                    .collect::<Vec<_>>()
                    .join(", ")
            );
        }
        let is_selected = |experiment| {
            names.is_empty() || names.iter().any(|name| matches_name(experiment, name))
        };
        let is_dependency = |experiment| {
            Self::list_all().any(|dependent| {
                is_selected(dependent) && dependent.1.get_dependency() == Some(experiment)
            })
        };
        Ok(Self::list_all()
            .filter(|&experiment| is_selected(experiment) || is_dependency(experiment))
            .collect())
    }

    /// Returns the paper's accuracy and EER on LSIA.
    pub fn get_published_metrics(self) -> (Option<f64>, Option<f64>) {
        match (self.0, self.1) {
            (Setting::Central, Method::Charbert) => (Some(0.5926), Some(0.0781)),
            (Setting::Central, Method::Tempcharbert) => (Some(0.9014), Some(0.0022)),
            (Setting::Central, Method::Lstm) => (Some(0.8750), Some(0.0498)),
            (Setting::Central, Method::Svm) => (Some(0.6110), Some(0.0822)),
            (Setting::Central, Method::Manhattan) => (Some(0.2574), Some(0.3337)),
            (Setting::Central, Method::LstmCharbert) => (Some(0.5062), None),
            (Setting::Central, Method::LstmTempcharbert) => (Some(0.9309), None),
            (Setting::Federated, Method::Charbert) => (Some(0.6143), None),
            (Setting::Federated, Method::Tempcharbert) => (Some(0.8816), None),
            _ => (None, None),
        }
    }

    /// Returns the file stem of the trial with this `seed`.
    pub fn format_file_stem(self, seed: u64) -> String {
        format!("{}-{}-seed-{seed}", self.0, self.1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn select_by_name(names: &[&str]) -> Result<Vec<String>> {
        let names: Vec<String> = names.iter().map(|&name| name.into()).collect();
        Ok(Experiment::select_by_name(&names)?
            .iter()
            .map(Experiment::to_string)
            .collect())
    }

    #[test]
    fn names_select_matching_experiments_and_their_dependencies() {
        assert_eq!(select_by_name(&[]).unwrap().len(), 15);
        assert_eq!(select_by_name(&["federated"]).unwrap().len(), 5);
        assert_eq!(
            select_by_name(&["default"]).unwrap(),
            ["central/default", "federated/default"]
        );
        assert_eq!(
            select_by_name(&["federated/charbert", "lstm_tempcharbert"]).unwrap(),
            [
                "central/tempcharbert",
                "central/lstm_tempcharbert",
                "federated/charbert"
            ]
        );
        assert!(
            select_by_name(&["federated/svm"])
                .unwrap_err()
                .to_string()
                .contains("central/svm")
        );
    }
}
