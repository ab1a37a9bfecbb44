//! Writing a corpus in LSIA's layout.

use fed_keystrokes::{Corpus, Key, Synthetic};

use crate::fixtures::*;

#[test]
fn lsia_corpus_round_trips() {
    let shape = Synthetic {
        users: 2,
        samples_per_user: 4..=12,
        ..Synthetic::with_lsia_shape()
    };
    let corpus = shape.generate();
    assert!(
        corpus
            .iter_samples()
            .all(|s| (250..=1900).contains(&s.presses.len()))
    );
    let presses = || corpus.iter_samples().flat_map(|sample| &sample.presses);
    assert!(presses().any(|press| Some(press.key) == Key::from_character('ñ')));
    assert!(presses().any(|press| press.hold.is_none()));

    let root = tempfile::tempdir().unwrap();
    let path = root.path().join("LSIA");
    fed_datasets::write_lsia(&corpus, &path).unwrap();
    assert!(path.join("2/LSIA-2-4-HUMAN.csv").is_file());
    assert_eq!(
        fed_datasets::read_corpus(root.path(), &parse_flags(""))
            .unwrap()
            .corpus,
        corpus
    );
    assert_refused(fed_datasets::write_lsia(&corpus, &path), "already exists");
}

#[test]
fn user_name_with_path_traversal_is_rejected() {
    let mut corpus = Corpus::generate_synthetic(1, 0);
    corpus.users[0].name = "../ann".into();
    assert_refused(
        fed_datasets::write_lsia(&corpus, create_directory::<&str, &str>(&[]).path()),
        "cannot be a directory's name",
    );
}
