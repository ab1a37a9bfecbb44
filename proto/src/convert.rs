//! Converts between protobuf and the messages of the state machines. Input is validated here, once.

use std::sync::Arc;

use fed_federation::{
    ClientId, ClientMessage, Digest, Eligibility, Exchange, MalformedMessage, ModelRef, RunContext,
    ServerMessage, Task,
};
use fed_secagg::{MAX_COHORT_SIZE, Phase, Step};

use crate::limits::MAX_BLOB_BYTES;
use crate::wire::{self, exchange, from_client, task::Kind, to_client};

/// Incremented whenever an old program would misread a new one.
pub const PROTOCOL_VERSION: u32 = 2;

pub fn to_status(error: MalformedMessage) -> tonic::Status {
    tonic::Status::invalid_argument(error.to_string())
}

impl From<&RunContext> for wire::Run {
    fn from(context: &RunContext) -> Self {
        Self {
            protocol: PROTOCOL_VERSION,
            id: context.run_id.clone(),
            seed: context.seed,
            config: context.app_config.text.clone(),
            is_fleet: false,
        }
    }
}

pub fn parse_digest(blob: Option<wire::Blob>) -> Result<Digest, MalformedMessage> {
    let wire::Blob { digest, length } = blob.unwrap_or_default();
    let hash =
        (digest.try_into()).map_err(|_| MalformedMessage("a digest is not 32 bytes".into()))?;
    if length > MAX_BLOB_BYTES {
        return Err(MalformedMessage(format!(
            "a blob of {length} bytes is over the limit of {MAX_BLOB_BYTES}"
        )));
    }
    Ok(Digest { hash, length })
}

fn parse_optional_digest(blob: Option<wire::Blob>) -> Result<Option<Digest>, MalformedMessage> {
    blob.map(|blob| parse_digest(Some(blob))).transpose()
}

impl From<Digest> for wire::Blob {
    fn from(Digest { hash, length }: Digest) -> Self {
        Self {
            digest: hash.into(),
            length,
        }
    }
}

impl From<Eligibility> for wire::Eligibility {
    fn from(eligibility: Eligibility) -> Self {
        Self {
            declines_rounds: eligibility.declines_rounds,
            declines_statistics: eligibility.declines_statistics,
        }
    }
}

impl From<wire::Eligibility> for Eligibility {
    fn from(eligibility: wire::Eligibility) -> Self {
        Self {
            declines_rounds: eligibility.declines_rounds,
            declines_statistics: eligibility.declines_statistics,
        }
    }
}

fn parse_population(
    blob: Option<wire::Blob>,
    noise_std: f64,
) -> Result<Option<(Digest, f64)>, MalformedMessage> {
    if !(0.0..f64::INFINITY).contains(&noise_std) {
        return Err(MalformedMessage(format!(
            "population_noise cannot be {noise_std}"
        )));
    }
    Ok(parse_optional_digest(blob)?.map(|digest| (digest, noise_std)))
}

pub fn parse_model(parts: wire::ModelParts) -> Result<ModelRef, MalformedMessage> {
    Ok(ModelRef {
        frozen: parse_digest(parts.frozen)?,
        weights: parse_digest(parts.weights)?,
        population: parse_population(parts.population, parts.population_noise)?,
    })
}

impl From<ModelRef> for wire::ModelParts {
    fn from(model: ModelRef) -> Self {
        Self {
            frozen: Some(model.frozen.into()),
            weights: Some(model.weights.into()),
            population: model.population.map(|(digest, _)| digest.into()),
            population_noise: model.population.map_or(0.0, |(_, noise_std)| noise_std),
        }
    }
}

