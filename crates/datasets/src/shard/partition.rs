//! Partitions a corpus among clients.

use fed_config::{Partition, RunConfig};
use fed_keystrokes::{Corpus, User};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_chacha::ChaCha8Rng;

use crate::error::Error;
use crate::shard::data::Shard;
use crate::shard::dirichlet::draw_assignments;

/// Labels serve a shared classifier, which needs mixed shards. With a shard per user they would
/// grow with the square of the users.
const MAX_LABEL_COUNT: usize = 1000;

impl Shard {
    /// As [`Self::partition_with_alpha`], with the default config's `dirichlet_alpha`.
    pub fn partition_corpus(
        corpus: &Corpus,
        client_count: usize,
        partition: Partition,
        seed: u64,
    ) -> Result<Vec<Shard>, Error> {
        let alpha = RunConfig::default().federation.dirichlet_alpha;
        Self::partition_with_alpha(corpus, client_count, partition, alpha, seed)
    }

    /// Splits each user by time and distributes the samples over at most `client_count` shards.
    /// None is empty, so there are fewer when users (or, if mixed, samples) run out, or when label
    /// skew leaves a client without a sample. `alpha` is the concentration of a skewed partition.
    pub fn partition_with_alpha(
        corpus: &Corpus,
        client_count: usize,
        partition: Partition,
        alpha: f64,
        seed: u64,
    ) -> Result<Vec<Shard>, Error> {
        if client_count == 0 {
            return Err(Error::Partition("there must be at least one client"));
        }
        let train_counts = corpus.users.iter().map(|u| u.split_by_time().0.len());
        let unit_count = match partition {
            Partition::User => train_counts.clone().filter(|&samples| samples > 0).count(),
            _ => train_counts.clone().sum(),
        };
        if unit_count == 0 {
            return Err(Error::Partition(
                "no user has two samples, one to train on and one to hold out",
            ));
        }
        let client_count = client_count.min(unit_count);
        let rng = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut assignments = Vec::new();
        match partition {
            Partition::User | Partition::Iid => {
                assignments.extend((0..unit_count).map(|unit| unit % client_count));
                assignments.shuffle(rng);
            }
            Partition::Dirichlet => {
                for sample_count in train_counts {
                    assignments.extend(draw_assignments(sample_count, client_count, alpha, rng)?);
                }
            }
            // Each client gets one sample, and its share of the others.
            Partition::QuantitySkew => {
                assignments =
                    draw_assignments(unit_count - client_count, client_count, alpha, rng)?;
                assignments.extend(0..client_count);
                assignments.shuffle(rng);
            }
        }
        let mut assignments = assignments.into_iter();

        let mut shards = create_empty_shards(corpus, client_count, partition);
        for user in &corpus.users {
            let (train, test) = user.split_by_time();
            let unit_count = match partition {
                Partition::User => train.len().min(1),
                _ => train.len(),
            };
            let client_indexes: Vec<usize> = assignments.by_ref().take(unit_count).collect();
            for (sample, &client_index) in train.iter().zip(client_indexes.iter().cycle()) {
                let (train, _) = shards[client_index].get_user_entries(&user.name);
                train.samples.push(sample.clone());
            }
            // A held-out sample is of use only to a client that can enrol its user.
            for (sample, &client_index) in test.iter().zip(client_indexes.iter().cycle()) {
                let (_, held_out) = shards[client_index].get_user_entries(&user.name);
                held_out.samples.push(sample.clone());
            }
        }
        shards.retain(|shard| !shard.train.users.is_empty());
        Ok(shards)
    }

    /// The entries of user `name` in `train` and in `held_out`.
    fn get_user_entries(&mut self, name: &str) -> (&mut User, &mut User) {
        if self.train.users.last().is_none_or(|user| user.name != name) {
            for corpus in [&mut self.train, &mut self.held_out] {
                corpus.users.push(User {
                    name: name.to_owned(),
                    samples: Vec::new(),
                });
            }
        }
        let last = self.train.users.len() - 1;
        (&mut self.train.users[last], &mut self.held_out.users[last])
    }
}

fn create_empty_shards(corpus: &Corpus, client_count: usize, partition: Partition) -> Vec<Shard> {
    let has_labels = partition != Partition::User || corpus.users.len() <= MAX_LABEL_COUNT;
    let width = (client_count - 1).to_string().len().max(3);
    let shard = |number| Shard {
        id: format!("client-{number:0width$}"),
        labels: has_labels.then(|| corpus.list_user_names()),
        train: Corpus::default(),
        held_out: Corpus::default(),
    };
    (0..client_count).map(shard).collect()
}
