//! Measures `fed-client serve` under a constant rate of verifications, on Linux.
//!
//! Synthetic users enrol through the API, and their records are then copied to `--users` ids. Each
//! call has 100 keys and a user that no earlier call had, and every tenth is an impostor's. Latency
//! counts from the time at which a call was due, so it includes any backlog.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use fed_client::service::{CommitOutcome, Store, UserQuery, UserRecords};
use fed_database::{Database, DatabaseUrl};
use fed_keystrokes::{Sample, Synthetic, User};
use fed_storage::StorageKey;
use rand::seq::SliceRandom;
use serde_json::{Value, json};

const SECRET: &str = "benchmark-secret-0123456789";
const SOURCE_USER_COUNT: usize = 100;
const CONNECTION_COUNT: usize = 32;
/// `USER_HZ`, the unit of `/proc/PID/stat`.
const TICKS_PER_SECOND: f64 = 100.0;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 100_000)]
    users: usize,
    /// Samples of 100 keys on which each user enrols
    #[arg(long, default_value_t = 5)]
    samples: usize,
    /// Calls a second; may be repeated. A rate that cannot be reached measures the capacity
    #[arg(long, default_values_t = [500.0, 5000.0])]
    rate: Vec<f64>,
    /// Calls at each rate
    #[arg(long, default_value_t = 10_000)]
    calls: usize,
    /// An empty database, or one that an earlier run has filled [default: a temporary SQLite file]
    #[arg(long)]
    database: Option<String>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

struct Server {
    process: Child,
    url: String,
}

impl Server {
    fn start(database: &DatabaseUrl, log_path: &Path) -> Result<Self> {
        let release_directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/release");
        let directory = std::env::var_os("FED_BINARIES").map_or(release_directory, PathBuf::from);
        let mut process = Command::new(directory.join("fed-client"))
            .args(["serve", "--listen", "127.0.0.1:0"])
            .envs([("FED_API_KEY", SECRET), ("FED_STORAGE_KEY", SECRET)])
            .env("FED_DATABASE_URL", database.expose_secret())
            .stdout(Stdio::piped())
            .stderr(File::create(log_path)?)
            .spawn()
            .context("cannot start fed-client; run `cargo build --release` first")?;
        let mut url = String::new();
        BufReader::new(process.stdout.take().context("no pipe")?).read_line(&mut url)?;
        ensure!(!url.is_empty(), "{}", fs::read_to_string(log_path)?);
        let url = url.trim().into();
        Ok(Self { process, url })
    }

    fn post_json(&self, agent: &ureq::Agent, user_path: &str, body: &str) -> Result<Value> {
        let request = agent.post(format!("{}v1/users/{user_path}", self.url));
        let request = request.header("Authorization", format!("Bearer {SECRET}"));
        let mut response = request.content_type("application/json").send(body)?;
        Ok(serde_json::from_slice(&response.body_mut().read_to_vec()?)?)
    }

    fn read_cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<f64>);
        Ok(ticks.sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
    }

    fn read_peak_megabytes(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let mut words = status
            .split_whitespace()
            .skip_while(|word| *word != "VmHWM:");
        Ok(words.nth(1).context("no VmHWM")?.parse::<f64>()? * 1024e-6)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().ok();
        self.process.wait().ok();
    }
}

fn create_agent() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).build().into()
}

/// The body that `recorder.js` would give for `samples`.
fn format_body(samples: &[Sample]) -> String {
    let (mut events, mut time_ms) = (Vec::new(), 1.8e12 + 0.1);
    for press in samples.iter().flat_map(|sample| &sample.presses) {
        time_ms += press.flight.map_or(2000.0, |ms| ms.get().into());
        events.push((time_ms, "down", press.key));
        events.extend((press.hold).map(|ms| (time_ms + f64::from(ms.get()), "up", press.key)));
    }
    events.sort_by(|a, b| a.0.total_cmp(&b.0));
    let events = events.into_iter().map(|(time, kind, key)| {
        let code = match key.is_letter() {
            true => json!(format!("Key{}", char::from(key.0))),
            false => json!(key.0),
        };
        json!({"type": kind, "code": code, "time": time})
    });
    json!({"events": Vec::from_iter(events)}).to_string()
}

/// Gives each user the records of user `index % SOURCE_USER_COUNT`.
async fn copy_users(store: &Store, user_count: usize) -> Result<()> {
    let mut tasks = tokio::task::JoinSet::new();
    for source_index in 0..SOURCE_USER_COUNT {
        let store = store.clone();
        tasks.spawn(async move {
            let query = UserQuery::from_names(["text-profile"]);
            let source_key = store.compute_user_key(&source_index.to_string());
            let source = store.load_user(&source_key, &query).await?;
            for index in (source_index..user_count)
                .step_by(SOURCE_USER_COUNT)
                .skip(1)
            {
                let user_key = store.compute_user_key(&index.to_string());
                let mut copy = store.load_user(&user_key, &query).await?;
                copy.model_digest.clone_from(&source.model_digest);
                for name in [UserRecords::STATE, &query.record_names[0]] {
                    copy.write_record(name, &source.read_record(name)?.context("no record")?, None);
                }
                ensure!(store.commit_records(copy).await? == CommitOutcome::Committed);
            }
            Ok(())
        });
    }
    tasks.join_all().await.into_iter().collect()
}

