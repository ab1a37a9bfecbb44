//! Damaged and random input never causes a panic. `PROPTEST_CASES` and `FUZZ_SEED` ask for more.

use fed_datasets::{Partition, Shard};
use fed_keystrokes::Corpus;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::archives::{build_tar, build_zip, list_corpus_files};
use crate::fixtures::*;

/// Bytes that mean something to some reader.
const FRAGMENTS: [&str; 30] = [
    "\"",
    "\"\"",
    ",",
    ";",
    "\t",
    " ",
    "\n",
    "\r",
    "\r\n",
    "-",
    ".",
    ":",
    "{",
    "}",
    "[",
    "]",
    "\\",
    "0",
    "1",
    "ñ",
    "\u{feff}",
    "\0",
    "1e308",
    "NaN",
    "99999999999999999999",
    "9999-99-99 ",
    "key",
    "down",
    "user",
    "H.a",
];

fn list_valid_files() -> Vec<(&'static str, Vec<u8>)> {
    let format_events = |header, row: fn(u64, u8, Stroke) -> String| {
        format_table(
            header,
            list_events(&generate_strokes(14)),
            |(ms, down, s)| row(ms, down.into(), s),
        )
    };
    let json = format_events("", |ms, down, s| {
        format!(r#"{{"key":"{}","pressed":{down},"t":{ms}}}"#, s.w3c)
    });
    let texts = [
        format_lsia(14),
        format_press_log(14),
        format_events("user;session;key;dir;time", |ms, down, s| {
            format!(
                "u;1;{};{down};2020-01-31T10:00:{:02},{:03}+01:00",
                s.character,
                ms / 1000,
                ms % 1000
            )
        }),
        format_events("", |ms, down, s| format!("{} {down} {ms}", s.dotnet)),
        format!(
            "{{\"user\":1,\"keys\":[{}]}}",
            json.trim().replace('\n', ",")
        ),
        json,
        "subject,H.a,DD.a.b,H.b\ns1,0.1,0.2,0.1\n\"s2\",0.1,0.2,0.1\n".into(),
        "k0_hold,k1_hold,k2_hold,k1_dd,k2_dd\n90,80,70,150,160\n".into(),
        r#"{"a":[{"hold":{"a":90,"b":80},"dd":{"a.b":150}}]}"#.into(),
        "a,0.1,1.1,1.0\nb,0.1,1.3,1.2\n".into(),
        format_events("", |ms, down, _| {
            format!(
                "Event: time {}, type 1 (EV_KEY), code 20 (KEY_T), value {down}",
                ms as f64 / 1e3
            )
        }),
        crate::published::write_inputlog("ana", &generate_strokes(3)),
    ];
    let shards =
        Shard::partition_corpus(&Corpus::generate_synthetic(1, 0), 30, Partition::Iid, 0).unwrap();
    let directory = tempfile::tempdir().unwrap();
    shards
        .last()
        .unwrap()
        .write_directory(directory.path())
        .unwrap();
    let mut valid = Vec::from(texts.map(|text| ("a.txt", text.into_bytes())));
    valid.push((
        "shard.json",
        std::fs::read(directory.path().join("shard.json")).unwrap(),
    ));
    valid.push(("a.zip", build_zip(&list_corpus_files()[..2])));
    valid.push(("a.tar", build_tar(&list_corpus_files()[..2])));
    valid
}

fn build_config() -> ProptestConfig {
    let number = |name: &str| std::env::var(name).ok()?.parse::<u32>().ok();
    ProptestConfig {
        cases: number("PROPTEST_CASES").unwrap_or(2000),
        rng_seed: RngSeed::Fixed(number("FUZZ_SEED").unwrap_or(0).into()),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn generate_fragment() -> impl Strategy<Value = Vec<u8>> {
    let meaningful = select(&FRAGMENTS[..]).prop_map(|fragment| fragment.as_bytes().to_vec());
    prop_oneof![3 => meaningful, 1 => prop::collection::vec(any::<u8>(), 0..4)]
}

fn check_invariants(name: &str, bytes: &[u8]) {
    if let Ok(dataset) = read_named_file(name, bytes, "") {
        assert!(
            dataset
                .corpus
                .users
                .iter()
                .all(|user| !user.samples.is_empty())
        );
        assert!(
            dataset
                .corpus
                .iter_samples()
                .all(|sample| !sample.presses.is_empty())
        );
        assert!((1..bytes.len()).contains(&dataset.corpus.count_keys()));
    }
}

#[test]
fn fuzz_seed_files_are_valid() {
    for (name, bytes) in list_valid_files() {
        read_named_file(name, bytes, "").unwrap();
    }
}

proptest! {
    #![proptest_config(build_config())]

    #[test]
    fn mutated_files_do_not_panic(
        (name, mut bytes) in select(list_valid_files()),
        edits in prop::collection::vec((any::<Index>(), 0..4_usize, generate_fragment()), 1..8),
        cut in prop::option::weighted(0.1, any::<Index>()),
    ) {
        for (at, removed, added) in edits {
            let at = at.index(bytes.len());
            // An archive whose bytes shift is refused at once, which tests little.
            let removed = if name == "a.txt" { removed } else { added.len() };
            bytes.splice(at..bytes.len().min(at + removed), added);
        }
        bytes.truncate(cut.map_or(usize::MAX, |cut| cut.index(bytes.len())));
        check_invariants(name, &bytes);
    }

    #[test]
    fn random_rows_do_not_panic(
        header in select(&["", "VK,HT,FT\n", "up,down,key\n", "key;t;type\n", "key down hold\n"][..]),
        fragments in prop::collection::vec(generate_fragment(), 0..60),
    ) {
        check_invariants("a.txt", &[header.as_bytes(), &fragments.concat()].concat());
    }
}
