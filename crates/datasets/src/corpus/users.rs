//! Groups recordings by user, in chronological order.

use std::collections::HashMap;
use std::path::Path;

use fed_keystrokes::{Corpus, Forgery, User};

use crate::corpus::collector::CorpusFile;
use crate::corpus::path_users::{DirectoryLayout, capture_user};
use crate::diagnostics::Diagnostics;
use crate::error::Error;
use crate::natural_order::compare_naturally;
use crate::normalize::{normalize_name, replace_controls};
use crate::options::ReadOptions;
use crate::parsed_file::{Format, Recording};
use crate::source::paths::{self, LsiaName};

/// Times after 1973 are on a calendar, and so comparable between files.
const CALENDAR_MS: f64 = 1e11;

/// The user of a file that names none.
pub(crate) enum DefaultUser {
    /// Derived from the path.
    ByPath,
    Fixed(String),
}

#[derive(Default)]
struct UserRecordings {
    /// The first is the user's name.
    spellings: Vec<String>,
    /// Each with its number in an LSIA name.
    recordings: Vec<(Option<String>, Recording)>,
}

impl UserRecordings {
    fn add_spelling(&mut self, name: &str) {
        if !self.spellings.iter().any(|known| known == name) {
            self.spellings.push(name.to_owned());
        }
    }
}

pub(crate) fn assemble_corpus(
    root: &Path,
    files: Vec<CorpusFile>,
    default_user: &DefaultUser,
    options: &ReadOptions,
    diagnostics: &mut Diagnostics,
) -> Result<(Corpus, Vec<Forgery>), Error> {
    let is_forged =
        |file: &CorpusFile| LsiaName::parse(&file.name).is_some_and(|n| n.forged.is_some());
    // Forgeries that were not asked for get here only when one is named by itself.
    let (forged, genuine): (Vec<_>, Vec<_>) = files
        .into_iter()
        .partition(|file| options.with_forgeries && is_forged(file));
    let file_users = resolve_file_users(root, &genuine, default_user, options, diagnostics);
    let file_users = file_users.map_err(|problem| Error::from_problem(root, problem))?;
    let mut by_user: HashMap<String, UserRecordings> = HashMap::new();
    for (CorpusFile { name, parsed }, file_user) in genuine.into_iter().zip(file_users) {
        let number = LsiaName::parse(&name).map(|name| name.number.to_owned());
        // A shard's names were distinct when it was partitioned, and stay so.
        let get_identity = |user: &str| match parsed.format {
            Format::Shard => user.to_owned(),
            _ => normalize_name(user),
        };
        for mut recording in parsed.recordings {
            let user = file_user
                .clone()
                .or(recording.user.take())
                .unwrap_or_default();
            let entry = by_user.entry(get_identity(&user)).or_default();
            entry.add_spelling(&user);
            entry.recordings.push((number.clone(), recording));
        }
        for alias in &parsed.user_aliases {
            by_user
                .entry(get_identity(alias))
                .and_modify(|entry| entry.add_spelling(alias));
        }
    }
    if let Some(selected_user) = &options.user {
        let identity = if by_user.contains_key(selected_user) {
            selected_user.clone()
        } else {
            normalize_name(selected_user)
        };
        by_user.retain(|user, _| *user == identity);
    }
    let mut by_user: Vec<_> = by_user.into_values().collect();
    by_user.sort_unstable_by(|a, b| compare_naturally(&a.spellings[0], &b.spellings[0]));
    note_merged_spellings(&by_user, diagnostics);

    let mut corpus = Corpus::default();
    let mut sample_indexes = HashMap::new();
    for UserRecordings {
        spellings,
        mut recordings,
    } in by_user
    {
        let name = replace_controls(&spellings[0]);
        order_by_calendar(&mut recordings);
        let mut samples = Vec::new();
        for (number, recording) in recordings {
            if let Some(number) = number.filter(|_| !forged.is_empty()) {
                sample_indexes.insert((corpus.users.len(), number), samples.len());
            }
            samples.extend(recording.samples);
        }
        corpus.users.push(User { name, samples });
    }
    let forgeries = attribute_forgeries(forged, &corpus, &sample_indexes);
    Ok((corpus, forgeries))
}

