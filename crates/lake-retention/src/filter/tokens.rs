//! Cuts a filter into tokens, and refuses what a filter cannot have while its position is still known.
//!
//! The limits also bound the depth of the parser's recursion, and of the tree that it builds.

use sqlparser::dialect::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Location, Token, TokenWithSpan, Tokenizer};

use super::MAX_FILTER_BYTES;

const MAX_CONDITIONS: usize = 1000;
pub(super) const MAX_DEPTH: usize = 16;
const MAX_LEVELS: usize = 64;

/// As in Lance, backticks quote a name, and both kinds of quote make text.
#[derive(Debug)]
pub(super) struct FilterDialect;

impl Dialect for FilterDialect {
    fn is_identifier_start(&self, letter: char) -> bool {
        letter.is_alphabetic() || letter == '_'
    }

    fn is_identifier_part(&self, letter: char) -> bool {
        letter.is_alphanumeric() || letter == '_'
    }

    fn is_delimited_identifier_start(&self, letter: char) -> bool {
        letter == '`'
    }

    /// A program that writes a list of tenants may have none.
    fn supports_in_empty_list(&self) -> bool {
        true
    }

    /// Otherwise the parser would try each keyword again as a name after a mistake, in exponential time.
    fn is_reserved_for_identifier(&self, _: Keyword) -> bool {
        true
    }
}

pub(super) fn at(location: Location) -> String {
    match location.line {
        0 => "at its end".to_owned(),
        1 => format!("at position {}", location.column),
        line => format!("at line {line}, position {}", location.column),
    }
}

/// An error is worded to follow "the filter".
pub(super) fn tokens(text: &str) -> Result<Vec<TokenWithSpan>, String> {
    use Keyword::{AND, BETWEEN, DATE, FALSE, IN, IS, LIKE, NOT, NULL, OR, SELECT, TIMESTAMP, TRUE};
    if text.len() > MAX_FILTER_BYTES {
        return Err(format!("has {} bytes, and the limit is {} MiB", text.len(), MAX_FILTER_BYTES >> 20));
    }
    let all = Tokenizer::new(&FilterDialect, text).tokenize_with_location();
    let all = all.map_err(|error| format!("has a mistake {}: {}", at(error.location), error.message.to_lowercase()))?;
    let mut rest = all.into_iter().filter(|found| !matches!(found.token, Token::Whitespace(_))).peekable();

    let (mut tokens, mut depth, mut conditions, mut joins) = (Vec::<TokenWithSpan>::new(), 0_usize, 0, 0);
    let mut levels = 1;
    while let Some(mut found) = rest.next() {
        let (place, next) = (at(found.span.start), rest.peek().map(|next| &next.token));
        let is_in_path = next == Some(&Token::Period) || tokens.last().is_some_and(|last| last.token == Token::Period);
        levels = if found.token == Token::Period {
            levels + 1
        } else if tokens.last().is_some_and(|last| last.token == Token::Period) {
            levels
        } else {
            1
        };
        if levels > MAX_LEVELS {
            return Err(format!("has a name of more than {MAX_LEVELS} levels {place}"));
        }
        match (&mut found.token, next) {
            (Token::Word(word), next) => match (word.keyword, next) {
                _ if is_in_path => word.keyword = Keyword::NoKeyword,
                (AND | OR, _) => joins += 1,
                (IN | IS | LIKE | BETWEEN, _) => conditions += 1,
                (NOT | NULL | TRUE | FALSE, _) | (DATE | TIMESTAMP, Some(Token::SingleQuotedString(_))) => {}
                (SELECT, _) => return Err(format!("has a subquery {place}, and a filter cannot have one")),
                (_, Some(Token::LParen)) => {
                    return Err(format!("calls the function `{}` {place}, and a filter cannot call any", word.value));
                }
                // So a column may be called `user` or `order`.
                _ => word.keyword = Keyword::NoKeyword,
            },
            (sign @ (Token::Minus | Token::Plus), Some(Token::Number(digits, _))) => {
                *sign = Token::Number(format!("{sign}{digits}"), false);
                rest.next();
            }
            (Token::Eq | Token::DoubleEq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq, _) => {
                conditions += 1;
            }
            (Token::LParen, _) => depth += 1,
            (Token::RParen, _) => depth = depth.saturating_sub(1),
            (Token::DoubleQuotedString(text), _) => found.token = Token::SingleQuotedString(std::mem::take(text)),
            (Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma | Token::Period, _) => {}
            (Token::Char('‘' | '’' | '“' | '”'), _) => {
                return Err(format!("has a curly quote {place}; put text between straight ones, as in 'free'"));
            }
            (other, _) => return Err(format!("cannot have `{}` {place}", other.to_string().escape_debug())),
        }
        if conditions > MAX_CONDITIONS || joins >= 2 * MAX_CONDITIONS {
            return Err(format!("has more than {MAX_CONDITIONS} conditions; an IN with many values counts as one"));
        }
        if depth > MAX_DEPTH {
            return Err(format!("has parentheses more than {MAX_DEPTH} deep {place}"));
        }
        tokens.push(found);
    }
    Ok(tokens)
}
