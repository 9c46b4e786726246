//! Reading a tree in Newick format.

use super::Tree;
use crate::{Error, Result};

/// The one tree in `text`, and each node's label. Underscores in labels stay, and `[comments]` are skipped.
pub fn parse_newick(text: &str) -> Result<(Tree, Vec<String>)> {
    let (mut parents, mut lengths, mut labels) = (vec![0], vec![f64::NAN], vec![String::new()]);
    let (mut rest, mut node, mut has_children) = (skip_blanks(text), 0, false);
    let fail = |problem: &str, rest: &str| {
        let (place, near) =
            (text[..text.len() - rest.len()].chars().count() + 1, rest.chars().take(20).collect::<String>());
        Err(Error::Invalid(format!("{problem} at character {place}, near {near:?}")))
    };
    if !rest.starts_with('(') {
        return fail("a Newick tree starts with a parenthesis; this has none", rest);
    }
    while let Some(next) = rest.chars().next().filter(|&next| next != ';') {
        let is_bare = labels[node].is_empty() && lengths[node].is_nan();
        match next {
            '(' | ',' => {
                if (next == ',' && node == 0) || (next == '(' && (has_children || !is_bare)) {
                    return fail("a comma or parenthesis is out of place", rest);
                }
                parents.push(if next == '(' { node } else { parents[node] });
                lengths.push(f64::NAN);
                labels.push(String::new());
                (node, has_children, rest) = (parents.len() - 1, false, &rest[1..]);
            }
            ')' if node == 0 => return fail("a parenthesis closes that was never opened", rest),
            ')' => (node, has_children, rest) = (parents[node], true, &rest[1..]),
            ':' => {
                let (word, after) = split_word(skip_blanks(&rest[1..]));
                match word.parse::<f64>() {
                    Ok(length) if length.is_finite() && lengths[node].is_nan() => {
                        (lengths[node], rest) = (length, after)
                    }
                    _ => return fail("a branch length is not a number", rest),
                }
            }
            '[' => return fail("a comment is never closed", rest),
            _ if !is_bare => return fail("a node has two labels", rest),
            '\'' | '"' => match split_quoted(rest, next) {
                Some(quoted) => (labels[node], rest) = quoted,
                None => return fail("a quote is never closed", rest),
            },
            _ => {
                let (word, after) = split_word(rest);
                (labels[node], rest) = (word.to_owned(), after);
            }
        }
        rest = skip_blanks(rest);
    }
    if node != 0 {
        return fail("the tree ends with a parenthesis open; it may be cut short", rest);
    }
    match skip_blanks(rest.trim_start_matches(';')) {
        "" => Ok((Tree { parents, lengths }, labels)),
        more => fail("the file holds more than one tree; keep only the one to use. Another starts", more),
    }
}

fn skip_blanks(mut text: &str) -> &str {
    while let Some((_, after)) = text.trim_start().strip_prefix('[').and_then(|comment| comment.split_once(']')) {
        text = after;
    }
    text.trim_start()
}

fn split_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_at(text.find(['(', ')', ',', ':', ';', '[']).unwrap_or(text.len()));
    (word.trim_end(), rest)
}

/// Inside quotes, a doubled quote stands for one.
fn split_quoted(mut text: &str, quote: char) -> Option<(String, &str)> {
    let mut parts = Vec::new();
    while let Some(inside) = text.strip_prefix(quote) {
        let part;
        (part, text) = inside.split_once(quote)?;
        parts.push(part);
    }
    Some((parts.join(&quote.to_string()), text))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn labels_comments_and_line_breaks_are_read() {
        let (tree, labels) =
            parse_newick("[&R] (otu_3:1e-1,\n ('it''s (a;b)':2,c d[x]:3)'100.0:g__Blautia_A':0.5);\n").unwrap();
        assert_eq!(labels, ["", "otu_3", "100.0:g__Blautia_A", "it's (a;b)", "c d"]);
        assert_eq!((tree.parents, &tree.lengths[1..]), (vec![0, 0, 0, 2, 2], &[0.1, 0.5, 2.0, 3.0][..]));
    }

    #[test]
    fn broken_trees_are_refused() {
        for text in
            ["", "a;", "(a,b", "(a,b));", "(a:x,b);", "(a,b);(a,b);", "('a,b);", "(a,b)(c);", "(a,b),c;", "(a[,b);"]
        {
            assert!(parse_newick(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::random::seeded_cases(5000))]
        #[test]
        fn any_text_gives_a_sound_tree_or_an_error(text in "\\([((()))a,,,:1.'é\\[\\]; ]{0,14}") {
            if let Ok((tree, labels)) = parse_newick(&text) {
                prop_assert_eq!(labels.len(), tree.size());
                prop_assert!(Tree::new(tree.parents, tree.lengths).is_ok());
            }
        }
    }
}
