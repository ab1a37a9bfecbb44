//! Federates a linear regression on synthetic data, through the real coordinator and real clients
//! over loopback gRPC, with secure aggregation.
//!
//! Run it with `cargo run -p fed-sim --example linear_regression`.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use fed_client::{Address, Client, Process, ProcessSettings};
use fed_credentials::LoopbackSecret;
use fed_federation::client::{ClientApp, ClientUpdate, TaskContext};
use fed_federation::server::{GlobalModel, InitialModel, ServerApp};
use fed_federation::{AppConfig, ClientId, FederationSettings};
use fed_server::{Coordinator, CoordinatorOptions, Tls};
use nalgebra::{DMatrix, DVector};
use rand::prelude::*;

const TRUE_WEIGHTS: [f32; 4] = [2.0, -1.0, 0.5, 0.0];
const CLIENT_COUNT: usize = 5;
const ROUNDS: u32 = 12;

fn write_weights(weights: &[f32], directory: &Path) -> Result<()> {
    fs::create_dir_all(directory)?;
    let json = serde_json::to_vec(weights)?;
    Ok(fs::write(directory.join("weights.json"), json)?)
}

struct RegressionServer;

impl ServerApp for RegressionServer {
    fn initialize_model(&self, _seed: u64, _labels: &[String]) -> Result<InitialModel> {
        let (frozen, weights) = (Vec::new(), vec![0.0; TRUE_WEIGHTS.len()]);
        Ok(InitialModel { frozen, weights })
    }

    fn save_model(&self, model: GlobalModel<'_>, directory: &Path) -> Result<()> {
        write_weights(&model.tensors.weights, directory)
    }
}

/// One client's private examples.
struct RegressionClient {
    inputs: DMatrix<f32>,
    targets: DVector<f32>,
}

impl ClientApp for RegressionClient {
    type Frozen = ();
    type Model = Vec<f32>;

    fn decode_frozen(_bytes: &[u8], _config: &AppConfig) -> Result<()> {
        Ok(())
    }

    fn count_weights(_frozen: &()) -> usize {
        TRUE_WEIGHTS.len()
    }

    fn build_model(_frozen: &(), weights: &[f32]) -> Result<Vec<f32>> {
        Ok(weights.to_vec())
    }

    fn save_model(model: &Vec<f32>, directory: &Path) -> Result<()> {
        write_weights(model, directory)
    }

    /// Five steps of gradient descent on the mean squared error.
    fn train(&self, context: TaskContext<'_>, _: &(), weights: &[f32]) -> Result<ClientUpdate> {
        let (global, example_count) = (DVector::from_row_slice(weights), self.targets.len());
        let (mut local, mut loss) = (global.clone(), 0.0);
        for _ in 0..5 {
            let errors = &self.inputs * &local - &self.targets;
            loss = f64::from(errors.norm_squared()) / example_count as f64;
            local -= self.inputs.tr_mul(&errors) * (0.5 / example_count as f32);
        }
        Ok(ClientUpdate {
            values: (local - global).as_slice().to_vec(),
            example_count,
            metrics: context.run.settings.encode_loss(loss, example_count),
        })
    }
}

fn generate_client_data(example_count: usize, rng: &mut StdRng) -> RegressionClient {
    let mut draw_uniform = |_, _| rng.random_range(-1.0..1.0);
    let inputs = DMatrix::from_fn(example_count, TRUE_WEIGHTS.len(), &mut draw_uniform);
    let noise = DVector::from_fn(example_count, &mut draw_uniform) * 0.05;
    let targets = &inputs * DVector::from_row_slice(&TRUE_WEIGHTS) + noise;
    RegressionClient { inputs, targets }
}

#[tokio::main]
async fn main() -> Result<()> {
    let (directory, secret) = (tempfile::tempdir()?, LoopbackSecret::generate()?);
    let settings = FederationSettings::new(CLIENT_COUNT, ROUNDS);
    let tls = Tls::Loopback(secret.clone());
    let mut options = CoordinatorOptions::new(Arc::new(RegressionServer), settings, tls);
    options.output_directory = Some(directory.path().into());
    let coordinator = Coordinator::open(options).await?;

    let url = coordinator.get_address()?.to_string();
    let address = Address::with_loopback_secret(Some(&url), &secret)?;
    let log_directory = directory.path().join("clients");
    let process = Process::new(ProcessSettings::for_simulation(CLIENT_COUNT, log_directory))?;
    let mut rng = StdRng::seed_from_u64(0);
    for index in 0..CLIENT_COUNT {
        let id = ClientId::new(&format!("client-{index}"))?;
        let app = generate_client_data(20 + 10 * index, &mut rng);
        tokio::spawn(Client::new(id, address.clone(), app).run_to_completion(process.clone()));
    }
    let metrics = coordinator.run_to_completion(None).await?;

    metrics.rounds.iter().for_each(|round| println!("{round}"));
    let json = fs::read(directory.path().join("model/weights.json"))?;
    let weights: [f32; 4] = serde_json::from_slice(&json)?;
    println!("learned {weights:.3?}; the true weights are {TRUE_WEIGHTS:?}");
    let error = DVector::from_row_slice(&weights) - DVector::from_row_slice(&TRUE_WEIGHTS);
    ensure!(metrics.secure_aggregation, "the rounds were not masked");
    ensure!(error.amax() < 0.02, "the model has not converged");
    Ok(())
}

#[test]
fn linear_regression_converges_under_secure_aggregation() -> Result<()> {
    main()
}
