//! The text of `shard.json`.

use std::path::Path;

use fed_keystrokes::{Corpus, Key, Millis, Press, Sample, User};
use fed_storage::{Envelope, FormatError};
use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::shard::data::Shard;

const ENVELOPE: Envelope = Envelope::new(1);

#[derive(Serialize, Deserialize)]
struct StoredShard {
    id: String,
    labels: Option<Vec<String>>,
    train: Vec<StoredUser>,
    held_out: Vec<StoredUser>,
}

#[derive(Serialize, Deserialize)]
struct StoredUser {
    name: String,
    /// Code, hold and flight for each press; an unknown time is -1.
    samples: Vec<Vec<(u8, i32, i32)>>,
}

pub(crate) fn encode_shard(shard: &Shard) -> Vec<u8> {
    let rows = |sample: &Sample| sample.presses.iter().map(|p| p.to_row()).collect();
    let user = |user: &User| StoredUser {
        name: user.name.clone(),
        samples: user.samples.iter().map(rows).collect(),
    };
    let stored = StoredShard {
        id: shard.id.clone(),
        labels: shard.labels.clone(),
        train: shard.train.users.iter().map(user).collect(),
        held_out: shard.held_out.users.iter().map(user).collect(),
    };
    ENVELOPE
        .encode(&stored)
        .expect("strings and integers are valid JSON")
}

pub(crate) fn decode_shard(file: &Path, bytes: &[u8]) -> Result<Shard, Error> {
    let build_error = |problem: String| {
        let remedy = "make it again with `fed-sim split --data CORPUS --out DIR`";
        Error::from_problem(file, format!("{problem}; {remedy}"))
    };
    let stored: StoredShard = ENVELOPE.decode(bytes).map_err(|error| match error {
        FormatError::Version { .. } => build_error(error.to_string()),
        _ => build_error(format!("the shard is damaged: {error}")),
    })?;
    let shard = Shard {
        id: stored.id,
        labels: stored.labels,
        train: decode_corpus(stored.train),
        held_out: decode_corpus(stored.held_out),
    };
    let mut samples = shard
        .train
        .iter_samples()
        .chain(shard.held_out.iter_samples());
    if samples.any(|sample| sample.presses.is_empty()) {
        return Err(build_error("the shard has a sample without keys".into()));
    }
    drop(samples);
    Ok(shard)
}

fn decode_corpus(users: Vec<StoredUser>) -> Corpus {
    let press = |(key, hold, flight): (u8, i32, i32)| Press {
        key: Key(key),
        hold: Millis::new(hold.into()),
        flight: Millis::new(flight.into()),
    };
    let sample = |rows: Vec<_>| Sample {
        presses: rows.into_iter().map(press).collect(),
    };
    let user = |user: StoredUser| User {
        name: user.name,
        samples: user.samples.into_iter().map(sample).collect(),
    };
    Corpus {
        users: users.into_iter().map(user).collect(),
    }
}
