use std::net::SocketAddr;

use anyhow::Result;
use fed_cli::print_result;
use fed_datasets::Partition;
use fed_server::{RunArgs, add_resume_command};

use super::data_args::SimulationDataArgs;
use super::simulation::Simulation;

/// Run a federation on this machine, and evaluate its model after each round
#[derive(clap::Args)]
#[command(after_help = "Example:\n  fed-sim run --data DATASET.zip --rounds 5 --out runs/first")]
pub struct Args {
    #[command(flatten)]
    run: RunArgs,
    /// How samples are partitioned among clients [default: the config's]
    #[arg(long, value_parser = fed_cli::build_enum_parser::<Partition>())]
    partition: Option<Partition>,
    /// Serve a status page, its JSON, Prometheus metrics and health checks here
    #[arg(long, value_name = "ADDRESS", value_parser = fed_server::parse_listen_address)]
    status_listen: Option<SocketAddr>,
    #[command(flatten)]
    data: SimulationDataArgs,
}

pub fn run(mut args: Args) -> Result<()> {
    let partition = args.partition.map(<&str>::from);
    (args.run.config).add_flag("--partition", "federation.partition", partition)?;
    let options = args.run.into_options()?;
    let data = args.data.load_data()?;

    let mut directory = None;
    let metrics = fed_cli::run_until_signal(async {
        let simulation =
            Simulation::open_with_data(options, data.to_simulation_data(), args.status_listen)
                .await?;
        drop(data);
        directory = Some(simulation.get_output_directory().to_owned());
        simulation.run_to_completion(print_result).await
    });
    let metrics = metrics.map_err(|error| add_resume_command(error, directory.as_deref()))?;
    metrics.print_summary(&directory.unwrap_or_default())
}