#[tokio::main]
async fn fill_database(
    args: &Args,
    url: &DatabaseUrl,
    users: &[User],
    log_path: &Path,
) -> Result<()> {
    let get_key = |_| Ok(StorageKey::parse(SECRET)?);
    let store = Store::open(Database::connect(url).await?, u32::MAX, get_key).await?;
    if store.count_users().await? == 0 {
        eprintln!("storing {} users", args.users);
        let (server, agent) = (Server::start(url, log_path)?, create_agent());
        for (index, user) in users.iter().enumerate() {
            let body = format_body(&user.samples[..args.samples]);
            server.post_json(&agent, &format!("{index}/enrollments"), &body)?;
        }
        copy_users(&store, args.users).await?;
    }
    ensure!(
        store.count_users().await? == args.users as i64,
        "the database has other users"
    );
    store.get_database().close().await;
    Ok(())
}

/// `probes` has a body for each source user.
fn measure_rate(
    server: &Server,
    user_indices: &[usize],
    probes: &[String],
    rate: f64,
) -> Result<Value> {
    let (next_index, start) = (AtomicUsize::new(0), Instant::now());
    let start_cpu_seconds = server.read_cpu_seconds()?;
    let send_calls = || {
        let (agent, mut results) = (create_agent(), Vec::new());
        loop {
            let index = next_index.fetch_add(1, Ordering::Relaxed);
            let Some(user_index) = user_indices.get(index) else {
                return anyhow::Ok(results);
            };
            let due = start + Duration::from_secs_f64(index as f64 / rate);
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
            let body = &probes[(user_index + usize::from(index % 10 == 9)) % probes.len()];
            let reply = server.post_json(&agent, &format!("{user_index}/verifications"), body)?;
            results.push((due.elapsed(), reply));
        }
    };
    let results = std::thread::scope(|scope| {
        let threads = [(); CONNECTION_COUNT].map(|()| scope.spawn(send_calls));
        threads.map(|thread| thread.join().expect("no thread panics"))
    });
    let seconds = start.elapsed().as_secs_f64();
    let mut results = results.into_iter().collect::<Result<Vec<_>>>()?.concat();
    results.sort_by_key(|(latency, _)| *latency);
    let round = |value: f64| (value * 100.0).round() / 100.0;
    let count = results.len() as f64;
    let get_quantile_ms =
        |quantile: f64| round(results[(quantile * count) as usize].0.as_secs_f64() * 1e3);
    Ok(json!({
        "target_rate": rate,
        "rate": round(count / seconds),
        "p50_ms": get_quantile_ms(0.5),
        "p99_ms": get_quantile_ms(0.99),
        "cpu_ms_per_call": round((server.read_cpu_seconds()? - start_cpu_seconds) / count * 1e3),
        "peak_mb": server.read_peak_megabytes()?.round(),
        "accepted": results.iter().filter(|(_, reply)| reply["accepted"] == true).count(),
        "unscored": results.iter().filter(|(_, reply)| reply["score"] == -1000.0).count(),
    }))
}

fn main() -> Result<()> {
    let (args, directory) = (Args::parse(), tempfile::tempdir()?);
    let call_count = args.calls * args.rate.len();
    ensure!(
        args.calls > 0 && args.users >= call_count.max(SOURCE_USER_COUNT),
        "--users must cover all calls"
    );
    let url = match &args.database {
        Some(text) => text.parse()?,
        None => DatabaseUrl::from_file(directory.path().join("service.sqlite")),
    };
    // A run on a filled database takes other probes, since repeated ones are not scored.
    let probe_index = args.samples + rand::random_range(0..200);
    let corpus = Synthetic {
        users: SOURCE_USER_COUNT,
        samples_per_user: args.samples + 200..=args.samples + 200,
        ..Synthetic::default()
    };
    let (users, log_path) = (corpus.generate().users, directory.path().join("log"));
    fill_database(&args, &url, &users, &log_path)?;
    let probes = users
        .iter()
        .map(|user| format_body(&user.samples[probe_index..=probe_index]));
    let (probes, mut user_indices) = (Vec::from_iter(probes), Vec::from_iter(0..args.users));
    user_indices.shuffle(&mut rand::rng());
    let server = Server::start(&url, &log_path)?;
    for (&rate, user_indices) in args.rate.iter().zip(user_indices.chunks(args.calls)) {
        println!("{}", measure_rate(&server, user_indices, &probes, rate)?);
    }
    Ok(())
}
