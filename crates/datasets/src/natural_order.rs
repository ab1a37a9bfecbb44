//! Natural sort order: `2` before `10`.

use std::cmp::Ordering;

pub(crate) fn compare_naturally(a: &str, b: &str) -> Ordering {
    split_tokens(a).cmp(split_tokens(b)).then_with(|| a.cmp(b))
}

/// Each run of digits, ranked by its length without leading zeros, and each other byte.
fn split_tokens(text: &str) -> impl Iterator<Item = (u8, usize, &[u8])> {
    let digits = |a: &u8, b: &u8| a.is_ascii_digit() && b.is_ascii_digit();
    text.as_bytes().chunk_by(digits).map(|token| {
        if !token[0].is_ascii_digit() {
            return (token[0], 0, token);
        }
        let number = &token[token.iter().take_while(|&&digit| digit == b'0').count()..];
        (b'0', number.len(), number)
    })
}
