//! Times each stage of one secure aggregation, on one thread.
//!
//! `cargo bench -p fed-benches --bench secure_aggregation -- [COHORT_SIZE] [WEIGHT_COUNT]`

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use fed_secagg::{
    ClippingBounds, Encoding, ParticipationLog, Phase, PhaseOutcome, SecAggClient, SecAggServer,
    SecAggSession, Step, SumAccumulator,
};

#[derive(Default)]
struct StageTimer(BTreeMap<&'static str, Duration>);

impl StageTimer {
    fn measure<T>(&mut self, stage: &'static str, operation: impl FnOnce() -> T) -> T {
        let start = Instant::now();
        let result = operation();
        *self.0.entry(stage).or_default() += start.elapsed();
        result
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // `cargo bench` appends `--bench`.
    let mut arguments = std::env::args()
        .skip(1)
        .filter(|argument| argument != "--bench");
    let mut parse_next = |default: usize| arguments.next().map_or(Ok(default), |text| text.parse());
    let (cohort_size, weight_count) = (parse_next(10)?, parse_next(1_000_000)?);
    let bounds = ClippingBounds {
        clip_norm: 1000.0,
        max_change: 0.125,
        max_examples: 100,
    };
    let encoding = Encoding::with_example_weights(weight_count, cohort_size, bounds, &[])?;
    let delta: Vec<_> = (0..weight_count)
        .map(|i| (i as f32).sin() / 100.0)
        .collect();
    let client_ids: Vec<_> = (0..cohort_size).map(|client| client.to_string()).collect();
    let session = SecAggSession::new("cost", Step::Round(1), [0; 32], client_ids.clone())?;

    let (mut timer, mut uploaded_bytes) = (StageTimer::default(), 0);
    let (mut aggregator, mut sum) = (
        SecAggServer::new(session.clone()),
        SumAccumulator::new(&encoding),
    );
    let mut clients = HashMap::new();
    for client_id in client_ids {
        let ledger = ParticipationLog::default();
        let join = || SecAggClient::advertise_keys(session.clone(), &client_id, 3, &ledger);
        let (client, keys) = timer.measure("clients: keys and shares", join)?;
        aggregator.receive_message(&client_id, Phase::AdvertiseKeys, &keys)?;
        uploaded_bytes += keys.len();
        clients.insert(client_id, (client, ledger));
    }
    let masks = loop {
        let requests = match timer.measure("coordinator: shares", || aggregator.advance_phase())? {
            PhaseOutcome::Requests(requests) => requests,
            PhaseOutcome::Unmask(masks) => break masks,
        };
        for (client_id, request) in requests {
            let (client, ledger) = clients.get_mut(&client_id).ok_or("unknown client")?;
            let reply = match aggregator.get_phase() {
                Phase::Upload => {
                    let encode = || encoding.encode_upload(&delta, 70, &[], 0);
                    let mut upload = timer.measure("clients: encode", encode)?;
                    let mask = || client.mask_upload(&request, &mut upload, ledger, |_| Ok(()));
                    timer.measure("clients: mask", mask)?;
                    timer.measure("coordinator: add", || sum.add_upload(&upload))?;
                    uploaded_bytes += upload.len();
                    Vec::new()
                }
                Phase::Unmasking => client.reveal_shares(&request, ledger, |_| Ok(()))?,
                _ => timer.measure("clients: keys and shares", || client.share_keys(&request))?,
            };
            aggregator.receive_message(&client_id, aggregator.get_phase(), &reply)?;
            uploaded_bytes += reply.len();
        }
    };
    timer.measure("coordinator: unmask", || masks.remove_from(&mut sum));
    let decode = || {
        sum.decode_sum()
            .map(|unmasked| unmasked.iter_means().sum::<f64>())
    };
    std::hint::black_box(timer.measure("coordinator: verify, decode", decode)?);

    for (stage, duration) in timer.0 {
        println!("{stage:28} {:9.1} ms", duration.as_secs_f64() * 1e3);
    }
    let bytes_per_weight = uploaded_bytes as f64 / (cohort_size * weight_count) as f64;
    println!("uploaded bytes per weight    {bytes_per_weight:9.3}");
    Ok(())
}
