//! Suggested commands that can be pasted into a shell.

use std::ffi::{OsStr, OsString};
use std::path::Path;

use crate::escape::needs_escape;

/// This process's command line, ready to paste into a shell.
pub fn format_current_command() -> String {
    format_command_with(&[])
}

/// This process's command line with each `(flag, value)` replaced or added.
pub fn format_command_with(changes: &[(&str, &str)]) -> String {
    rewrite_command(std::env::args_os(), changes)
}

/// This process's command line with `flag` set to `path`, which need not be UTF-8.
pub fn format_command_with_path(flag: &str, path: &Path) -> String {
    rewrite_command(std::env::args_os(), &[(flag, path)])
}

fn rewrite_command(
    mut arguments: impl Iterator<Item = OsString>,
    changes: &[(&str, impl AsRef<OsStr>)],
) -> String {
    let is_changed = |word: &str| changes.iter().any(|(flag, _)| *flag == word);
    let (mut options, mut operands) = (Vec::new(), Vec::new());
    while let Some(word) = arguments.next() {
        let text = word.to_string_lossy();
        if text == "--" {
            operands.push(quote_word(word));
            operands.extend(arguments.by_ref().map(quote_word));
        } else if is_changed(&text) {
            arguments.next();
        } else if !text
            .split_once('=')
            .is_some_and(|(flag, _)| is_changed(flag))
        {
            options.push(quote_word(word));
        }
    }
    options.extend(changes.iter().map(|(flag, value)| quote_flag(flag, value)));
    [options, operands].concat().join(" ")
}

/// `word` as one shell word. Control characters and bytes that are not UTF-8 take the `$'...'`
/// form, so the result is safe to print.
///
/// A program still reads a leading dash as a flag: see [`quote_flag`] and [`quote_path`].
pub fn quote_word(word: impl AsRef<OsStr>) -> String {
    let word = word.as_ref();
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:,=@+".contains(c);
    match word.to_str() {
        Some(text) if !text.is_empty() && text.chars().all(is_plain) => text.into(),
        Some(text) if !text.contains(needs_escape) => format!("'{}'", text.replace('\'', r"'\''")),
        _ => {
            // A quote is in octal too, so that a shell without `$'...'` still sees one word.
            let encode_byte = |&byte: &u8| match byte {
                b' '..=b'~' if !b"'\\".contains(&byte) => char::from(byte).to_string(),
                _ => format!("\\{byte:03o}"),
            };
            let body: String = word.as_encoded_bytes().iter().map(encode_byte).collect();
            format!("$'{body}'")
        }
    }
}

/// `--flag VALUE` for a shell, or `--flag=VALUE` if `value` starts with a dash.
pub fn quote_flag(flag: &str, value: impl AsRef<OsStr>) -> String {
    let separator = if starts_with_dash(value.as_ref()) {
        '='
    } else {
        ' '
    };
    format!("{flag}{separator}{}", quote_word(value))
}

/// `path` as a positional argument for a shell, with `./` before a leading dash.
pub fn quote_path(path: &Path) -> String {
    if starts_with_dash(path.as_os_str()) {
        quote_word(Path::new(".").join(path))
    } else {
        quote_word(path)
    }
}

fn starts_with_dash(word: &OsStr) -> bool {
    word.as_encoded_bytes().starts_with(b"-")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_are_replaced_in_either_spelling_and_precede_the_operands() {
        let words = ["fed", "--a", "1", "--b=2", "it's $here", "--", "--a"].map(OsString::from);
        assert_eq!(
            rewrite_command(
                words.into_iter(),
                &[("--a", "3"), ("--b", "-4"), ("--c", "x y")]
            ),
            r"fed 'it'\''s $here' --a 3 --b=-4 --c 'x y' -- --a"
        );
        assert_eq!(quote_path(Path::new("-a b")), "'./-a b'");
    }

    #[cfg(unix)]
    #[test]
    fn a_shell_reads_each_quoted_word_back() {
        use std::os::unix::ffi::OsStrExt;

        let words: [&[u8]; 6] = [
            b"",
            b"a; echo $(b) `c` * ~ !",
            b"it's",
            b"two\nlines\n",
            b"\x1b[2J'\\\x017",
            b"Jos\xe9",
        ];
        for word in words {
            let quoted = quote_word(OsStr::from_bytes(word));
            assert!(!quoted.contains(needs_escape), "{quoted:?}");
            let script = format!("printf '<%s>' {quoted}");
            let output = std::process::Command::new("bash")
                .args(["-c", &script])
                .output();
            assert_eq!(output.unwrap().stdout, [b"<", word, b">"].concat());
        }
    }
}