/// Each file's user, or `None` where its content names the users.
fn resolve_file_users(
    root: &Path,
    files: &[CorpusFile],
    default_user: &DefaultUser,
    options: &ReadOptions,
    diagnostics: &mut Diagnostics,
) -> Result<Vec<Option<String>>, String> {
    let layout = DirectoryLayout::new(&Vec::from_iter(files.iter().map(|file| &*file.name)));
    let (mut users, mut path_users) = (Vec::new(), Vec::new());
    for CorpusFile { name, parsed } in files {
        let content_user = parsed.recordings.first().map(|recording| &recording.user);
        let has_one_user = parsed
            .recordings
            .iter()
            .all(|r| Some(&r.user) == content_user);
        let declared_user = parsed
            .path_user
            .as_deref()
            .or(paths::parse_buffalo_user(name));
        let declared_user = declared_user.filter(|_| options.user_level.is_none());
        let user = match (
            &options.user_pattern,
            LsiaName::parse(name).map(|n| n.user).or(declared_user),
            default_user,
        ) {
            (Some(pattern), _, _) if has_one_user => Some(capture_user(pattern, root, name)?),
            _ if content_user.is_none_or(Option::is_some) => None,
            (_, Some(user), _) => Some(user.to_owned()),
            (_, None, DefaultUser::Fixed(user)) if options.user.is_none() => Some(user.clone()),
            _ => {
                let user = layout.get_user(name, parsed.format, options)?;
                path_users.push((name.as_str(), user));
                Some(user.to_owned())
            }
        };
        users.push(user);
    }
    if options.user_level.is_none() && !options.skip_checks {
        layout.check_users(&path_users)?;
        if let [(name, user), .., (_, last_user)] = path_users[..]
            && user != last_user
        {
            let is_flat = user == paths::get_stem(name);
            let kind = if is_flat { "file" } else { "directory" };
            diagnostics
                .inferred
                .insert(format!("each {kind} as one user"));
        }
    }
    Ok(users)
}

fn note_merged_spellings(users: &[UserRecordings], diagnostics: &mut Diagnostics) {
    let mut merged = users.iter().filter(|user| user.spellings.len() > 1);
    if let Some(user) = merged.next() {
        let [first, second] = [0, 1].map(|index| fed_shell::quote_word(&user.spellings[index]));
        let others = match merged.count() {
            0 => String::new(),
            count => format!(" (and likewise for {count} more)"),
        };
        (diagnostics.inferred).insert(format!("{first} and {second} as one user{others}"));
    }
}

/// Leaves the order of the files' names, unless every recording says when it began.
fn order_by_calendar<T>(recordings: &mut [(T, Recording)]) {
    if recordings.iter().all(|(_, r)| r.start_ms > CALENDAR_MS) {
        recordings.sort_by(|a, b| a.1.start_ms.total_cmp(&b.1.start_ms));
    }
}

fn attribute_forgeries(
    forged: Vec<CorpusFile>,
    corpus: &Corpus,
    sample_indexes: &HashMap<(usize, String), usize>,
) -> Vec<Forgery> {
    let users: HashMap<_, _> = corpus.users.iter().map(|u| &*u.name).zip(0..).collect();
    let mut forgeries = Vec::new();
    for CorpusFile { name, parsed } in forged {
        if let Some(name) = LsiaName::parse(&name)
            && let Some((&user, kind)) = users.get(name.user).zip(name.forged)
        {
            let samples = parsed.recordings.into_iter().flat_map(|r| r.samples);
            forgeries.extend(samples.map(|sample| Forgery {
                user_index: user,
                source_sample_index: sample_indexes.get(&(user, name.number.to_owned())).copied(),
                kind: replace_controls(kind),
                sample,
            }));
        }
    }
    forgeries
}
