//! The `[federation]` table.

use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use crate::error::{Error, check_limits};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FederationSection {
    pub rounds: u32,
    pub clients: usize,
    /// The fraction of `clients` that is sampled in each round.
    pub fraction: f64,
    /// How the simulator partitions a corpus among clients.
    pub partition: Partition,
    /// The concentration of [`Partition::Dirichlet`] and [`Partition::QuantitySkew`]. A lower value
    /// gives more skew.
    pub dirichlet_alpha: f64,
    /// Mask the rounds' uploads. Population statistics and validation are always masked.
    pub secure_aggregation: bool,
    /// After the last round, adapt the scorer to population statistics.
    #[serde(rename = "closing")]
    pub population_statistics: bool,
    /// The maximum number of clients in one sum of population statistics or validation.
    #[serde(rename = "closing_group")]
    pub max_group_size: usize,
    /// Collect aggregate metrics: the loss, and validation on held-out samples.
    #[serde(rename = "totals")]
    pub aggregate_metrics: bool,
    /// Read it with [`Self::get_server_optimizer`].
    pub server_optimizer: Option<OptimizerName>,
    /// FedAvgM's beta.
    pub server_momentum: f64,
    pub server_learning_rate: f64,
    /// The decay of the first moment in FedAdam and FedYogi.
    pub server_beta1: f64,
    /// The decay of their second moment.
    pub server_beta2: f64,
    /// Their adaptivity: it is added to the root of the second moment.
    pub server_tau: f64,
    pub aggregator: AggregatorName,
    /// The fraction of a round's inputs that the trimmed mean cuts at each end, and that Multi-Krum
    /// excludes.
    pub byzantine_fraction: f64,
    /// The L-infinity clipping bound of a round's aggregate update. With `None`, the application selects it.
    pub max_update: Option<f64>,
    /// The largest L2 norm of one client's delta.
    pub clip_norm: f64,
    /// The L-infinity clipping bound of one client's delta. It also sets the fixed-point
    /// resolution.
    pub max_change: f64,
    /// The cap on a client's FedAvg weight under a shared classifier. Otherwise all weights are
    /// equal.
    pub max_examples: u32,
    #[serde(rename = "deadlines")]
    pub timeouts: TimeoutsSection,
    pub privacy: Option<PrivacySection>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OptimizerName {
    FedAvg,
    FedAvgM,
    FedAdam,
    FedYogi,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AggregatorName {
    Mean,
    Median,
    TrimmedMean,
    MultiKrum,
}

/// How a corpus is divided among simulated clients.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    IntoStaticStr,
    EnumMessage,
    VariantArray,
)]
#[strum(serialize_all = "kebab-case")]
#[serde(rename_all = "kebab-case")]
pub enum Partition {
    /// All of a user's samples go to one client
    User,
    /// Every client holds a mix of users' samples
    Iid,
    /// Label skew: each user's samples are divided by their own Dirichlet shares
    Dirichlet,
    /// As iid, but the clients' sizes are Dirichlet shares
    QuantitySkew,
}

/// The coordinator's timeouts. They may change when a run resumes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TimeoutsSection {
    /// For a connected client to fetch the model, train and upload.
    pub round_seconds: f64,
    /// For each reply of secure aggregation, which takes no training.
    pub reply_seconds: f64,
    /// The keepalive timeout.
    #[serde(rename = "silence_seconds")]
    pub keepalive_seconds: f64,
    /// For a disconnected client to reconnect, before it is replaced.
    pub rejoin_seconds: f64,
    /// The maximum number of attempts at one round.
    #[serde(rename = "attempts")]
    pub max_attempts: u32,
}

/// Client-level central differential privacy, over the whole run.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrivacySection {
    pub epsilon: f64,
    #[serde(default = "PrivacySection::get_default_delta")]
    pub delta: f64,
    /// Replaces `federation.clip_norm`. The noise grows with it, so it is far tighter.
    #[serde(default = "PrivacySection::get_default_clip_norm")]
    pub clip_norm: f64,
}

