//! A run that is recorded only to be judged. It leaves nothing in the project, even if `ledger` is killed.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::Path;

use ledger_readers::secrets::Redactor;
use ledger_record::wrapper::Wrapper;
use ledger_schemas::{Run, Silent};
use ledger_store::Pending;
use ledger_verify::Observed;

use super::{Output, Recorder, Request, Site};
use crate::{Error, Project};

/// How much of the end of a command's output is searched for its last line.
const TAIL_BYTES: i64 = 4096;
const LONGEST_LINE: usize = 200;

/// Runs `request` at `site` with its output set aside, and completes `draft` as `record` would.
pub(crate) fn try_out(
    project: &Project,
    request: &Request,
    site: Site,
    draft: Run,
    wrapper: &mut Wrapper,
) -> Result<Observed, Error> {
    let no_room = || Error::io("make a trial's working folder");
    let folder = tempfile::Builder::new().prefix("ledger-trial-").tempdir();
    let folder = folder.map_err(no_room())?;
    let pending = Pending::create_in(&folder.path().join("pending"))?;
    let log = folder.path().join("output");
    let site = Site {
        output: Output::File(File::create(&log).map_err(no_room())?),
        writes_some_readouts: true,
        ..site
    };
    let recorder = Recorder::new(project, request, &site, &Silent);
    let (mut run, _) = recorder.observe(draft, Some(&pending), None, wrapper)?;
    // The runs that it is compared with were masked and counted in this way.
    project.seal(&mut run)?;
    let last_line = last_line(&log).unwrap_or_default();
    let last_line = last_line.replace(&format!("{}/", site.root.display()), "");
    let last_line = Redactor::from_environment().source(&last_line).into_owned();
    Ok(Observed {
        run,
        last_line: last_line.chars().take(LONGEST_LINE).collect(),
    })
}

fn last_line(log: &Path) -> io::Result<String> {
    let mut file = File::open(log)?;
    if file.metadata()?.len() > TAIL_BYTES as u64 {
        file.seek(SeekFrom::End(-TAIL_BYTES))?;
    }
    let mut tail = Vec::new();
    file.read_to_end(&mut tail)?;
    let tail = String::from_utf8_lossy(&tail);
    let line = tail.trim_end().rsplit(['\n', '\r']).next();
    Ok(line.unwrap_or_default().trim().to_owned())
}
