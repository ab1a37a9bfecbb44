//! Creates a fleet, or checks that a restart keeps the settings that all its runs depend on.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use fed_federation::server::{GlobalModel, InitialModel, ServerApp, Tensors};
use fed_federation::{Digest, ModelRef};
use fed_model::Model;
use fed_privacy::Accountant;
use fed_shell::format_command_with;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

use super::store::{FleetRecord, NewVersion, Store};
use crate::keystroke::{KeystrokeServerApp, RunOptions};
use crate::run_directory::manifest::flatten_config;

const MODEL_FLAG: &str = "--model";

/// The model's shape, its split into frozen and trained parts, and the privacy budget.
const FIXED_KEY_PREFIXES: [&str; 5] = [
    "model.",
    "training.objective",
    "training.frozen",
    "federation.privacy.epsilon",
    "federation.privacy.delta",
];

/// The caller must hold the coordinator's lease.
pub async fn load_or_create_fleet(store: &Store, run: &RunOptions) -> Result<FleetRecord> {
    let fixed_settings = list_fixed_settings(run)?;
    if let Some(fleet) = store.find_fleet().await? {
        check_fixed_settings(&fleet.fixed_settings, &fixed_settings)?;
        store.save_config(&run.config.to_toml()).await?;
        return store.read_fleet().await;
    }
    let privacy = run.config.federation.privacy;
    let fleet = FleetRecord {
        fleet_id: format!("{:032x}", rand::random::<u128>()),
        fixed_settings,
        config: run.config.to_toml(),
        accountant: (privacy.map(|budget| Accountant::new(budget.epsilon, budget.delta)))
            .transpose()?,
        current_version: 0,
        revision: 0,
        scheduled_from: None,
        is_retry: false,
    };
    let run = run.clone();
    let initial_model = spawn_blocking(move || build_initial_version(run)).await??;
    store.create_fleet(&fleet, &initial_model).await?;
    store.read_fleet().await
}

fn list_fixed_settings(run: &RunOptions) -> Result<BTreeMap<String, Value>> {
    let mut settings = flatten_config(&run.config);
    settings.retain(|key, _| {
        FIXED_KEY_PREFIXES
            .iter()
            .any(|prefix| key.starts_with(prefix))
    });
    // Stored as null, so that differential privacy cannot be turned on later either.
    settings
        .entry("federation.privacy.epsilon".into())
        .or_default();
    let model_digest = run.initial_model.as_deref().map(Model::hash_weights_file);
    settings.insert(MODEL_FLAG.into(), json!(model_digest.transpose()?));
    Ok(settings)
}

/// Ignores a key that a later release has added, and an omitted `--model`.
fn check_fixed_settings(
    stored: &BTreeMap<String, Value>,
    requested: &BTreeMap<String, Value>,
) -> Result<()> {
    for (key, old) in stored {
        let new = requested.get(key).unwrap_or(&Value::Null);
        if old != new && !(key == MODEL_FLAG && new.is_null()) {
            let [old, new] = [old, new].map(|value| match value {
                Value::Null => "not set".into(),
                value => value.to_string(),
            });
            bail!(
                "{key} was {old} when this fleet was created and is now {new}, but it cannot change. \
                 Restore it, or create another fleet: {}",
                format_command_with(&[("--out", "NEW_DIR")])
            );
        }
    }
    Ok(())
}

fn build_initial_version(run: RunOptions) -> Result<NewVersion> {
    let app = KeystrokeServerApp::new(run.config, run.initial_model);
    let InitialModel { frozen, weights } = app.initialize_model(run.seed, &[])?;
    app.load_frozen(&frozen)?;
    let parts = ModelRef {
        frozen: Digest::from_bytes(&frozen),
        weights: Digest::from_values(&weights),
        population: None,
    };
    let tensors = Tensors {
        weights,
        ..Tensors::default()
    };
    let model = GlobalModel {
        digests: parts,
        tensors: &tensors,
    };
    let mut version = describe_version(&app, model)?;
    version.blobs.push((parts.frozen, frozen));
    Ok(version)
}

/// `model` with its trained parts, and no validation.
pub fn describe_version(app: &KeystrokeServerApp, model: GlobalModel<'_>) -> Result<NewVersion> {
    let GlobalModel { digests, tensors } = model;
    let mut blobs = vec![(
        digests.weights,
        bytemuck::cast_slice(&tensors.weights).into(),
    )];
    if let Some((digest, _)) = digests.population {
        blobs.push((digest, bytemuck::cast_slice(&tensors.population).into()));
    }
    Ok(NewVersion {
        digest: app.build_model(model)?.compute_digest()?,
        parts: digests,
        blobs,
        validation: None,
    })
}
