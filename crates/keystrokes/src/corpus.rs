//! Users and their samples.

use crate::Sample;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    pub name: String,
    /// In the order in which they were typed.
    pub samples: Vec<Sample>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Corpus {
    pub users: Vec<User>,
}

/// Synthesized typing that imitates a user. Never among that user's samples.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forgery {
    /// The imitated user, as an index into the corpus's users.
    pub user_index: usize,
    /// Which of that user's samples has the same text, if the corpus has that sample.
    pub source_sample_index: Option<usize>,
    /// Such as `BetweenSubject-GaussianSynthesizer`.
    pub kind: String,
    pub sample: Sample,
}

impl User {
    /// Training and test samples: the last fifth, at least one, is for testing.
    pub fn split_by_time(&self) -> (&[Sample], &[Sample]) {
        let test_count = (self.samples.len() / 5).max(1);
        self.samples
            .split_at(self.samples.len().saturating_sub(test_count))
    }
}

impl Corpus {
    /// The training and the test corpus. Both have the same users, in the same order.
    pub fn split_by_time(&self) -> (Corpus, Corpus) {
        let splits = self.users.iter().map(|user| {
            let (train, test) = user.split_by_time();
            let build_user = |samples: &[Sample]| User {
                name: user.name.clone(),
                samples: samples.to_vec(),
            };
            (build_user(train), build_user(test))
        });
        let (train, test) = splits.unzip();
        (Corpus { users: train }, Corpus { users: test })
    }

    /// Every sample, user by user.
    pub fn iter_samples(&self) -> impl Iterator<Item = &Sample> {
        self.users.iter().flat_map(|user| &user.samples)
    }

    pub fn count_samples(&self) -> usize {
        self.users.iter().map(|user| user.samples.len()).sum()
    }

    pub fn count_keys(&self) -> usize {
        self.iter_samples().map(|sample| sample.presses.len()).sum()
    }

    pub fn list_user_names(&self) -> Vec<String> {
        self.users.iter().map(|user| user.name.clone()).collect()
    }
}
