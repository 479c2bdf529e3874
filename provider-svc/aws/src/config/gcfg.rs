//! The syntax of gcfg, the dialect of INI that git-config inspired. Errors never repeat the
//! line, which may hold a secret.

use std::{iter::Peekable, str::Chars};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Section {
    pub(super) line: usize,
    pub(super) name: String,
    pub(super) subsection: Option<String>,
    pub(super) entries: Vec<Entry>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Entry {
    pub(super) line: usize,
    pub(super) key: String,
    /// `None` if there is no `=`.
    pub(super) value: Option<String>,
}

/// Something wrong, and where.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Fault {
    pub(super) line: usize,
    pub(super) problem: String,
}

pub(super) fn parse(text: &str) -> Result<Vec<Section>, Fault> {
    let mut reader = Reader {
        chars: text.chars().peekable(),
        line: 1,
    };
    reader.sections().map_err(|problem| Fault {
        line: reader.line,
        problem: problem.to_owned(),
    })
}

type Parsed<T> = Result<T, &'static str>;

const BAD_NAME: &str =
    "expected Key = value, where a key is a letter and then letters, digits or -";
const BAD_HEADER: &str = "expected [Section] or [Section \"name\"]";

struct Reader<'a> {
    chars: Peekable<Chars<'a>>,
    line: usize,
}

impl Reader<'_> {
    fn sections(&mut self) -> Parsed<Vec<Section>> {
        let mut sections = Vec::new();
        loop {
            if self.at_line_end() {
                if self.chars.find(|&c| c == '\n').is_none() {
                    return Ok(sections);
                }
                self.line += 1;
            } else if self.take('[') {
                sections.push(self.header()?);
            } else {
                let entry = self.entry()?;
                let section = sections.last_mut();
                let section = section.ok_or("a key needs a section; put [Global] above it")?;
                section.entries.push(entry);
            }
        }
    }

    fn header(&mut self) -> Parsed<Section> {
        let name = self.name().ok_or(BAD_HEADER)?;
        let subsection = self.take('"').then(|| self.quoted()).transpose()?;
        if subsection.as_deref() == Some("") || !self.take(']') {
            return Err(BAD_HEADER);
        }
        if !self.at_line_end() {
            return Err("text follows the section's header; put it on a line of its own");
        }
        Ok(Section {
            line: self.line,
            name,
            subsection,
            entries: Vec::new(),
        })
    }

    fn entry(&mut self) -> Parsed<Entry> {
        let line = self.line;
        let key = self.name().ok_or(BAD_NAME)?;
        let value = self.take('=').then(|| self.value()).transpose()?;
        if !self.at_line_end() {
            return Err(BAD_NAME);
        }
        Ok(Entry { line, key, value })
    }

    fn name(&mut self) -> Option<String> {
        self.skip_blanks();
        let mut name = String::from(self.chars.next_if(char::is_ascii_alphabetic)?);
        while let Some(c) = (self.chars).next_if(|&c| c.is_ascii_alphanumeric() || c == '-') {
            name.push(c);
        }
        Some(name)
    }

    fn value(&mut self) -> Parsed<String> {
        self.skip_blanks();
        let mut value = String::new();
        // Blanks at the end are dropped, unless they were quoted.
        let mut kept = 0;
        while let Some(c) = self.chars.next_if(|c| !matches!(c, '\n' | '#' | ';')) {
            match c {
                '"' => value += &self.quoted()?,
                '\\' => match self.chars.next() {
                    Some('"') => value.push('"'),
                    Some('\n') => {
                        self.line += 1;
                        continue;
                    }
                    _ => return Err("a backslash needs double quotes, and doubling: \"a\\\\.b\""),
                },
                c if is_blank(c) => {
                    value.push(c);
                    continue;
                }
                c => value.push(readable(c)?),
            }
            kept = value.len();
        }
        value.truncate(kept);
        Ok(value)
    }

    /// The text up to the closing quote.
    fn quoted(&mut self) -> Parsed<String> {
        let mut text = String::new();
        loop {
            text.push(match self.chars.next() {
                Some('"') => return Ok(text),
                Some('\\') => match self.chars.next() {
                    Some(c @ ('\\' | '"')) => c,
                    Some('n') => '\n',
                    Some('t') => '\t',
                    _ => return Err("unknown escape; write a backslash as \\\\"),
                },
                Some('\n') | None => return Err("a double quote is not closed on its line"),
                Some(c) => readable(c)?,
            });
        }
    }

    fn take(&mut self, wanted: char) -> bool {
        self.skip_blanks();
        self.chars.next_if_eq(&wanted).is_some()
    }

    fn at_line_end(&mut self) -> bool {
        self.skip_blanks();
        matches!(self.chars.peek(), None | Some('\n' | '#' | ';'))
    }

    fn skip_blanks(&mut self) {
        while self.chars.next_if(|&c| is_blank(c)).is_some() {}
    }
}

/// Byte-order marks and zero-width spaces come with pasted text, and cannot be seen.
fn is_blank(c: char) -> bool {
    c != '\n' && c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}')
}

/// Bytes that did not decode are an error only where they matter, and so not in a comment.
fn readable(c: char) -> Parsed<char> {
    match c {
        '\0' | char::REPLACEMENT_CHARACTER => Err("this is not text; save the file as UTF-8"),
        c => Ok(c),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value_of(line: &str) -> Option<String> {
        let mut sections = parse(&format!("[S]\n{line}")).unwrap();
        sections.remove(0).entries.remove(0).value
    }

    #[test]
    fn values_follow_gcfg() {
        for (line, value) in [
            ("k=v", "v"),
            ("\tk =  a  b  ", "a  b"),
            ("k = a=b", "a=b"),
            ("k =", ""),
            ("k = a#b", "a"),
            ("k = a ; b", "a"),
            (r#"k = " a;#" "#, " a;#"),
            (r#"k = a"b c"d"#, "ab cd"),
            (r#"k = "a\\.\"\t\n""#, "a\\.\"\t\n"),
            (r#"k = a\"b"#, "a\"b"),
            ("k = a\\\nb", "ab"),
        ] {
            assert_eq!(value_of(line).as_deref(), Some(value), "{line}");
        }
        assert_eq!(value_of("k # no value"), None);
    }

    #[test]
    fn a_syntax_error_has_its_line() {
        for (text, line, problem) in [
            (&b"\nk = v"[..], 2, "needs a section"),
            (b"[S]\r\n\r\nmy_key = v", 3, "Key = value"),
            (b"[S]\nk: v", 2, "Key = value"),
            (b"[S]\nk = \"v\nk = w\"", 2, "not closed"),
            (b"[S]\nk = a\\\nb\nk = a\\.b", 4, "backslash"),
            (b"[S]\nk = \"\\.\"", 2, "escape"),
            (b"[S] k = v", 1, "follows"),
            (b"# c\n[S", 2, "[Section]"),
            (b"[S \"\"]", 1, "[Section]"),
            (b"[S]\nk = a\0", 2, "UTF-8"),
            (b"[S] # caf\xe9\nk = caf\xe9", 2, "UTF-8"),
        ] {
            let fault = parse(&String::from_utf8_lossy(text)).unwrap_err();
            assert_eq!(fault.line, line, "{fault:?}");
            assert!(fault.problem.contains(problem), "{fault:?}");
        }
    }
}
