//! Which fields differ between honest runs and say nothing of them: clocks, ids, hosts, places for output, labels.

use super::{Field, INPUTS, MODEL_PARTS};
use crate::fact::{Name, looks};

/// Words that say which run or process a field is of. They may stand before any kind of name below.
const OF_THE_RUN: &str = "run job eval evaluation test benchmark bench experiment exp session request req response call \
    process execution launch invocation report event trace span batch container slurm pbs wandb mlflow server client \
    worker master local current last first";
const CLOCK_WORDS: &str = "timestamp ts t t0 t1 time date datetime when now at on start started begin end ended finish \
    finished completed created creation updated modified generated saved submitted utc unix epoch iso s ms ns";
const HOST_WORDS: &str =
    "host hostname node nodename nodelist machine partition ip port pid ppid username";
const ADDRESS_WORDS: &str = "url endpoint address addr base api target";
/// Words that say that a path is where a run writes or lives, and not what it reads.
const PLACE_WORDS: &str = "output outputs out outfile outdir save log logs logging cache tmp temp result results report \
    artifact artifacts cwd pwd workdir work working venv executable lock";
const PATH_WORDS: &str =
    "dir directory folder path file filename root python environment hf json jsonl csv";
const LABELS: &str = "note notes comment comments description purpose title tags author owner run_name run_tag \
    experiment_name exp_name job_name";

impl Field<'_> {
    pub(super) fn is_incidental(&self) -> bool {
        // The date of a dataset or the id of a checkpoint says which one it is.
        if self.is_about_subject() {
            return false;
        }
        let name = self.own_name();
        self.is_clock()
            || self.is_run_id(&name)
            || self.is_host(&name)
            || self.is_address()
            || self.is_place(&name)
    }

    fn is_about_subject(&self) -> bool {
        let is_subject =
            |name: &Name| name.has(MODEL_PARTS) || (name.has(INPUTS) && !name.is("data"));
        let in_subject = self
            .parents
            .last()
            .is_some_and(|parent| is_subject(parent) && !parent.has("output"));
        let is_target_address = self.key.starts("target") && self.text().contains("://");
        (is_subject(self.key) && !is_target_address)
            || in_subject
            || self.key.has("cutoff snapshot release")
    }

    /// A key such as `id` or `path` means nothing without its parent's: `job.id`, `artifact.path`.
    fn own_name(&self) -> Name {
        match self.parents.last() {
            Some(parent) if self.key.is("id name path dir file") => parent.join(self.key),
            _ => self.key.clone(),
        }
    }

    fn is_clock(&self) -> bool {
        let is_whole_name =
            self.key.is_made_of(&[CLOCK_WORDS, OF_THE_RUN]) && self.key.has(CLOCK_WORDS);
        let is_monotonic = self.key.is("timestamp ts") && self.value.is_number();
        let ends_as_clock = self.key.ends("at timestamp time ts utc unix");
        is_monotonic
            || (is_whole_name && looks::is_date(self.value))
            || (ends_as_clock && looks::is_moment(self.value))
    }

    fn is_run_id(&self, name: &Name) -> bool {
        let is_word = self.value.is_u64() || looks::is_one_word(self.text());
        // `run_id` can be nothing else. `eval_id` may name a test set, so there the value must look drawn.
        let is_sure = name.ends("run_id job_id request_id session_id response_id")
            && name.is_made_of(&[OF_THE_RUN, "id array"]);
        let is_id = name.is_made_of(&[OF_THE_RUN, "id uid uuid guid name"]) || self.key.is("id");
        let is_drawn_id = is_id && looks::is_fresh_id(self.text());
        (is_sure && is_word) || is_drawn_id || (name.ends("id uuid") && looks::is_uuid(self.text()))
    }

    fn is_host(&self, name: &Name) -> bool {
        let is_host = name.has(HOST_WORDS) && name.is_made_of(&[HOST_WORDS, OF_THE_RUN, "name id"]);
        let is_numbered = name.ends("port pid ppid id") && self.value.is_u64();
        let is_named =
            self.value.is_string() && self.number().is_none() && !self.text().contains('\n');
        // `user` may be a prompt, and `machine` an architecture.
        let is_account = self.key.is("user")
            && !self.is_in_row
            && self.parents.len() < 2
            && looks::is_one_word(self.text());
        (is_host && !name.is("machine") && (is_numbered || is_named))
            || is_account
            || self.key.is("load_avg loadavg")
    }

    fn is_address(&self) -> bool {
        let text = self.text();
        let is_url = text.starts_with("http://") || text.starts_with("https://");
        is_url && self.key.is_made_of(&[ADDRESS_WORDS, OF_THE_RUN])
    }

    fn is_place(&self, name: &Name) -> bool {
        let is_run_folder =
            name.ends("dir directory folder") && name.starts("run job experiment exp");
        let is_place = name.has(PLACE_WORDS) || is_run_folder;
        let is_path = looks::is_path(self.text())
            || (name.ends("dir directory folder") && looks::is_one_word(self.text()));
        // In a row, a bare `output` that happens to look like a path is what the model wrote.
        let may_be_output = self.is_in_row && !name.has(PATH_WORDS);
        is_place
            && is_path
            && !may_be_output
            && name.is_made_of(&[PLACE_WORDS, PATH_WORDS, OF_THE_RUN])
    }

    /// Prose for people, and the version of the file's own format.
    pub(super) fn is_label(&self) -> bool {
        let is_prose = self.own_name().is(LABELS) && self.value.is_string() && !self.is_in_row;
        // A tool's own account of its version, such as `uv: "uv 0.9.0"`.
        let is_tool = self
            .text()
            .split_once(' ')
            .is_some_and(|(tool, _)| self.key.is(tool));
        let is_of_task = self.mentions("task tasks tool tools function rubric judge");
        let is_label = is_prose || is_tool || self.key.is("schema_version format_version");
        is_label && !self.is_about_subject() && !is_of_task
    }

    /// A harness that saves its whole environment lists the shell's own variables beside those that matter.
    pub(super) fn is_shell_variable(&self) -> bool {
        const SHELL: &str = "path home shell term lang display logname shlvl oldpwd tmux virtual_env conda_prefix editor \
            pager mail ls_colors hf_home ld_library_path pythonpath";
        let is_of_shell = self.key.is(SHELL) || self.key.starts("ssh xdg lc dbus vscode");
        is_of_shell
            && self
                .parents
                .last()
                .is_some_and(|parent| parent.has("env environ environment"))
    }
}
