//! Keys by physical position against keys by character.

use fed_keystrokes::{Corpus, Key, KeyBasis, KeyConvention, LayoutConverter};

const LETTERS: &str = "abcdefghijklmnopqrstuvwxyz";
/// For each layout, the US key at the position of each of [`LETTERS`].
const POSITIONS: [&str; 5] = [
    LETTERS,
    "anihdyujgcvpmlsrxo;kf.,bt/",
    "abcgkethlynumj;rqsdfivwxoz",
    "qbcdefghijkl;noparstuvzxyw",
    "abcdefghijklmnopqrstuvwxzy",
];

fn move_to_position(key: Key, positions: &str) -> Key {
    let index = key
        .to_character()
        .and_then(|character| LETTERS.find(character));
    index.map_or(key, |index| {
        Key::from_character(positions.as_bytes()[index].into()).unwrap()
    })
}

#[test]
fn the_converter_finds_each_layout_in_both_directions() {
    let corpus = Corpus::generate_synthetic(2, 3);
    let presses = corpus.iter_samples().flat_map(|sample| &sample.presses);
    let letters: Vec<_> = presses
        .map(|press| press.key)
        .filter(|key| key.is_letter())
        .collect();
    for positions in POSITIONS {
        let moved: Vec<_> = letters
            .iter()
            .map(|&key| move_to_position(key, positions))
            .collect();
        for (basis, enrolled, probed) in [
            (KeyBasis::Character, &letters, &moved),
            (KeyBasis::Position, &moved, &letters),
        ] {
            let mut convention = KeyConvention::new(basis);
            convention.count_keys(enrolled[..400].iter().copied());
            let mut converter = LayoutConverter::new(convention);
            probed[400..900]
                .iter()
                .for_each(|&key| converter.observe_key(key));
            let converted = probed.iter().map(|&key| converter.convert_key(key));
            assert!(
                converted.eq(enrolled.iter().copied()),
                "{positions} {basis:?}"
            );
        }
    }
}

#[test]
fn a_run_of_navigation_keys_is_no_evidence_of_a_layout() {
    let corpus = Corpus::generate_synthetic(1, 3);
    let keys: Vec<_> = corpus
        .iter_samples()
        .flat_map(|s| &s.presses)
        .map(|press| press.key)
        .collect();
    let mut convention = KeyConvention::new(KeyBasis::Character);
    convention.count_keys(keys[..400].iter().copied());
    let mut converter = LayoutConverter::new(convention);
    let navigation = "jjjjkk".repeat(100);
    let navigation = navigation.chars().filter_map(Key::from_character);
    for key in keys[400..430].iter().copied().chain(navigation) {
        converter.observe_key(key);
        assert_eq!(converter.convert_key(key), key);
    }
}
