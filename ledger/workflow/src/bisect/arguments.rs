//! Two command lines, lined up so that each argument can be taken from either.

use similar::{Algorithm, DiffTag, capture_diff_slices};

/// One place in the command line: a word, or a flag with its value. A side that lacks it has no words.
pub(super) type Slot = [Vec<String>; 2];

/// The slots of two commands, in an order that gives back each when all are taken from it.
pub(super) fn line_up(a: &[String], b: &[String]) -> Vec<Slot> {
    let (a, b) = (arguments(a), arguments(b));
    let [keys_a, keys_b] =
        [&a, &b].map(|all| all.iter().map(|words| key(words)).collect::<Vec<_>>());
    let mut slots = Vec::new();
    for operation in capture_diff_slices(Algorithm::Myers, &keys_a, &keys_b) {
        let (tag, of_a, of_b) = operation.as_tag_tuple();
        let (mut old, mut new) = (a[of_a].iter().peekable(), b[of_b].iter().peekable());
        while old.peek().is_some() || new.peek().is_some() {
            // Two different flags are two changes, and a plain word in place of another is one.
            let pair = match (old.peek(), new.peek()) {
                _ if tag == DiffTag::Equal => [old.next(), new.next()],
                (Some(words), _) if is_named(words) => [old.next(), None],
                (_, Some(words)) if is_named(words) => [None, new.next()],
                _ => [old.next(), new.next()],
            };
            slots.push(pair.map(|words| words.map_or_else(Vec::new, |words| words.to_vec())));
        }
    }
    slots
}

/// The command's words in groups: a flag takes the plain word after it for its value.
fn arguments(command: &[String]) -> Vec<&[String]> {
    let (mut groups, mut rest) = (Vec::new(), command);
    while let [word, after @ ..] = rest {
        let may_take_value = is_flag(word) && word != "--" && !word.contains('=');
        let takes_value = may_take_value && after.first().is_some_and(|next| !is_flag(next));
        let (group, others) = rest.split_at(1 + usize::from(takes_value));
        groups.push(group);
        rest = others;
    }
    groups
}

fn is_flag(word: &str) -> bool {
    word.len() > 1 && word.starts_with('-') && word.parse::<f64>().is_err()
}

/// Whether it is a flag, or an assignment such as `model.dtype=bf16`.
fn is_named(words: &[String]) -> bool {
    is_flag(&words[0]) || key(words) != words[0]
}

/// What says that two arguments set the same thing.
fn key(words: &[String]) -> &str {
    match words[0].split_once('=') {
        Some((name, _)) if !name.contains(char::is_whitespace) => name,
        _ => &words[0],
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn changes(a: &str, b: &str) -> Vec<String> {
        let commands = [a, b].map(|line| line.split(' ').map(str::to_owned).collect::<Vec<_>>());
        let slots = line_up(&commands[0], &commands[1]);
        for (side, command) in commands.iter().enumerate() {
            let whole: Vec<String> = slots.iter().flat_map(|slot| slot[side].clone()).collect();
            assert_eq!(&whole, command);
        }
        let changed = slots.iter().filter(|[a, b]| a != b);
        changed
            .map(|[a, b]| format!("{} > {}", a.join(" "), b.join(" ")))
            .collect()
    }

    #[test]
    fn a_flag_moves_with_its_value_and_apart_from_its_neighbours() {
        assert_eq!(
            changes(
                "python a.py --n 1 --shift -1 --fast lr=1 --k=2",
                "python b.py --n 2 --shift -2 --fast lr=1 --k=3 --new x --flag"
            ),
            [
                "a.py > b.py",
                "--n 1 > --n 2",
                "--shift -1 > --shift -2",
                "--k=2 > --k=3",
                " > --new x",
                " > --flag"
            ]
        );
    }

    #[test]
    fn one_flag_in_place_of_another_is_two_changes() {
        assert_eq!(
            changes("run x=1 in --old", "run y=1 out --new 3"),
            ["x=1 > ", " > y=1", "in > out", "--old > ", " > --new 3"]
        );
    }
}
