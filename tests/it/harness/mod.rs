//! A temporary directory with a corpus, a config and shards, in which the programs run.

mod fleet;
mod mock_client;
mod port;
mod program;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use fed_config::RunConfig;
use fed_credentials::LoopbackSecret;
use fed_datasets::Shard;
use fed_keystrokes::Synthetic;
use fed_model::Model;
use serde_json::Value;
use tempfile::TempDir;

pub use fleet::{Fleet, wait_for_run};
pub use mock_client::MockClient;
pub use port::{Port, fetch_body};
pub use program::{Program, find_events, parse_log, wait_until};

const REPORT_FIFO: &str = "run/report.html.partial";

pub struct TestEnvironment {
    directory: TempDir,
    pub config: RunConfig,
    pub shards: Vec<Shard>,
    /// For coordinators that need a fixed address.
    pub port: u16,
    /// That port, and a closed one that mocks an unreachable model hub.
    reserved: [Port; 2],
}

impl TestEnvironment {
    /// Two masked rounds with every client, one user each, unless `configure` changes that.
    pub fn new(client_count: usize, configure: impl FnOnce(&mut RunConfig)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let backbone = directory.path().join("backbone");
        fed_model::write_test_backbone(&backbone).unwrap();
        let mut config = RunConfig::default();
        (config.model.pretrained, config.model.backbone) = (false, backbone.display().to_string());
        config.model.key_encoder = fed_config::KeyEncoder::Plain;
        (config.training.max_steps, config.training.batch_size) = (1, 4);
        let federation = &mut config.federation;
        (federation.rounds, federation.clients, federation.fraction) = (2, client_count, 1.0);
        // Tests read a round's whole sum, as a coordinator can, from the change of the model.
        federation.max_update = Some(1e6);
        configure(&mut config);

        let generator = Synthetic {
            users: client_count,
            samples_per_user: 5..=9,
            keys_per_sample: 30..=30,
            ..Synthetic::default()
        };
        let corpus = generator.generate();
        fed_datasets::write_lsia(&corpus, &directory.path().join("corpus")).unwrap();
        let shards =
            Shard::partition_corpus(&corpus, client_count, config.federation.partition, 0).unwrap();
        for shard in &shards {
            shard
                .write_directory(&directory.path().join("shards").join(&shard.id))
                .unwrap();
        }
        let reserved = [Port::reserve(), Port::reserve()];
        let env = Self {
            directory,
            config,
            shards,
            port: reserved[0].number,
            reserved,
        };
        env.write_config("run.toml", |_| {});
        env
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub fn get_data_directory(&self) -> PathBuf {
        self.get_path("data/keystroke-federation")
    }

    /// The secret that this environment's programs use.
    pub fn open_loopback_secret(&self) -> LoopbackSecret {
        LoopbackSecret::open(&self.get_data_directory()).unwrap()
    }

    pub fn write_config(&self, name: &str, configure: impl FnOnce(&mut RunConfig)) {
        let mut config = self.config.clone();
        configure(&mut config);
        fs::write(self.get_path(name), config.to_toml()).unwrap();
    }

    /// Starts a command line, whose arguments contain no spaces, with JSON logs.
    pub fn start_program(&self, command: &str) -> Program {
        self.start_with_setup(":", command)
    }

    /// The same, in a shell that has first run `setup`.
    pub fn start_with_setup(&self, setup: &str, command: &str) -> Program {
        Program::start(
            self.directory.path(),
            self.reserved[1].number,
            setup,
            command,
        )
    }

    /// Starts a command line through a shell, which parses its quotes, with text logs.
    pub fn start_in_shell(&self, command_line: &str) -> Program {
        Program::start_in_shell(self.directory.path(), self.reserved[1].number, command_line)
    }

    /// Starts a coordinator with `--out run`, and returns once it listens.
    pub fn start_server(&self, flags: &str) -> Program {
        let server = self.start_program(&format!(
            "fed-server --config run.toml --listen 127.0.0.1:{} --out run {flags}",
            self.port
        ));
        server.wait_for_event("listening");
        server
    }

    pub fn start_client(&self, index: usize, flags: &str) -> Program {
        self.start_program(&format!(
            "fed-client --data shards/client-{index:03} --server 127.0.0.1:{} {flags}",
            self.port
        ))
    }

    pub fn start_clients(&self, indices: std::ops::Range<usize>) -> Vec<Program> {
        indices.map(|index| self.start_client(index, "")).collect()
    }

    pub fn start_simulator(&self, out: &str, flags: &str) -> Program {
        let config_flag = if flags.contains("--config") {
            ""
        } else {
            "--config run.toml"
        };
        self.start_program(&format!(
            "fed-sim run --data corpus {config_flag} --out {out} {flags}"
        ))
    }

    /// Blocks the run in `run` at its end: the report's temporary file is a FIFO with no reader.
    pub fn block_completion(&self) {
        fs::create_dir(self.get_path("run")).unwrap();
        assert!(
            Command::new("mkfifo")
                .arg(self.get_path(REPORT_FIFO))
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn unblock_completion(&self) {
        fs::remove_file(self.get_path(REPORT_FIFO)).unwrap();
    }

    /// Null before the first commit.
    pub fn read_metrics(&self, out: &str) -> Value {
        fs::read(self.get_path(out).join("metrics.json"))
            .map_or(Value::Null, |bytes| serde_json::from_slice(&bytes).unwrap())
    }

    /// The number of aggregated clients in each committed round.
    pub fn read_client_counts(&self, out: &str) -> Vec<u64> {
        let metrics = self.read_metrics(out);
        let rounds = metrics["rounds"].as_array().into_iter().flatten();
        rounds
            .map(|round| round["clients"].as_u64().unwrap())
            .collect()
    }

    pub fn load_model(&self, out: &str) -> Model {
        Model::load(&self.get_path(out).join("model")).unwrap()
    }

    pub fn compute_digest(&self, out: &str) -> String {
        self.load_model(out).compute_digest().unwrap()
    }

    /// The final minus the initial value of each trainable weight.
    pub fn compute_weight_delta(&self, out: &str) -> Vec<f32> {
        let first = Model::build_initial(&self.config, None, &[], 0)
            .unwrap()
            .flatten_trainable_weights(&self.config)
            .unwrap();
        let last = self
            .load_model(out)
            .flatten_trainable_weights(&self.config)
            .unwrap();
        last.iter()
            .zip(first)
            .map(|(last, first)| last - first)
            .collect()
    }
}

/// The pretrained model, which has a timing head, and the default local training.
pub fn set_default_model(config: &mut RunConfig) {
    let RunConfig {
        model, training, ..
    } = RunConfig::default();
    (config.model, config.training) = (model, training);
}

/// One round, with no population statistics and no validation.
pub fn set_single_round(config: &mut RunConfig) {
    let federation = &mut config.federation;
    (
        federation.rounds,
        federation.population_statistics,
        federation.aggregate_metrics,
    ) = (1, false, false);
    (federation.server_momentum, federation.server_learning_rate) = (0.0, 1.0);
}
