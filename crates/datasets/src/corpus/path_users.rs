//! The user that a file's path names, where neither its content nor its format does.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use fed_shell::{escape_controls, quote_flag};
use regex::Regex;

use crate::normalize::is_number;
use crate::options::ReadOptions;
use crate::parsed_file::Format;
use crate::source::paths;

/// Words that name a session, a task or a device, not a user.
const SESSION_WORDS: &str = "session sess task day week visit trial round run attempt sample \
    recording rep baseline rotation train training test testing validation enrol enroll enrolment \
    enrollment free freetext fixed fixedtext transcription morning afternoon evening monday \
    tuesday wednesday thursday friday saturday sunday email essay password study experiment condition phase \
    cohort desktop laptop phone tablet";
const USER_WORDS: &str = "user usr u subject subj participant p person typist";

/// The text that `--user-pattern` captures from the relative path, else from the file's name, else
/// from the full path.
pub(crate) fn capture_user(pattern: &Regex, root: &Path, name: &str) -> Result<String, String> {
    let full_path = if root.is_file() && root.ends_with(name) {
        root.into()
    } else {
        root.join(name)
    };
    let full_path = full_path.to_string_lossy();
    let capture = |text| {
        let captures = pattern.captures(text)?;
        let group = (captures.name("user"))
            .or(captures.iter().skip(1).flatten().next())
            .or(captures.get(0))?;
        (!group.is_empty()).then(|| group.as_str().to_owned())
    };
    let user = [name, paths::get_file_name(name), &full_path]
        .into_iter()
        .find_map(capture);
    user.ok_or_else(|| {
        let name = escape_controls(name);
        format!(
            "--user-pattern does not match {name}; change it, or leave that file out with --files"
        )
    })
}

/// The shape of a corpus's directory tree.
pub(crate) struct DirectoryLayout {
    /// How many leading directories all files share. They name no user.
    shared_depth: usize,
    /// Whether a directory below those holds several, so that either level could be the users.
    has_nested_branches: bool,
}

impl DirectoryLayout {
    /// `names` are sorted, so that the files of one directory are adjacent.
    pub fn new(names: &[&str]) -> Self {
        let list_directories = |index: usize| {
            let mut parts = names[index].split('/');
            parts.next_back();
            parts
        };
        let count_common = |a, b| {
            let pairs = list_directories(a).zip(list_directories(b));
            pairs.take_while(|(a, b)| a == b).count()
        };
        let shared_depth = (0..names.len())
            .map(|index| count_common(0, index))
            .min()
            .unwrap_or(0);
        let has_nested_branches = (1..names.len()).any(|index| {
            let common_depth = count_common(index - 1, index);
            let depth = list_directories(index - 1)
                .count()
                .min(list_directories(index).count());
            common_depth > shared_depth && depth > common_depth
        });
        Self {
            shared_depth,
            has_nested_branches,
        }
    }

    pub fn get_user<'a>(
        &self,
        name: &'a str,
        format: Format,
        options: &ReadOptions,
    ) -> Result<&'a str, String> {
        let stem = paths::get_stem(name);
        let get_part = |level: usize| {
            let mut directories = name.split('/');
            directories.next_back();
            directories
                .nth(self.shared_depth.saturating_add(level - 1))
                .unwrap_or(stem)
        };
        let is_lsia_extract = format == Format::Lsia && is_number(stem);
        match (options.user_level, paths::get_directory(name)) {
            (Some(level), _) => Ok(get_part(level.get())),
            _ if self.has_nested_branches => Err(format!(
                "directories are nested, as in {}, and either level could name the user; add \
                 --user-level 1 for the outer or --user-level 2 for the inner, or --user-pattern \
                 REGEX, or pick one outer directory with --files",
                escape_controls(name)
            )),
            (None, Some(directory)) if is_lsia_extract => Ok(directory),
            _ => Ok(get_part(1)),
        }
    }

    /// Fails if the users that [`Self::get_user`] gave look like sessions or tasks. `files` has each
    /// file's path and user.
    pub fn check_users(&self, files: &[(&str, &str)]) -> Result<(), String> {
        let users: BTreeSet<_> = files.iter().map(|(_, user)| *user).collect();
        let Some(&(example, example_user)) = files.first().filter(|_| users.len() > 1) else {
            return Ok(());
        };
        let is_flat = example_user == paths::get_stem(example);
        let users: Vec<_> = users.into_iter().collect();
        let remedy = match find_structure(&users, false).or_else(|| find_structure(&users, true)) {
            Some(Structure::SharedPrefix(pattern)) => {
                let directories = example.split('/').take(self.shared_depth);
                let prefix: String = directories.map(|name| regex::escape(name) + "/").collect();
                quote_flag("--user-pattern", format!("^{prefix}{pattern}")) + " to group them"
            }
            Some(Structure::Sessions) if is_flat => "--user-pattern REGEX with the part of the \
                path, such as the directory, that names the user"
                .into(),
            None if is_flat || !are_stems_users(files, users.len()) => return Ok(()),
            _ => {
                "--user-level 2 or --user-pattern REGEX to take the user from the rest of the path"
                    .into()
            }
        };
        let kind = if is_flat { "file" } else { "directory" };
        Err(format!(
            "names such as {} and {} look like sessions or tasks, not users; add {remedy}, or \
             --user-level 1 if each {kind} is a user",
            escape_controls(users[0]),
            escape_controls(users[1])
        ))
    }
}

