//! The text of synthetic samples. All users share one vocabulary, so only timing distinguishes them.

use std::sync::LazyLock;

use rand::Rng;

use crate::Key;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    English,
    Spanish,
}

// In descending order of frequency.
const ENGLISH: &str = "the to and of a in is that it for you are be have they with not this on \
    people can as we or but their was will more one all if when there because from what would \
    at an do so about by some make time other think many life them only like work which world \
    also good being how just know way new things who get than out most our should example first \
    may even very been could want need change important person different school own better \
    years always never every something through great day each without help take others where \
    while really believe best learn idea then into these become often family problem reason \
    question place small long right after before under between keep give find same both still \
    against number point water house city morning letter garden quickly together however";
const SPANISH: &str = "de la que el en y a los se del las un por con no una su para es al lo \
    como mas o pero sus le ha me si sin sobre este ya año entre cuando todo esta ser son dos \
    tambien fue era muy años hasta desde paciente mañana porque solo han hay vez puede todos \
    niño nos parte tiene donde bien tiempo mismo ese ahora cada vida otro despues señor aunque \
    tamaño hace otra gobierno durante siempre pequeño tanto ella tres sido gran pais menos \
    español mundo antes estado contra forma caso nada hacer general estaba poco estos mayor \
    sueño unos algo hacia casa ellos ayer hecho mucho mientras quien momento trabajo compañero";

impl Language {
    fn get_words(self) -> &'static [&'static str] {
        static WORDS: LazyLock<[Vec<&str>; 2]> =
            LazyLock::new(|| [ENGLISH, SPANISH].map(|list| list.split_whitespace().collect()));
        &WORDS[self as usize]
    }
}

/// `length` keys of sentences, with capitals, punctuation and corrected typos.
pub(super) fn generate_keys(
    language: Language,
    length: usize,
    typo_rate: f64,
    rng: &mut impl Rng,
) -> Vec<Key> {
    let words = language.get_words();
    let mut keys = Vec::with_capacity(length + 32);
    while keys.len() < length {
        // The square favours the first words, roughly as Zipf's law does.
        let word = words[(rng.random::<f64>().powi(2) * words.len() as f64) as usize];
        for key in word.chars().filter_map(Key::from_character) {
            if rng.random_bool(typo_rate) {
                let typo_count = if rng.random_bool(0.6) { 1 } else { 2 };
                keys.extend((0..typo_count).map(|_| Key(rng.random_range(b'A'..=b'Z'))));
                keys.extend(std::iter::repeat_n(Key::BACKSPACE, typo_count));
            }
            keys.push(key);
        }
        let (punctuation, new_sentence) = match rng.random_range(0..100) {
            0..7 => (Key::from_character('.'), true),
            7..12 => (Key::from_character(','), false),
            _ => (None, false),
        };
        keys.extend(punctuation);
        keys.push(Key::SPACE);
        keys.extend(new_sentence.then_some(Key::SHIFT));
    }
    keys.truncate(length);
    keys
}