impl PrivacySection {
    pub fn new(epsilon: f64) -> Self {
        Self {
            epsilon,
            delta: Self::get_default_delta(),
            clip_norm: Self::get_default_clip_norm(),
        }
    }

    fn get_default_delta() -> f64 {
        1e-5
    }

    fn get_default_clip_norm() -> f64 {
        0.01
    }
}

impl FederationSection {
    /// Without `server_optimizer`, a `server_momentum` above 0 selects FedAvgM.
    pub fn get_server_optimizer(&self) -> OptimizerName {
        self.server_optimizer
            .unwrap_or(match self.server_momentum > 0.0 {
                true => OptimizerName::FedAvgM,
                false => OptimizerName::FedAvg,
            })
    }

    /// The number of clients that are sampled in a round.
    pub fn compute_cohort_size(&self) -> usize {
        ((self.clients as f64 * self.fraction).round() as usize).max(1)
    }
}

pub(crate) fn check_ranges(federation: &FederationSection) -> Result<(), Error> {
    const SECONDS_PER_YEAR: f64 = 365.0 * 86_400.0;
    let FederationSection {
        timeouts: deadlines,
        privacy,
        ..
    } = federation;
    let mut limits = vec![
        ("rounds", f64::from(federation.rounds), 0.0, 1e4),
        ("clients", federation.clients as f64, 1.0, 1e6),
        ("fraction", federation.fraction, 1e-6, 1.0),
        // Groups are balanced, so the smallest has half this size: enough for secure aggregation.
        (
            "closing_group",
            federation.max_group_size as f64,
            6.0,
            4096.0,
        ),
        ("server_momentum", federation.server_momentum, 0.0, 0.999),
        (
            "server_learning_rate",
            federation.server_learning_rate,
            0.0,
            100.0,
        ),
        ("server_beta1", federation.server_beta1, 0.0, 0.9999),
        ("server_beta2", federation.server_beta2, 0.0, 0.9999),
        ("server_tau", federation.server_tau, 1e-12, 1.0),
        (
            "byzantine_fraction",
            federation.byzantine_fraction,
            0.0,
            0.49,
        ),
        ("dirichlet_alpha", federation.dirichlet_alpha, 1e-3, 1e6),
        ("clip_norm", federation.clip_norm, 1e-6, 1e6),
        ("max_change", federation.max_change, 1e-6, 1e3),
        ("max_examples", f64::from(federation.max_examples), 1.0, 1e6),
        (
            "deadlines.round_seconds",
            deadlines.round_seconds,
            0.1,
            SECONDS_PER_YEAR,
        ),
        (
            "deadlines.reply_seconds",
            deadlines.reply_seconds,
            0.1,
            SECONDS_PER_YEAR,
        ),
        (
            "deadlines.silence_seconds",
            deadlines.keepalive_seconds,
            0.1,
            SECONDS_PER_YEAR,
        ),
        (
            "deadlines.rejoin_seconds",
            deadlines.rejoin_seconds,
            0.0,
            SECONDS_PER_YEAR,
        ),
        (
            "deadlines.attempts",
            f64::from(deadlines.max_attempts),
            1.0,
            1000.0,
        ),
    ];
    limits.extend((federation.max_update).map(|bound| ("max_update", bound, 1e-6, 1e6)));
    if let Some(privacy) = privacy {
        if federation.aggregator != AggregatorName::Mean {
            return Err(Error::Invalid(
                "federation.aggregator must be \"mean\" under differential privacy, whose noise is sized for a mean".into(),
            ));
        }
        limits.extend([
            ("privacy.epsilon", privacy.epsilon, 0.05, 1000.0),
            ("privacy.delta", privacy.delta, 1e-12, 0.1),
            ("privacy.clip_norm", privacy.clip_norm, 1e-6, 1e6),
        ]);
    }
    check_limits("federation.", &limits)
}