/// Whether the same file names recur across `directory_count` directories as users' names would:
/// `user1` and `user2`, or more distinct names than directories, none of them a session's.
fn are_stems_users(files: &[(&str, &str)], directory_count: usize) -> bool {
    let stems: HashSet<_> = files
        .iter()
        .map(|(name, _)| paths::get_stem(name))
        .collect();
    let tokens: Vec<_> = stems.iter().map(|stem| split_tokens(stem, true)).collect();
    let is_numbered_user = |tokens: &Vec<&str>| match tokens[..] {
        [word, number] => contains_word(USER_WORDS, word) && is_number(number),
        _ => false,
    };
    let words: HashSet<_> = tokens.iter().filter_map(|tokens| tokens.first()).collect();
    let is_session = |word: &&str| is_number(word) || is_session_word(word);
    let are_names = words.len() > directory_count
        && stems.len() * 3 <= files.len() * 2
        && !tokens.iter().flatten().any(is_session);
    (2..files.len()).contains(&stems.len()) && (are_names || tokens.iter().all(is_numbered_user))
}

/// One of [`SESSION_WORDS`], also with a letter appended, as in `taskA`.
fn is_session_word(token: &str) -> bool {
    let word = token.strip_suffix(|c: char| c.is_ascii_uppercase());
    [token]
        .into_iter()
        .chain(word)
        .any(|word| contains_word(SESSION_WORDS, word))
}

enum Structure {
    /// `session1`, `session2`, or dates.
    Sessions,
    /// `ana_1`, `ana_2`, `bo_1`, with the regular expression that captures `ana`.
    SharedPrefix(String),
}

/// Examines the first token in which `names` differ.
fn find_structure(names: &[&str], splits_digits: bool) -> Option<Structure> {
    let tokens: Vec<_> = names
        .iter()
        .map(|name| split_tokens(name, splits_digits))
        .collect();
    // Random identifiers split into varying numbers of letter and digit runs.
    if splits_digits && tokens.iter().any(|t| t.len() != tokens[0].len()) {
        return None;
    }
    let min_length = tokens.iter().map(Vec::len).min()?;
    let index = (0..min_length).find(|&i| tokens.iter().any(|t| t[i] != tokens[0][i]))?;
    let is_session = |tokens: &Vec<&str>| {
        let has_word = tokens[index.saturating_sub(1)..=index]
            .iter()
            .any(|token| is_session_word(token));
        let is_date = |parts: &[&str]| {
            parts[0].starts_with("20")
                && parts.iter().map(|p| p.len()).eq([4, 2, 2])
                && parts.iter().all(|p| is_number(p))
        };
        has_word || tokens.windows(3).take(index + 1).any(is_date)
    };
    if tokens.iter().all(is_session) {
        return Some(Structure::Sessions);
    }
    let prefixes: HashSet<_> = tokens.iter().map(|t| t[index]).collect();
    let suffixes: HashSet<_> = tokens.iter().map(|t| &t[index + 1..]).collect();
    let has_digit = |suffix: &&[&str]| {
        suffix
            .iter()
            .any(|t| t.contains(|c: char| c.is_ascii_digit()))
    };
    let is_counter = suffixes.len() < names.len() || suffixes.iter().all(has_digit);
    (prefixes.len() * 3 <= names.len() * 2 && is_counter).then(|| {
        let token = tokens[0][index];
        let prefix = &names[0][..token.as_ptr().addr() - names[0].as_ptr().addr()];
        let class = match (splits_digits, is_number(token)) {
            (false, _) => r"[^\W_]",
            (true, true) => r"\d",
            (true, false) => r"[^\W\d_]",
        };
        Structure::SharedPrefix(format!("{}({class}+)", regex::escape(prefix)))
    })
}

/// Splits at punctuation and, if `splits_digits`, between letters and digits.
fn split_tokens(name: &str, splits_digits: bool) -> Vec<&str> {
    let mut tokens = Vec::new();
    for mut word in name.split(|c: char| !c.is_alphanumeric()) {
        while let Some(first) = word.chars().next() {
            let is_boundary =
                |c: char| splits_digits && c.is_ascii_digit() != first.is_ascii_digit();
            let (token, rest) = word.split_at(word.find(is_boundary).unwrap_or(word.len()));
            tokens.push(token);
            word = rest;
        }
    }
    tokens
}

fn contains_word(words: &str, token: &str) -> bool {
    words
        .split(' ')
        .any(|word| word.eq_ignore_ascii_case(token))
}