fn parse_task(task: wire::Task) -> Result<Task, MalformedMessage> {
    let step = match task.kind() {
        Kind::Round => Step::Round(task.round),
        Kind::Statistics => Step::STATISTICS,
        Kind::Validation => Step::VALIDATION,
        Kind::Unspecified => return Err(MalformedMessage("a task has an unknown kind".into())),
    };
    let names = str::from_utf8(&task.cohort)
        .map_err(|_| MalformedMessage("a client name is not UTF-8".into()))?;
    if names.lines().count() > MAX_COHORT_SIZE {
        return Err(MalformedMessage(format!(
            "a cohort is over the limit of {MAX_COHORT_SIZE}"
        )));
    }
    Ok(Task {
        attempt: task.attempt,
        step,
        model: parse_model(task.model.unwrap_or_default())?,
        cohort: names.lines().map(ClientId::new).collect::<Result<_, _>>()?,
        nonce: task.nonce,
        initial_weights: parse_optional_digest(task.initial_weights)?,
        initial_population: parse_population(
            task.initial_population,
            task.initial_population_noise,
        )?,
    })
}

impl From<&Task> for wire::Task {
    fn from(task: &Task) -> Self {
        let (kind, round) = match task.step {
            Step::Round(round) => (Kind::Round, round),
            Step::STATISTICS => (Kind::Statistics, 0),
            Step::VALIDATION => (Kind::Validation, 0),
        };
        Self {
            attempt: task.attempt,
            kind: kind.into(),
            round,
            model: Some(task.model.into()),
            cohort: task.list_names().join("\n").into(),
            nonce: task.nonce,
            initial_weights: task.initial_weights.map(Into::into),
            initial_population: task.initial_population.map(|(digest, _)| digest.into()),
            initial_population_noise: task
                .initial_population
                .map_or(0.0, |(_, noise_std)| noise_std),
        }
    }
}

fn parse_exchange(message: wire::Exchange) -> Option<Exchange> {
    let phase = match message.phase() {
        exchange::Phase::Keys => Phase::AdvertiseKeys,
        exchange::Phase::Shares => Phase::ShareKeys,
        exchange::Phase::Upload => Phase::Upload,
        exchange::Phase::Unmasking => Phase::Unmasking,
        exchange::Phase::Unspecified => return None,
    };
    let wire::Exchange {
        attempt, payload, ..
    } = message;
    Some(Exchange {
        attempt,
        phase,
        payload,
    })
}

impl From<Exchange> for wire::Exchange {
    fn from(message: Exchange) -> Self {
        let phase = match message.phase {
            Phase::AdvertiseKeys => exchange::Phase::Keys,
            Phase::ShareKeys => exchange::Phase::Shares,
            Phase::Upload => exchange::Phase::Upload,
            Phase::Unmasking => exchange::Phase::Unmasking,
        };
        Self {
            attempt: message.attempt,
            phase: phase.into(),
            payload: message.payload,
        }
    }
}

/// `None` for a message to ignore: an unknown one, or a second hello.
pub fn parse_client_message(message: wire::FromClient) -> Option<ClientMessage> {
    match message.body? {
        from_client::Body::Hello(_) => None,
        from_client::Body::Exchange(exchange) => {
            parse_exchange(exchange).map(ClientMessage::Exchange)
        }
        from_client::Body::Decline(decline) => Some(ClientMessage::Decline {
            attempt: decline.attempt,
            is_policy_violation: decline.policy_violation,
        }),
        from_client::Body::Saved(_) => Some(ClientMessage::ModelSaved),
    }
}

impl From<ClientMessage> for wire::FromClient {
    fn from(message: ClientMessage) -> Self {
        let body = match message {
            ClientMessage::Exchange(exchange) => from_client::Body::Exchange(exchange.into()),
            ClientMessage::Decline {
                attempt,
                is_policy_violation: policy_violation,
            } => from_client::Body::Decline(wire::Decline {
                attempt,
                policy_violation,
            }),
            ClientMessage::ModelSaved => from_client::Body::Saved(wire::Saved {}),
        };
        Self { body: Some(body) }
    }
}

impl From<wire::Hello> for wire::FromClient {
    fn from(hello: wire::Hello) -> Self {
        Self {
            body: Some(from_client::Body::Hello(hello)),
        }
    }
}

