//! Writes a corpus of LSIA's shape: users with 4 to 100 samples of 250 to 1,900 keys. The recordings of
//! CORPUS are segmented again, and ten synthetic users add 100 Spanish samples each.
//!
//! `cargo bench -p fed-benches --bench lsia_shape -- CORPUS DIRECTORY`, with absolute paths.

use std::error::Error;
use std::path::PathBuf;

use fed_datasets::ReadOptions;
use fed_keystrokes::{Sample, Synthetic, User};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

fn main() -> Result<(), Box<dyn Error>> {
    // `cargo bench` appends `--bench`.
    let arguments = std::env::args_os().skip(1).filter(|word| word != "--bench");
    let paths: Vec<_> = arguments.map(PathBuf::from).collect();
    let [source, directory] = &paths[..] else {
        // A plain `cargo bench` runs every target without arguments.
        println!("lsia_shape: skipped; pass CORPUS DIRECTORY");
        return Ok(());
    };
    let shape = Synthetic::with_lsia_shape();
    let synthetic = Synthetic {
        users: 10,
        samples_per_user: 100..=100,
        ..shape.clone()
    };
    let mut corpus = synthetic.generate();
    let mut rng = ChaCha8Rng::seed_from_u64(0);
    let real_users = fed_datasets::read_corpus(source, &ReadOptions::default())?
        .corpus
        .users;
    let real_users = real_users
        .iter()
        .map(|user| segment_samples(user, &shape, &mut rng));
    let real_users = real_users.filter(|user| shape.samples_per_user.contains(&user.samples.len()));
    corpus
        .users
        .extend(real_users.take(shape.users - synthetic.users));
    Ok(fed_datasets::write_lsia(&corpus, directory)?)
}

fn segment_samples(user: &User, shape: &Synthetic, rng: &mut impl Rng) -> User {
    let mut presses = user.samples.iter().flat_map(|sample| &sample.presses);
    let samples = std::iter::from_fn(|| {
        let length = rng.random_range(shape.keys_per_sample.clone());
        let mut presses: Vec<_> = presses.by_ref().take(length).copied().collect();
        presses.first_mut()?.flight = None;
        (shape.keys_per_sample.contains(&presses.len())).then_some(Sample { presses })
    });
    User {
        name: format!("real{}", user.name),
        samples: samples.collect(),
    }
}
