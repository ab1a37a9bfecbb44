//! The conditions of `[simulation]`: a real client that drops out, straggles or attacks.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use fed_client::KeystrokeClientApp;
use fed_config::{Attack, RunConfig};
use fed_federation::client::{ClientApp, ClientUpdate, TaskContext};
use fed_federation::{AppConfig, ClientId, FederationSettings, RunContext, SeedDomain};
use fed_model::Model;
use fed_secagg::Step;
use rand::Rng;
use rand::seq::IndexedRandom;

use super::impersonation::Impersonation;
use super::random::{Stream, create_rng};

/// What the clients of one simulation share.
pub struct Conditions {
    config: RunConfig,
    attackers: BTreeSet<ClientId>,
    /// Set if the attackers optimize the timing head.
    impersonation: Option<Arc<Impersonation>>,
}

impl Conditions {
    /// For one `seed`, the attackers of a lower `attacker_fraction` are among those of a higher one.
    pub fn new(
        config: &RunConfig,
        seed: u64,
        clients: &[ClientId],
        impersonation: Option<Arc<Impersonation>>,
    ) -> Self {
        let fraction = config.simulation.attacker_fraction;
        let attacker_count = (fraction * clients.len() as f64).round() as usize;
        if fraction > 0.0 && attacker_count == 0 {
            tracing::warn!(
                "simulation.attacker_fraction = {fraction} is no attacker among {} clients",
                clients.len()
            );
        }
        let shuffled =
            clients.choose_multiple(&mut create_rng(seed, Stream::Attackers), clients.len());
        Self {
            config: config.clone(),
            attackers: shuffled.take(attacker_count).cloned().collect(),
            impersonation: impersonation
                .filter(|attack| attacker_count > 0 && attack.targets_timing_head()),
        }
    }

    pub fn is_attacker(&self, client: &ClientId) -> bool {
        self.attackers.contains(client)
    }

    /// The attack on the sum of this task, if its cohort has an attacker or `is_forced`.
    fn find_impersonation(
        &self,
        context: TaskContext<'_>,
        is_forced: bool,
    ) -> Option<&Impersonation> {
        let has_attacker = || {
            context
                .task
                .cohort
                .iter()
                .any(|client| self.is_attacker(client))
        };
        self.impersonation
            .as_deref()
            .filter(|_| is_forced || has_attacker())
    }
}

/// With the default `[simulation]`, it behaves exactly as `app` does.
pub struct SimulatedClientApp {
    pub app: KeystrokeClientApp,
    pub conditions: Arc<Conditions>,
}

impl ClientApp for SimulatedClientApp {
    type Frozen = <KeystrokeClientApp as ClientApp>::Frozen;
    type Model = Model;

    fn train(
        &self,
        context: TaskContext<'_>,
        frozen: &Self::Frozen,
        weights: &[f32],
    ) -> Result<ClientUpdate> {
        let TaskContext { run, task, client } = context;
        let simulation = &self.conditions.config.simulation;
        // The draws do not depend on the attempt, so that no timing of a retry changes the model.
        let seed = run.derive_seed(SeedDomain::Training, task.step, client);
        let mut rng = create_rng(seed, Stream::Availability);
        let [dropout_draw, straggler_draw, work_fraction]: [f64; 3] = rng.random();
        ensure!(
            dropout_draw >= simulation.dropout_rate,
            "it drops out, by simulation.dropout_rate"
        );

        let mut frozen = frozen.clone();
        if straggler_draw < simulation.straggler_rate {
            let training = &mut frozen.1.training;
            for limit in [&mut training.epochs, &mut training.max_steps] {
                *limit = (*limit as f64 * (1.0 - work_fraction)).ceil() as usize;
            }
        }
        let mut update = self.app.train(context, &frozen, weights)?;

        let last_honest_round = run
            .settings
            .rounds
            .saturating_sub(simulation.worst_case_rounds);
        let is_worst_case = matches!(task.step, Step::Round(round) if round > last_honest_round);
        if let Some(attack) = self.conditions.find_impersonation(context, is_worst_case) {
            attack.poison_delta(context, &frozen.0, weights, &mut update.values)?;
        } else if self.conditions.is_attacker(client) {
            let sign = if simulation.attack == Attack::SignFlip {
                -1.0
            } else {
                1.0
            };
            let factor = (sign * simulation.attack_scale) as f32;
            update.values.iter_mut().for_each(|value| *value *= factor);
        }
        Ok(update)
    }

    fn compute_statistics(&self, context: TaskContext<'_>, model: &Model) -> Result<Vec<f32>> {
        let mut values = self.app.compute_statistics(context, model)?;
        if let Some(attack) = self.conditions.find_impersonation(context, false) {
            attack.poison_statistics(context, model, &mut values)?;
        }
        Ok(values)
    }

    /// A masked sum cannot show who added what, so an attacker's group reports an unchanged model.
    fn validate_models(
        &self,
        context: TaskContext<'_>,
        initial: &Model,
        trained: &Model,
    ) -> Result<Vec<f64>> {
        let is_forged = self.conditions.find_impersonation(context, false).is_some();
        self.app
            .validate_models(context, initial, if is_forged { initial } else { trained })
    }

    fn parse_config(text: &str) -> Result<(FederationSettings, AppConfig)> {
        KeystrokeClientApp::parse_config(text)
    }

    fn decode_frozen(bytes: &[u8], config: &AppConfig) -> Result<Self::Frozen> {
        KeystrokeClientApp::decode_frozen(bytes, config)
    }

    fn count_weights(frozen: &Self::Frozen) -> usize {
        KeystrokeClientApp::count_weights(frozen)
    }

    fn build_model(frozen: &Self::Frozen, weights: &[f32]) -> Result<Model> {
        KeystrokeClientApp::build_model(frozen, weights)
    }

    fn save_model(model: &Model, directory: &Path) -> Result<()> {
        KeystrokeClientApp::save_model(model, directory)
    }

    fn count_statistics(model: &Model) -> usize {
        KeystrokeClientApp::count_statistics(model)
    }

    fn apply_statistics(model: Model, statistics: &[f64], noise_std: f64) -> Result<Model> {
        KeystrokeClientApp::apply_statistics(model, statistics, noise_std)
    }

    fn accept_run(&self, run: &RunContext) -> Result<()> {
        self.app.accept_run(run)
    }

    fn get_labels(&self) -> &[String] {
        self.app.get_labels()
    }

    fn compute_fingerprint(&self) -> u64 {
        self.app.compute_fingerprint()
    }

    fn finish_training(&self) {
        self.app.finish_training();
    }
}
