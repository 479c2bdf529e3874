//! Makes untrusted text safe to print.

use std::borrow::Cow;

/// Escapes whatever could start a line, drive a terminal or reorder what is shown.
pub fn one_line(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unsafe) {
        return Cow::Borrowed(text);
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        match character {
            '\n' => escaped.push_str("\\n"),
            // JSON's spelling, so that a JSON line stays valid.
            _ if is_unsafe(character) => {
                escaped.push_str(&format!("\\u{:04x}", u32::from(character)));
            }
            _ => escaped.push(character),
        }
    }
    Cow::Owned(escaped)
}

fn is_unsafe(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_are_escaped_and_other_text_is_kept() {
        assert_eq!(one_line("nœud \"a\" \\"), "nœud \"a\" \\");
        assert_eq!(
            one_line("a\nb\r\x1b[2J\u{85}\u{2028}\u{202e}"),
            r"a\nb\u000d\u001b[2J\u0085\u2028\u202e"
        );
    }
}
