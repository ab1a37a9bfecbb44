//! What a coordinator can learn from a client, and what it can make a client do.

mod difference;
mod fuzz;
mod malicious_coordinator;
mod many_runs;
mod membership;
mod phrase;
mod recording_proxy;
mod words;

use std::fs;
use std::path::{Path, PathBuf};

use fed_keystrokes::{Key, Millis, Press, Sample};

use crate::harness::TestEnvironment;

/// A sample of `text` with timings that no synthetic user has.
fn build_sample(text: &str) -> Sample {
    let press = |(index, character): (u32, char)| Press {
        key: Key::from_character(character).unwrap(),
        hold: Millis::new((61 + index * 37 % 101).into()),
        flight: Millis::new((143 + index * 53 % 109).into()),
    };
    Sample {
        presses: (0..).zip(text.chars()).map(press).collect(),
    }
}

/// Replaces every sample in the client's shard by `text`.
fn replace_samples(env: &TestEnvironment, client_index: usize, user: &str, text: &str) {
    let mut shard = env.shards[client_index].clone();
    for shard_user in shard
        .train
        .users
        .iter_mut()
        .chain(&mut shard.held_out.users)
    {
        shard_user.name = user.into();
        shard_user.samples.fill(build_sample(text));
    }
    let directory = env.get_path("shards").join(&shard.id);
    fs::remove_dir_all(&directory).unwrap();
    shard.write_directory(&directory).unwrap();
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(directory)
        .sort_by_file_name()
        .into_iter()
        .map(Result::unwrap);
    entries
        .filter(|entry| entry.file_type().is_file())
        .map(walkdir::DirEntry::into_path)
        .collect()
}
