//! `fed-sim split`: one shard per client.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use fed_application::{Risk, get_min_client_count};
use fed_cli::{ConfigArgs, print_result};
use fed_config::{FederationSection, RunConfig};
use fed_datasets::{Partition, Shard};
use fed_server::suggest_fraction;
use fed_shell::{escape_controls, quote_flag};
use fed_storage::StagingDirectory;

use crate::data::DataArgs;

/// Partition a corpus among clients, one directory each under DIR/shards/
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-sim split --data DATASET.zip --out work --clients 100")]
pub struct Args {
    /// The parent of shards/, which must be empty or absent
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// How many shards to make, if there are that many users [default: from the run config]
    #[arg(long, value_name = "N")]
    clients: Option<usize>,
    /// How samples are partitioned [default: from the run config]
    #[arg(long, value_parser = fed_cli::build_enum_parser::<Partition>())]
    partition: Option<Partition>,
    #[command(flatten)]
    config: ConfigArgs,
    /// The seed of the assignment to clients
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    data: DataArgs,
}

pub fn run(args: Args) -> anyhow::Result<()> {
    let mut overridden = args.config.clone();
    overridden.add_flag("--clients", "federation.clients", args.clients)?;
    overridden.add_flag(
        "--partition",
        "federation.partition",
        args.partition.map(<&str>::from),
    )?;
    let mut config = overridden.load_config()?;
    let FederationSection {
        clients: client_count,
        partition,
        dirichlet_alpha,
        ..
    } = config.federation;
    let shard_directory = args.out.join("shards");
    ensure!(
        !fs::read_dir(&shard_directory).is_ok_and(|mut entries| entries.next().is_some()),
        "{} is not empty; remove it, or name another directory with --out",
        shard_directory.display()
    );

    let corpus = args.data.load_corpus()?;
    let shards =
        Shard::partition_with_alpha(&corpus, client_count, partition, dirichlet_alpha, args.seed)?;
    let skipped_user_count = corpus.users.iter().filter(|u| u.samples.len() < 2).count();
    if skipped_user_count > 0 {
        tracing::warn!(
            user_count = skipped_user_count,
            "skipped users with one sample, which leaves none to train on"
        );
    }
    if shards.len() < client_count {
        tracing::warn!(
            shard_count = shards.len(),
            requested = client_count,
            "the corpus has too few users or samples for the requested clients"
        );
    }

    // An interrupted split must not leave a partial shards/.
    let describe_failure = || format!("cannot write {}", shard_directory.display());
    fed_cli::run_until_signal(async {
        let staging = StagingDirectory::create(&shard_directory).with_context(describe_failure)?;
        for shard in &shards {
            shard.write_directory(&staging.get_path().join(&shard.id))?;
            // A signal takes effect here, and drops `staging` with its shards.
            tokio::task::yield_now().await;
        }
        staging.commit().with_context(describe_failure)
    })?;

    let shard_count = shards.len();
    print_result(format!(
        "{shard_count} shards in {}",
        escape_controls(shard_directory.display())
    ));
    config.federation.clients = shard_count;
    let commands = suggest_commands(&config, &args.config, &shard_directory);
    tracing::info!("{commands}");
    Ok(())
}

/// The commands that run a federation of `config.federation.clients` shards.
fn suggest_commands(
    config: &RunConfig,
    config_args: &ConfigArgs,
    shard_directory: &Path,
) -> String {
    let (client_count, min_clients) = (config.federation.clients, get_min_client_count(config));
    if client_count < min_clients {
        return format!("a federation with this config needs at least {min_clients} clients");
    }
    let mut server_flags = vec![format!("--clients {client_count}")];
    let fraction = suggest_fraction(config);
    server_flags.extend(fraction.map(|fraction| format!("--fraction {fraction}")));
    server_flags.extend((config_args.config.iter()).map(|path| quote_flag("--config", path)));
    let overrides = config_args
        .overrides
        .iter()
        .filter(|change| match change.get_key() {
            "federation.clients" => false,
            "federation.fraction" => fraction.is_none(),
            _ => true,
        });
    server_flags.extend(overrides.map(|change| quote_flag("--set", change.to_string())));
    let mut client_flags = vec![quote_flag("--data", shard_directory)];
    let risks = Risk::find_in_config(config);
    if !risks.is_empty() {
        client_flags.push(format!("--allow {}", Risk::format_list(&risks)));
    }
    format!(
        "next, run these concurrently:\n  fed-server {}\n  fed-client {}",
        server_flags.join(" "),
        client_flags.join(" ")
    )
}