/// `None` for an unknown message, which is to be ignored.
pub fn parse_server_message(
    message: wire::ToClient,
) -> Result<Option<ServerMessage>, MalformedMessage> {
    let Some(body) = message.body else {
        return Ok(None);
    };
    Ok(match body {
        to_client::Body::Welcome(_) => Some(ServerMessage::Welcome),
        to_client::Body::Task(task) => Some(ServerMessage::Task(parse_task(task)?.into())),
        to_client::Body::Exchange(exchange) => {
            parse_exchange(exchange).map(ServerMessage::Exchange)
        }
        to_client::Body::Cancel(wire::Cancel { attempt }) => {
            Some(ServerMessage::Cancel { attempt })
        }
        to_client::Body::Finished(parts) => Some(ServerMessage::Finished(parse_model(parts)?)),
    })
}

/// Converts each task once, so that the whole cohort's messages share one list of names.
#[derive(Default)]
pub struct ServerMessageEncoder {
    last_task: Option<(Arc<Task>, wire::Task)>,
}

impl ServerMessageEncoder {
    pub fn encode_message(&mut self, message: ServerMessage) -> wire::ToClient {
        let body = match message {
            ServerMessage::Welcome => to_client::Body::Welcome(wire::Welcome {}),
            ServerMessage::Task(task) => {
                self.last_task
                    .take_if(|(last, _)| !Arc::ptr_eq(last, &task));
                let (_, encoded) = self
                    .last_task
                    .get_or_insert_with(|| (task.clone(), (&*task).into()));
                to_client::Body::Task(encoded.clone())
            }
            ServerMessage::Exchange(exchange) => to_client::Body::Exchange(exchange.into()),
            ServerMessage::Cancel { attempt } => to_client::Body::Cancel(wire::Cancel { attempt }),
            ServerMessage::Finished(model) => to_client::Body::Finished(model.into()),
        };
        wire::ToClient { body: Some(body) }
    }
}

#[cfg(test)]
mod tests {
    use prost::Message;

    use super::*;

    fn build_task() -> Task {
        let digest = Digest::from_bytes(b"part");
        Task {
            attempt: 7,
            step: Step::Round(3),
            model: ModelRef {
                frozen: digest,
                weights: digest,
                population: Some((digest, 0.5)),
            },
            cohort: ["a", "b", "c"]
                .map(|name| ClientId::new(name).unwrap())
                .into(),
            nonce: 11,
            initial_weights: Some(digest),
            initial_population: Some((digest, 0.25)),
        }
    }

    #[test]
    fn a_task_with_one_flipped_bit_is_rejected_or_survives_a_round_trip() {
        let encoded = wire::Task::from(&build_task()).encode_to_vec();
        let parse = |bytes: &[u8]| parse_task(wire::Task::decode(bytes).ok()?).ok();
        assert_eq!(parse(&encoded), Some(build_task()));
        for bit in 0..encoded.len() * 8 {
            let mut corrupted = encoded.clone();
            corrupted[bit / 8] ^= 1 << (bit % 8);
            if let Some(task) = parse(&corrupted) {
                assert_eq!(parse(&wire::Task::from(&task).encode_to_vec()), Some(task));
            }
        }
    }

    #[test]
    fn a_client_name_with_path_traversal_is_rejected() {
        let mut task = wire::Task::from(&build_task());
        task.cohort = "a\n../elsewhere".into();
        assert!(parse_task(task).is_err());
    }

    #[test]
    fn an_oversized_blob_is_rejected() {
        let parse = |length| {
            parse_digest(Some(wire::Blob {
                digest: vec![0; 32],
                length,
            }))
        };
        assert!(parse(MAX_BLOB_BYTES).is_ok());
        assert!(parse(MAX_BLOB_BYTES + 1).is_err());
    }

    /// Protocol 2 defines the model's identity in keys and participation logs by its protobuf bytes.
    #[test]
    fn canonical_model_bytes_equal_the_protobuf_encoding() {
        for length in [0, 1, 127, 128, 16_384, MAX_BLOB_BYTES] {
            let (frozen, weights) = (
                Digest::from_bytes(b"frozen"),
                Digest {
                    hash: [7; 32],
                    length,
                },
            );
            for population in [None, Some((weights, 0.0)), Some((frozen, 0.5))] {
                let model = ModelRef {
                    frozen,
                    weights,
                    population,
                };
                assert_eq!(
                    model.to_canonical_bytes(),
                    wire::ModelParts::from(model).encode_to_vec()
                );
            }
        }
    }
}
