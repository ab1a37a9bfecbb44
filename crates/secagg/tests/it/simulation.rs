//! Simulates secure aggregation in memory. Between messages a client keeps only its stored log.

use std::collections::BTreeMap;
use std::io;

use fed_secagg::{
    Encoding, ParticipationLog, Phase, PhaseOutcome, Result, SecAggClient, SecAggServer,
    SecAggSession, Step, SumAccumulator, UnmaskedSum,
};

pub const PHASES: [Phase; 4] = [
    Phase::AdvertiseKeys,
    Phase::ShareKeys,
    Phase::Upload,
    Phase::Unmasking,
];
const LEN: usize = 37;

pub fn format_name(client: usize) -> String {
    format!("client-{client:03}")
}

pub fn build_session(step: Step, cohort: &[usize]) -> SecAggSession {
    let names = cohort.iter().copied().map(format_name).collect();
    SecAggSession::new("run", step, [7; 32], names).unwrap()
}

pub fn build_encoding(cohort: usize) -> Encoding {
    Encoding::with_equal_weights(LEN, cohort, 10.0, &[1000.0]).unwrap()
}

pub fn encode_upload(client: usize, cohort: usize) -> Vec<u8> {
    let values: Vec<_> = (0..LEN)
        .map(|i| ((client * LEN + i) as f32).sin())
        .collect();
    let upload = build_encoding(cohort).encode_upload(&values, 1, &[client as f64], client as u64);
    upload.unwrap()
}

/// The stored participation logs of a federation's clients.
#[derive(Clone, Default)]
pub struct Simulator {
    stored: BTreeMap<usize, Vec<u8>>,
    pub minimum: usize,
    pub is_disk_full: bool,
    /// The clients' errors, in order.
    pub errors: Vec<String>,
}

pub struct AttemptResult {
    pub counted: Vec<usize>,
    pub unmasked: UnmaskedSum,
}

impl Simulator {
    pub fn load_log(&self, client: usize) -> ParticipationLog {
        let stored = self.stored.get(&client);
        stored.map_or_else(ParticipationLog::default, |bytes| {
            ParticipationLog::from_bytes(bytes).unwrap()
        })
    }

    pub fn get_log_bytes(&self, client: usize) -> &[u8] {
        &self.stored[&client]
    }

    /// Runs one attempt. A client sends nothing from the phase that `dropouts` returns for it.
    pub fn run_attempt(
        &mut self,
        step: Step,
        cohort: &[usize],
        dropouts: impl Fn(usize) -> Option<Phase>,
    ) -> Result<AttemptResult> {
        self.run_attempt_with_interceptor(step, cohort, dropouts, |_, _, _| {})
    }

    /// `intercept` may modify each request (`true`) and each response (`false`).
    pub fn run_attempt_with_interceptor(
        &mut self,
        step: Step,
        cohort: &[usize],
        dropouts: impl Fn(usize) -> Option<Phase>,
        mut intercept: impl FnMut(Phase, bool, &mut Vec<u8>),
    ) -> Result<AttemptResult> {
        let session = build_session(step, cohort);
        let mut aggregator = SecAggServer::new(session.clone());
        let mut sum = SumAccumulator::new(&build_encoding(cohort.len()));
        let mut participants = BTreeMap::new();
        let mut requests: Vec<_> = cohort
            .iter()
            .map(|&c| (format_name(c), Vec::new()))
            .collect();
        let parse_index = |name: &str| name["client-".len()..].parse::<usize>().unwrap();
        loop {
            let phase = aggregator.get_phase();
            for (name, mut request) in requests {
                let client = parse_index(&name);
                if dropouts(client).is_some_and(|from| from <= phase) {
                    continue;
                }
                intercept(phase, true, &mut request);
                let (mut log, minimum) = (self.load_log(client), self.minimum);
                let store = |bytes: &[u8]| {
                    if self.is_disk_full {
                        return Err(io::ErrorKind::StorageFull.into());
                    }
                    self.stored.insert(client, bytes.to_vec());
                    Ok(())
                };
                let response = match (phase, participants.get_mut(&client)) {
                    (_, None) => {
                        SecAggClient::advertise_keys(session.clone(), &name, minimum, &log).map(
                            |(participant, keys)| {
                                participants.insert(client, participant);
                                keys
                            },
                        )
                    }
                    (Phase::AdvertiseKeys | Phase::ShareKeys, Some(participant)) => {
                        participant.share_keys(&request)
                    }
                    (Phase::Upload, Some(participant)) => {
                        let mut upload = encode_upload(client, cohort.len());
                        let masked =
                            participant.mask_upload(&request, &mut upload, &mut log, store);
                        masked.map(|()| upload)
                    }
                    (Phase::Unmasking, Some(participant)) => {
                        participant.reveal_shares(&request, &mut log, store)
                    }
                };
                let delivered = response.and_then(|mut response| {
                    intercept(phase, false, &mut response);
                    if phase == Phase::Upload {
                        sum.add_upload(&std::mem::take(&mut response))?;
                    }
                    aggregator.receive_message(&name, phase, &response)?;
                    assert!(aggregator.receive_message(&name, phase, &response).is_err());
                    Ok(())
                });
                if let Err(error) = delivered {
                    self.errors.push(error.to_string());
                    aggregator.record_dropout(&name);
                }
            }
            match aggregator.advance_phase()? {
                PhaseOutcome::Requests(next) => requests = next,
                PhaseOutcome::Unmask(masks) => {
                    masks.remove_from(&mut sum);
                    let counted = masks
                        .get_survivors()
                        .iter()
                        .map(|name| parse_index(name))
                        .collect();
                    return sum
                        .decode_sum()
                        .map(|unmasked| AttemptResult { counted, unmasked });
                }
            }
        }
    }
}

impl AttemptResult {
    /// Compares with the unmasked sum of the same clients, bit for bit.
    pub fn assert_exact(&self) {
        let size = self.counted.len();
        let mut plain = SumAccumulator::new(&build_encoding(size));
        for &client in &self.counted {
            plain.add_upload(&encode_upload(client, size)).unwrap();
        }
        assert!(
            self.unmasked
                .iter_sums()
                .eq(plain.decode_sum().unwrap().iter_sums())
        );
        let total = self.counted.iter().sum::<usize>() as f64;
        assert_eq!(self.unmasked.get_metrics(), [total]);
    }
}
