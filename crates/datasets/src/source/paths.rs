//! What a file's relative path encodes: corpus, user and kind.

use crate::normalize::is_number;

const LSIA_CORPORA: [&str; 5] = ["LSIA", "KM", "GAY", "GUN", "REVIEW"];
const TABLE_EXTENSIONS: [&str; 12] = [
    "idfx", "xml", "csv", "tsv", "tab", "txt", "log", "dat", "data", "json", "jsonl", "ndjson",
];

/// A name such as `LSIA-7-12-HUMAN.csv`.
pub(crate) struct LsiaName<'a> {
    pub corpus: &'a str,
    pub user: &'a str,
    pub number: &'a str,
    /// The synthesis method, for a forgery.
    pub forged: Option<&'a str>,
}

impl<'a> LsiaName<'a> {
    pub fn parse(path: &'a str) -> Option<Self> {
        let stem = get_stem(path);
        // Users' names can hold dashes and digits too, so the number is found from the end.
        let (prefix, number, kind) = stem.rmatch_indices('-').find_map(|(dash, _)| {
            let (prefix, number) = stem[..dash].rsplit_once('-')?;
            is_number(number).then_some((prefix, number, &stem[dash + 1..]))
        })?;
        let from_directory = get_directory(path).and_then(|user| {
            let corpus = prefix.strip_suffix(user)?.strip_suffix('-')?;
            Some((corpus, user))
        });
        let (corpus, user) = from_directory.or_else(|| prefix.split_once('-'))?;
        let is_human = kind
            .get(..5)
            .is_some_and(|k| k.eq_ignore_ascii_case("HUMAN"));
        let forged = !is_human && (kind.contains("Synthesizer") || LSIA_CORPORA.contains(&corpus));
        (is_human || forged).then(|| LsiaName {
            corpus,
            user,
            number,
            forged: forged.then_some(kind),
        })
    }
}

/// The corpus that a file says it belongs to: by its name, or as `<corpus>/<user>/<file>`.
pub(crate) fn parse_corpus_name(path: &str) -> Option<&str> {
    let from_directory = || path.rsplit('/').nth(2).filter(|f| LSIA_CORPORA.contains(f));
    LsiaName::parse(path)
        .map(|name| name.corpus)
        .or_else(from_directory)
}

/// The user of a file of the Buffalo corpus, `baseline/<user><session><keyboard><task>.txt`.
pub(crate) fn parse_buffalo_user(path: &str) -> Option<&str> {
    let stem = get_stem(path);
    let is_in_task_directory = matches!(get_directory(path)?, "baseline" | "rotation");
    (is_in_task_directory && stem.len() == 6 && is_number(stem)).then(|| &stem[..3])
}

/// BB-MAS keeps each user's typing on a phone and a tablet beside that on a keyboard.
pub(crate) fn is_touch_screen(path: &str) -> bool {
    path.contains("_HandPhone_Keyboard") || path.contains("_HandTablet_Keyboard")
}

pub(crate) fn may_be_table(path: &str) -> bool {
    get_file_name(path)
        .rsplit_once('.')
        .is_none_or(|(_, extension)| {
            let known = |table: &&str| table.eq_ignore_ascii_case(extension);
            is_number(extension) || TABLE_EXTENSIONS.iter().any(known)
        })
}

pub(crate) fn escapes_root(path: &str) -> bool {
    path.starts_with('/') || path.split('/').any(|part| part == "..")
}

pub(crate) fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

pub(crate) fn get_stem(path: &str) -> &str {
    let name = get_file_name(path);
    name.rsplit_once('.').map_or(name, |(stem, _)| stem)
}

pub(crate) fn get_directory(path: &str) -> Option<&str> {
    path.rsplit('/').nth(1)
}
