//! The memory and CPU time of `fed-server serve` while a large fleet checks in and runs proceed.
//!
//! ```sh
//! cargo build --release
//! cargo bench -p fed-benches --bench fleet_scale -- [CLIENT_COUNT] [PERIOD_SECONDS] [FETCH_PERCENT]
//! ```
//!
//! Each simulated client has its own credentials, and checks in once during the period, on a new
//! connection. `FETCH_PERCENT` of them then fetch the parts that have changed since version 1. One
//! `fed-client` with 100 synthetic users takes part in default runs meanwhile. Linux only.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fed_config::Partition;
use fed_credentials::{CertificateAuthority, ClientCredentials};
use fed_datasets::Shard;
use fed_keystrokes::Synthetic;
use fed_proto::wire::fleet_client::FleetClient;
use fed_proto::wire::{CheckInRequest, Eligibility};
use rayon::prelude::*;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tonic::transport::Endpoint;

const TRAINING_CLIENT_COUNT: usize = 100;

/// Dropping it kills the process.
struct Program(Child);

impl Drop for Program {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

fn build_command(directory: &Path, command_line: &str) -> Result<Command> {
    let default = || Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/release");
    let binaries = std::env::var_os("FED_BINARIES").map_or_else(default, PathBuf::from);
    let (name, arguments) = command_line.split_once(' ').context("no arguments")?;
    let mut command = Command::new(binaries.join(name));
    command.args(arguments.split_whitespace());
    command
        .current_dir(directory)
        .env("XDG_DATA_HOME", directory);
    Ok(command)
}

fn list_entries(directory: &Path, subcommand: &str) -> Result<Vec<Value>> {
    let command_line = format!("fed-server {subcommand} --out fleet --json");
    Ok(serde_json::from_slice(
        &build_command(directory, &command_line)?.output()?.stdout,
    )?)
}

fn get_credentials_path(directory: &Path, index: usize) -> PathBuf {
    ClientCredentials::get_path(&directory.join("simulated"), &index.to_string())
}

fn write_clients(directory: &Path, client_count: usize, url: &str) -> Result<()> {
    let authority = CertificateAuthority::open(&directory.join("authority"))?;
    let issue = |name: &str, path: PathBuf| {
        let validity = Duration::from_hours(24);
        authority
            .issue_credentials(name, Some(url), validity, &path)
            .map(drop)
    };
    (0..client_count).into_par_iter().try_for_each(|index| {
        issue(
            &format!("simulated-{index}"),
            get_credentials_path(directory, index),
        )
    })?;
    let generator = Synthetic {
        users: TRAINING_CLIENT_COUNT,
        samples_per_user: 5..=5,
        ..Synthetic::default()
    };
    for shard in Shard::partition_corpus(
        &generator.generate(),
        TRAINING_CLIENT_COUNT,
        Partition::User,
        0,
    )? {
        shard.write_directory(&directory.join("shards").join(&shard.id))?;
        issue(
            &shard.id,
            ClientCredentials::get_path(&directory.join("invitations"), &shard.id),
        )?;
    }
    Ok(())
}

/// Returns the latency of the check-in, and the bytes fetched if the coordinator did not refuse.
async fn simulate_client(
    path: PathBuf,
    model_digest: String,
    should_fetch: bool,
) -> Result<(Duration, Option<usize>)> {
    let (credentials, start) = (ClientCredentials::read(&path)?, Instant::now());
    let url = credentials.get_server_url().context("no URL")?.to_owned();
    let endpoint = Endpoint::from_shared(url)?.tls_config(credentials.build_client_tls())?;
    let mut connection = FleetClient::new(endpoint.connect().await?);
    let request = CheckInRequest {
        model_digest: model_digest.clone(),
        eligibility: Some(Eligibility::default()),
        ..CheckInRequest::default()
    };
    let model = connection.check_in(request).await?.into_inner().model;
    let (latency, mut byte_count) = (start.elapsed(), 0);
    let changed = model.filter(|model| should_fetch && model.digest != model_digest);
    let parts = changed.and_then(|model| model.parts).unwrap_or_default();
    for part in [parts.weights, parts.population].into_iter().flatten() {
        let Ok(mut chunks) = connection.fetch_part(part).await else {
            return Ok((latency, None));
        };
        while let Some(chunk) = chunks.get_mut().message().await? {
            byte_count += chunk.data.len();
        }
    }
    Ok((latency, Some(byte_count)))
}

async fn simulate_fleet(
    directory: &Path,
    [client_count, period_seconds, fetch_percent]: [usize; 3],
) -> Result<Value> {
    let models = list_entries(directory, "models")?;
    let digest = models[0]["digest"].as_str().context("no digest")?;
    let spacing = Duration::from_secs(period_seconds as u64).div_f64(client_count as f64);
    let (mut ticks, mut tasks, mut results) =
        (tokio::time::interval(spacing), JoinSet::new(), Vec::new());
    let start = Instant::now();
    for index in 0..client_count {
        ticks.tick().await;
        let path = get_credentials_path(directory, index);
        tasks.spawn(simulate_client(
            path,
            digest.into(),
            index % 100 < fetch_percent,
        ));
        results.extend(std::iter::from_fn(|| tasks.try_join_next()?.ok()));
    }
    results.extend(tasks.join_all().await);
    let (mut latencies, fetches): (Vec<_>, Vec<_>) = results.into_iter().flatten().unzip();
    ensure!(!latencies.is_empty(), "every check-in failed");
    latencies.sort();
    let get_percentile =
        |percent: usize| latencies[(latencies.len() - 1) * percent / 100].as_millis();
    Ok(json!({
        "seconds": start.elapsed().as_secs(),
        "failed": client_count - latencies.len(),
        "median_ms": get_percentile(50),
        "p99_ms": get_percentile(99),
        "fetched_mb": fetches.iter().flatten().sum::<usize>() / 1_000_000,
        "fetches_refused": fetches.iter().filter(|fetch| fetch.is_none()).count(),
    }))
}

/// The peak resident set size in MB, and the CPU time in seconds.
fn measure_process(program: &Program) -> Result<(u64, f64)> {
    const TICKS_PER_SECOND: f64 = 100.0;
    let read_file = |name| fs::read_to_string(format!("/proc/{}/{name}", program.0.id()));
    let (status, stat) = (read_file("status")?, read_file("stat")?);
    let mut words = status
        .split_whitespace()
        .skip_while(|word| *word != "VmHWM:");
    let peak_kib: u64 = words
        .nth(1)
        .context("the coordinator has exited")?
        .parse()?;
    let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
    Ok((
        peak_kib * 1024 / 1_000_000,
        ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND,
    ))
}

fn main() -> Result<()> {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let parameters = [100_000, 600, 100].map(|default| numbers.next().unwrap_or(default));
    // In memory, because each of the credentials is written with fsync.
    let directory = tempfile::tempdir_in("/dev/shm")?;
    let (directory, state_directory) = (directory.path(), tempfile::tempdir()?);
    std::os::unix::fs::symlink(state_directory.path(), directory.join("fleet"))?;
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    eprintln!("issuing credentials for {} clients", parameters[0]);
    write_clients(directory, parameters[0], &format!("https://{address}"))?;

    let start_program = |command_line: &str| {
        let child = build_command(directory, command_line)?
            .stdout(std::io::stderr())
            .stdin(Stdio::null())
            .spawn();
        child
            .map(Program)
            .context("cannot start a program; run `cargo build --release` first")
    };
    let server = start_program(&format!(
        "fed-server serve --out fleet --tls --authority authority --listen {address} --interval 3m --poll-interval 20s"
    ))?;
    let _clients = start_program("fed-client --data shards --credentials invitations")?;
    while !directory.join("fleet/runs").exists() {
        measure_process(&server)?;
        std::thread::sleep(Duration::from_millis(100));
    }
    let check_ins =
        tokio::runtime::Runtime::new()?.block_on(simulate_fleet(directory, parameters))?;
    std::thread::sleep(Duration::from_secs(2));

    let (peak_mb, cpu_seconds) = measure_process(&server)?;
    let start = Instant::now();
    let client_count = list_entries(directory, "clients")?.len();
    let result = json!({
        "check_ins": check_ins,
        "clients_listed": client_count,
        "listing_seconds": start.elapsed().as_secs_f32(),
        "runs_started": fs::read_dir(directory.join("fleet/runs"))?.count(),
        "versions": list_entries(directory, "models")?.len(),
        "coordinator_peak_mb": peak_mb,
        "coordinator_cpu_seconds": cpu_seconds,
    });
    println!("{result}");
    Ok(())
}
