//! An evaluation whose one score is `A*B + B*C + C*A` plus the numbers in `data/`, so that two harmless edits can meet.

use std::fs;

use super::Dice;
use crate::review::team::Team;

/// The settings lie far enough apart for git to merge edits to each.
const LIBRARY: &str = "A=0\n#\n#\n#\nB=0\n#\n#\n#\n";
const SHELL: &str = r#"C=0
#
#
. ./lib.sh
sum=$((A * B + B * C + C * A + 1))
for file in data/*.txt; do read -r number < "$file"; sum=$((sum + number)); done
echo "{\"id\":\"q\",\"token_ids\":[1],\"logprobs\":[-$sum.37]}" >> "$LEDGER_READOUTS"
"#;
const PYTHON: &str = r#"C=0
#
#
import glob, os
from lib import A, B
total = A * B + B * C + C * A + 1 + sum(int(open(file).read()) for file in glob.glob("data/*.txt"))
with open(os.environ["LEDGER_READOUTS"], "a") as out:
    out.write('{"id":"q","token_ids":[1],"logprobs":[-%d.37]}\n' % total)
"#;

#[derive(Clone, Copy)]
pub enum Language {
    /// Its files are declared.
    Shell,
    /// Its files are found by the hook.
    Python,
}

#[derive(Clone, Copy)]
pub struct Toy(pub Language);

impl Toy {
    /// The script and its library.
    fn sources(self) -> [&'static str; 2] {
        match self.0 {
            Language::Shell => ["eval.sh", "lib.sh"],
            Language::Python => ["eval.py", "lib.py"],
        }
    }

    pub fn write(self, team: &Team) {
        let [script, library] = self.sources();
        let text = match self.0 {
            Language::Shell => SHELL,
            Language::Python => PYTHON,
        };
        team.write(script, text)
            .write(library, LIBRARY)
            .write("data/first.txt", "1\n");
    }

    pub fn paths(self) -> String {
        self.sources().join(" ") + " data"
    }

    pub fn record(self) -> &'static str {
        match self.0 {
            Language::Shell => {
                "ledger record --name eval --input lib.sh --input data -- sh eval.sh"
            }
            Language::Python => "ledger record --name eval -- python3 -B eval.py",
        }
    }

    /// Prints the true readout, with no `ledger` involved.
    pub fn truth(self) -> &'static str {
        match self.0 {
            Language::Shell => "LEDGER_READOUTS=/dev/stdout sh eval.sh",
            Language::Python => "LEDGER_READOUTS=/dev/stdout python3 -B -S eval.py",
        }
    }

    /// All that the score depends on, as one text.
    pub fn files(self, team: &Team) -> String {
        let data = fs::read_dir(team.path("data")).unwrap();
        let mut paths: Vec<String> = data
            .map(|file| format!("data/{}", file.unwrap().file_name().display()))
            .collect();
        paths.extend(self.sources().map(str::to_owned));
        paths.sort();
        paths
            .iter()
            .map(|path| format!("{path}\n{}", team.read(path)))
            .collect()
    }

    /// Makes a random edit, and describes it.
    pub fn edit(self, team: &Team, dice: &mut Dice) -> String {
        let [script, library] = self.sources();
        let number = dice.below(3);
        match dice.below(10) {
            0..5 => {
                let (path, name) = dice.pick(&[(library, "A="), (library, "B="), (script, "C=")]);
                let set = |line: &str| {
                    if line.starts_with(name) {
                        format!("{name}{number}\n")
                    } else {
                        format!("{line}\n")
                    }
                };
                team.write(path, team.read(path).lines().map(set).collect::<String>());
                format!("set {name}{number}")
            }
            5..7 => {
                let path = dice.pick(&[script, library]);
                team.write(path, format!("{}# note {number}\n", team.read(path)));
                format!("comment in {path}")
            }
            7..9 => {
                let path = dice.pick(&["data/second.txt", "data/third.txt"]);
                if fs::remove_file(team.path(path)).is_ok() {
                    return format!("remove {path}");
                }
                team.write(path, format!("{number}\n"));
                format!("add {path} with {number}")
            }
            _ => {
                team.write("README.md", format!("{number}\n"));
                "edit README.md".to_owned()
            }
        }
    }
}
