//! Tokenizes keystrokes with the backbone's vocabulary.

use fed_keystrokes::{Key, Press};
use tokenizers::Model as _;
use tokenizers::models::wordpiece::WordPiece;

use crate::error::{Error, Result};

/// A token id, and the indices of its first and last keystroke.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Token {
    pub id: usize,
    pub first: usize,
    pub last: usize,
}

pub struct Vocabulary {
    /// The backbone's `vocab.txt`.
    pub text: String,
    word_piece: WordPiece,
    /// The token id of each key code, for keys that are tokens by themselves.
    key_token_ids: [usize; 256],
    markers: [usize; 2],
}

impl Vocabulary {
    pub fn parse(text: String, vocab_size: usize, source_name: &str) -> Result<Self> {
        if text.lines().count() > vocab_size {
            return Err(Error::from_invalid(
                source_name,
                format!("it has more tokens than vocab_size, which is {vocab_size}"),
            ));
        }
        let vocabulary = WordPiece::read_bytes(text.as_bytes());
        let word_piece =
            vocabulary.and_then(|vocabulary| WordPiece::builder().vocab(vocabulary).build());
        let word_piece = word_piece.map_err(|error| Error::from_invalid(source_name, error))?;
        let id = |token: &str| word_piece.token_to_id(token).map(|id| id as usize);
        let require_id = |token| {
            id(token)
                .ok_or_else(|| Error::from_invalid(source_name, format!("it has no {token} token")))
        };
        let (markers, unknown) = (
            [require_id("[CLS]")?, require_id("[SEP]")?],
            require_id("[UNK]")?,
        );

        // Cased BERT has too few unused ids for every key, so common keys are assigned first.
        let mut unused = (0..1000).filter_map(|number| id(&format!("[unused{number}]")));
        let mut keys: Vec<_> = (0..=u8::MAX).map(Key).collect();
        keys.sort_by_key(|key| {
            !(key.is_editing() || key.is_modifier() || [Key::ENTER, Key::TAB].contains(key))
        });
        let mut key_token_ids = [unknown; 256];
        for key in keys {
            let token_id = key
                .to_character()
                .map_or_else(|| unused.next(), |character| id(&character.to_string()));
            key_token_ids[usize::from(key.0)] = token_id.unwrap_or(unknown);
        }
        Ok(Self {
            text,
            word_piece,
            key_token_ids,
            markers,
        })
    }

    /// Runs of letters and digits go through WordPiece; any other key but space is one token.
    /// Keystrokes are numbered from `offset`.
    pub fn tokenize(&self, presses: &[Press], offset: usize) -> Vec<Token> {
        let get_character =
            |press: &Press| press.key.to_character().filter(char::is_ascii_alphanumeric);
        let (mut tokens, mut index) = (Vec::new(), offset);
        for run in presses.chunk_by(|a, b| get_character(a).is_some() && get_character(b).is_some())
        {
            let word: String = run.iter().filter_map(get_character).collect();
            if !word.is_empty() {
                let word_piece = self
                    .word_piece
                    .tokenize(&word)
                    .expect("the vocabulary has [UNK]");
                tokens.extend(word_piece.iter().map(|piece| Token {
                    id: piece.id as usize,
                    first: index + piece.offsets.0,
                    last: index + piece.offsets.1 - 1,
                }));
            } else if run[0].key != Key::SPACE {
                tokens.push(Token {
                    id: self.key_token_ids[usize::from(run[0].key.0)],
                    first: index,
                    last: index,
                });
            }
            index += run.len();
        }
        tokens
    }

    /// `[CLS]` on the first of these keystrokes and `[SEP]` on the last.
    pub fn build_markers(&self, first: usize, last: usize) -> [Token; 2] {
        [(self.markers[0], first), (self.markers[1], last)].map(|(id, key)| Token {
            id,
            first: key,
            last: key,
        })
    }
}
