//! Which run configs a client accepts.

use anyhow::{Result, ensure};
use fed_application::Risk;
use fed_config::RunConfig;
use fed_secagg::MIN_COHORT_SIZE;
use fed_shell::format_command_with;

use crate::contribution_limits::DEFAULT_MAX_ROUNDS;

/// What the user allows a coordinator to request.
#[derive(Clone, clap::Args)]
pub struct PrivacyPolicy {
    /// Accept a run config with these privacy risks
    #[arg(long, value_name = "RISKS", value_delimiter = ',', value_parser = fed_cli::build_enum_parser::<Risk>())]
    pub allow: Vec<Risk>,
    /// Decline any masked sum over fewer clients
    #[arg(long, value_name = "N", default_value_t = MIN_COHORT_SIZE)]
    pub min_cohort: usize,
    /// In a fleet, train in at most this many rounds until 30 days have passed and half of the typing is new
    #[arg(long, value_name = "N", default_value_t = DEFAULT_MAX_ROUNDS)]
    pub max_rounds: u32,
}

impl Default for PrivacyPolicy {
    fn default() -> Self {
        Self {
            allow: Vec::new(),
            min_cohort: MIN_COHORT_SIZE,
            max_rounds: DEFAULT_MAX_ROUNDS,
        }
    }
}

impl PrivacyPolicy {
    /// Allows the risks of `config`.
    pub fn from_config(config: &RunConfig) -> Self {
        Self {
            allow: Risk::find_in_config(config),
            ..Self::default()
        }
    }

    pub(crate) fn check_config(&self, config: &RunConfig) -> Result<()> {
        let risks = Risk::find_in_config(config);
        let rejected = risks.iter().filter(|risk| !self.allow.contains(risk));
        let rejected: Vec<_> = rejected.map(|risk| risk.format_description()).collect();
        ensure!(
            rejected.is_empty(),
            "nothing was sent, because this run's config requires {}. To accept that: {}",
            rejected.join(" and "),
            format_command_with(&[("--allow", &Risk::format_list(&risks))])
        );
        let federation = &config.federation;
        let cohort = federation.compute_cohort_size();
        ensure!(
            !federation.secure_aggregation || federation.rounds == 0 || cohort >= self.min_cohort,
            "nothing was sent, because this run sums {cohort} clients per round and this client's minimum is {}. \
             To accept that: {}",
            self.min_cohort,
            format_command_with(&[("--min-cohort", &cohort.to_string())])
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_risk_and_a_small_cohort_must_be_allowed_separately() {
        let (default, paper) = (RunConfig::default(), RunConfig::get_paper_preset());
        assert!(PrivacyPolicy::from_config(&default).allow.is_empty());
        PrivacyPolicy::from_config(&paper)
            .check_config(&paper)
            .unwrap();
        for disallowed in [Risk::Unmasked, Risk::LookupTables, Risk::SharedClassifier] {
            let mut policy = PrivacyPolicy::from_config(&paper);
            policy.allow.retain(|risk| *risk != disallowed);
            let error = policy.check_config(&paper).unwrap_err().to_string();
            assert!(error.contains(&disallowed.format_description()), "{error}");
            assert!(
                error.ends_with("--allow unmasked,lookup-tables,shared-classifier"),
                "{error}"
            );
        }
        let strict = PrivacyPolicy {
            min_cohort: default.federation.compute_cohort_size() + 1,
            ..PrivacyPolicy::default()
        };
        assert!(
            strict
                .check_config(&default)
                .unwrap_err()
                .to_string()
                .contains("--min-cohort")
        );
    }
}
