//! Splitting by time, dealing, and `shard.json`.

use fed_datasets::{Partition, Shard};
use fed_keystrokes::{Corpus, Sample, Synthetic};

use crate::fixtures::*;

fn list_user_samples<'a>(corpora: impl IntoIterator<Item = &'a Corpus>) -> Vec<(String, String)> {
    let users = corpora.into_iter().flat_map(|corpus| &corpus.users);
    let samples = users.flat_map(|u| {
        u.samples
            .iter()
            .map(|s| (u.name.clone(), fed_datasets::format_lsia_csv(s)))
    });
    let mut samples: Vec<_> = samples.collect();
    samples.sort();
    samples
}

#[test]
fn partition_assigns_each_sample_once_and_keeps_the_split() {
    let corpus = Corpus::generate_synthetic(7, 0);
    let (train, test) = corpus.split_by_time();
    for partition in [Partition::User, Partition::Iid] {
        let shards = Shard::partition_corpus(&corpus, 5, partition, 1).unwrap();
        assert_eq!(shards.len(), 5);
        assert_eq!(
            list_user_samples(shards.iter().map(|s| &s.train)),
            list_user_samples([&train])
        );
        assert_eq!(
            list_user_samples(shards.iter().map(|s| &s.held_out)),
            list_user_samples([&test])
        );
        assert!(
            shards
                .iter()
                .all(|s| s.train.list_user_names() == s.held_out.list_user_names())
        );
        assert!(
            shards
                .iter()
                .all(|s| s.labels == Some(corpus.list_user_names()))
        );
        let holdings: usize = shards.iter().map(|s| s.train.users.len()).sum();
        assert_eq!(holdings == 7, partition == Partition::User);
        assert_eq!(
            shards,
            Shard::partition_corpus(&corpus, 5, partition, 1).unwrap()
        );
        assert_ne!(
            shards,
            Shard::partition_corpus(&corpus, 5, partition, 2).unwrap()
        );
    }
}

#[test]
fn no_shard_is_empty_and_many_users_go_without_labels() {
    let shape = |users, samples| Synthetic {
        users,
        samples_per_user: samples..=samples,
        keys_per_sample: 2..=2,
        ..Synthetic::default()
    };
    let shards =
        Shard::partition_corpus(&shape(1001, 2).generate(), 2000, Partition::User, 0).unwrap();
    assert_eq!((shards.len(), &shards[0].labels), (1001, &None));
    assert_refused(
        Shard::partition_corpus(&shape(3, 1).generate(), 2, Partition::User, 0),
        "two samples",
    );
    assert_refused(
        Shard::partition_corpus(&shape(3, 2).generate(), 0, Partition::User, 0),
        "one client",
    );
}

#[test]
fn shard_round_trips_and_is_never_overwritten() {
    let corpus = Corpus::generate_synthetic(2, 0);
    let shard = Shard::partition_corpus(&corpus, 1, Partition::User, 0)
        .unwrap()
        .remove(0);
    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("a");
    shard.write_directory(&path).unwrap();
    assert_eq!(Shard::read_path(&path, &parse_flags("")).unwrap(), shard);
    assert_eq!(
        fed_datasets::read_corpus(&path, &parse_flags(""))
            .unwrap()
            .corpus,
        corpus
    );
    assert_eq!(
        Shard::find_directories(root.path()).unwrap(),
        std::slice::from_ref(&path)
    );
    assert_refused(shard.write_directory(&path), "already exists");
    #[cfg(unix)]
    for path in [path.join("shard.json"), path] {
        use std::os::unix::fs::PermissionsExt;
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0);
    }
}

#[test]
fn invalid_shard_error_names_the_remedy() {
    for (text, expected_text) in [
        ("{\"version\": 2}", "has version 2"),
        ("{\"version\": 1}", "fed-sim split"),
    ] {
        assert_refused(
            Shard::read_path(
                create_directory(&[("shard.json", text)]).path(),
                &parse_flags(""),
            ),
            expected_text,
        );
    }
}

#[test]
fn log_with_two_samples_is_read_as_a_shard() {
    let directory = create_directory(&[
        ("long.csv", format_press_log(500)),
        ("short.csv", format_press_log(150)),
    ]);
    let shard = Shard::read_path(&directory.path().join("long.csv"), &parse_flags("")).unwrap();
    let trained = shard
        .train
        .iter_samples()
        .map(|sample: &Sample| sample.presses.len());
    assert_eq!(
        (trained.sum::<usize>(), shard.held_out.count_keys()),
        (400, 100)
    );
    assert_refused(
        Shard::read_path(&directory.path().join("short.csv"), &parse_flags("")),
        "add more typing",
    );
}

#[test]
fn skewed_partitions_keep_every_sample_and_skew_labels_or_sizes() {
    let corpus = Corpus::generate_synthetic(12, 0);
    let (train, test) = corpus.split_by_time();
    // The number of pairs of a client and one of its users, and the largest client's sample count.
    let measure_skew = |partition, alpha| {
        let shards = Shard::partition_with_alpha(&corpus, 6, partition, alpha, 1).unwrap();
        assert_eq!(
            list_user_samples(shards.iter().map(|shard| &shard.train)),
            list_user_samples([&train])
        );
        assert_eq!(
            list_user_samples(shards.iter().map(|shard| &shard.held_out)),
            list_user_samples([&test])
        );
        let sizes = Vec::from_iter(shards.iter().map(|shard| shard.train.count_samples()));
        assert!(!sizes.contains(&0) && (sizes.len() == 6 || partition == Partition::Dirichlet));
        let pair_count: usize = shards.iter().map(|shard| shard.train.users.len()).sum();
        (pair_count, sizes.into_iter().max().unwrap())
    };
    assert!(measure_skew(Partition::Dirichlet, 0.001).0 <= 13);
    assert!(measure_skew(Partition::Dirichlet, 1000.0).0 > 48);
    assert!(measure_skew(Partition::QuantitySkew, 0.01).1 > train.count_samples() / 2);
    assert!(measure_skew(Partition::QuantitySkew, 1000.0).1 < train.count_samples() / 4);
}
