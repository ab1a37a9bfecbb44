//! The users that pretraining samples from.

use fed_keystrokes::{Corpus, Millis, Press, User};
use fed_model::{Error, Result, compress_time};
use rand::Rng;
use rand::seq::IndexedRandom;

/// One user in this many is held out.
const HOLD_OUT_INTERVAL: usize = 12;
/// A user's neighbours are the nearest one in this many.
const NEIGHBOUR_INTERVAL: usize = 8;

/// The training users.
pub struct Pool {
    /// Each user's samples, concatenated, so that a crop may start at any keystroke.
    pub streams: Vec<Vec<Press>>,
    /// The user index of each sample. Labels are drawn from it.
    sample_labels: Vec<usize>,
    /// Each user's mean compressed hold and flight.
    mean_times: Vec<[f32; 2]>,
}

impl Pool {
    pub fn from_corpus(corpus: &Corpus) -> Self {
        let users = corpus.users.iter();
        let streams: Vec<_> = users.clone().map(concatenate_samples).collect();
        Self {
            mean_times: streams
                .iter()
                .map(|stream| compute_mean_times(stream))
                .collect(),
            streams,
            sample_labels: users
                .enumerate()
                .flat_map(|(index, user)| vec![index; user.samples.len()])
                .collect(),
        }
    }

    /// A user's probability is proportional to their sample count.
    pub fn sample_user(&self, rng: &mut impl Rng) -> usize {
        *self
            .sample_labels
            .choose(rng)
            .expect("the pool is not empty")
    }

    /// A user and `count - 1` others of similar speed, who are hard impostors for each other.
    pub fn sample_similar_users(&self, count: usize, rng: &mut impl Rng) -> Vec<usize> {
        let user = self.sample_user(rng);
        let compute_distance = |other: usize| {
            let [first, second] = [user, other].map(|index| self.mean_times[index]);
            (first[0] - second[0]).hypot(first[1] - second[1])
        };
        let mut others = Vec::from_iter((0..self.streams.len()).filter(|&other| other != user));
        others.sort_by_cached_key(|&other| compute_distance(other).to_bits());
        others.truncate(count.max(self.streams.len() / NEIGHBOUR_INTERVAL));
        [user]
            .into_iter()
            .chain(others.choose_multiple(rng, count - 1).copied())
            .collect()
    }

    pub fn compute_digest(&self) -> blake3::Hash {
        let mut hasher = blake3::Hasher::new();
        for stream in &self.streams {
            let values = stream.iter().flat_map(|press| {
                let [hold, flight] =
                    [press.hold, press.flight].map(|time| time.map_or(u16::MAX, |ms| ms.get()));
                [press.key.0.into(), hold, flight]
            });
            hasher.update(bytemuck::cast_slice(
                &values.chain([u16::MAX]).collect::<Vec<u16>>(),
            ));
        }
        hasher.finalize()
    }
}

/// All of a user's keystrokes, in order.
pub fn concatenate_samples(user: &User) -> Vec<Press> {
    user.samples
        .iter()
        .flat_map(|sample| &sample.presses)
        .copied()
        .collect()
}

fn compute_mean_times(stream: &[Press]) -> [f32; 2] {
    let compute_mean = |get_time: fn(&Press) -> Option<Millis>| {
        let times = stream
            .iter()
            .filter_map(get_time)
            .map(|ms| compress_time(ms.get().into()));
        times.clone().sum::<f32>() / times.count().max(1) as f32
    };
    [
        compute_mean(|press| press.hold),
        compute_mean(|press| press.flight),
    ]
}

/// Returns the training users and the held-out users. Those with fewer than 2 samples are dropped.
pub fn split_users(corpus: &Corpus) -> Result<(Corpus, Corpus)> {
    let (mut train, mut held_out) = (Corpus::default(), Corpus::default());
    for (index, user) in corpus.users.iter().enumerate() {
        if user
            .samples
            .iter()
            .filter(|sample| !sample.presses.is_empty())
            .count()
            >= 2
        {
            if (index + 1).is_multiple_of(HOLD_OUT_INTERVAL) {
                &mut held_out
            } else {
                &mut train
            }
            .users
            .push(user.clone());
        }
    }
    if held_out.users.len() < 2 {
        let min_user_count = 2 * HOLD_OUT_INTERVAL;
        return Err(Error::Mismatch(format!(
            "pretraining needs at least {min_user_count} users with 2 samples each; thousands are recommended"
        )));
    }
    Ok((train, held_out))
}
