//! Trains a study's runs, each in a process of its own, so that no failure takes another run with it.

use std::{
    ffi::OsString,
    fs::{self, File},
    io::{Seek, Write},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use cil_deploy::{DirectoryLock, files::replace_file};
use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};

use crate::{
    Assignment, Run, Status, Study,
    folder::{FAILURE, LOG},
    report::claim_directory,
    write_report,
};

const REPORT_EVERY: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

pub struct Runner<'a> {
    pub study: &'a Study,
    /// The runs to train, over all parts.
    pub runs: Vec<&'a Run>,
    pub out: &'a Path,
    /// Followed by a run's folder, this trains the [`Assignment`] on its input.
    pub command: Vec<OsString>,
    /// Runs at a time.
    pub jobs: usize,
    /// This process takes the runs whose number leaves `part` when divided by `parts`.
    pub part: usize,
    pub parts: usize,
}

impl Runner<'_> {
    fn folder(&self, run: &Run) -> PathBuf {
        self.out.join(self.study.folder_of(run))
    }

    /// Locks this part of the study.
    pub fn acquire_lock(&self) -> Result<DirectoryLock> {
        let shown = self.out.display();
        claim_directory(self.out)?;
        let lock = DirectoryLock::acquire(self.out, &format!(".part-{}", self.part));
        let lock = lock.with_context(|| format!("cannot use {shown} as a study's directory"))?;
        lock.with_context(|| format!("another process is running the study in {shown}"))
    }

    /// Trains what is not finished, and writes the report now and then. Fails at the end if a run has.
    pub fn run(&self, lock: &DirectoryLock) -> Result<()> {
        let shown = self.out.display();
        let stop = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_shutdown(signal, 1, stop.clone())?;
            flag::register(signal, stop.clone())?;
        }
        let own = self.runs.iter().copied().skip(self.part).step_by(self.parts);
        let due: Vec<_> = own.clone().filter(|run| !Status::read(self.study, run, self.out).is_complete).collect();
        tracing::info!("{} of {} runs are to do, {} at a time, in {shown}", due.len(), own.count(), self.jobs);
        write_report(self.study, self.out)?;
        let failures = self.train(&due, &stop, lock)?;
        ensure!(!stop.load(Ordering::Relaxed), "stopped; the same command resumes the study");
        if !failures.is_empty() {
            bail!("{} runs failed, and the same command tries them again:\n{}", failures.len(), failures.join("\n"));
        }
        Ok(())
    }

    /// Returns the failures.
    fn train(&self, due: &[&Run], stop: &AtomicBool, lock: &DirectoryLock) -> Result<Vec<String>> {
        let (mut waiting, mut running, mut failures) = (due.iter(), Vec::<(&Run, Child)>::new(), Vec::new());
        let (mut stopping, mut done, mut reported) = (false, 0, Instant::now());
        loop {
            if !stopping && stop.load(Ordering::Relaxed) {
                tracing::info!("the runs save their checkpoints; signal again to quit without them");
                running.iter().for_each(|(_, child)| _ = kill_process(Pid::from_child(child), Signal::TERM));
                stopping = true;
            }
            for run in waiting.by_ref().take(if stopping { 0 } else { self.jobs - running.len() }) {
                running
                    .push((run, self.start(run).with_context(|| format!("cannot start {}", self.study.name_of(run)))?));
            }
            if running.is_empty() {
                return Ok(failures);
            }
            let ended = running.iter_mut().enumerate().find_map(|(at, (_, child))| Some((at, child.try_wait().ok()??)));
            let Some((at, status)) = ended else {
                std::thread::sleep(POLL);
                continue;
            };
            lock.verify()?;
            let (run, _) = running.swap_remove(at);
            let name = self.study.name_of(run);
            done += 1;
            if status.success() {
                tracing::info!("{done} of {}: {name} is finished", due.len());
            } else if !stop.load(Ordering::Relaxed) {
                let cause = self.note_failure(run, status)?;
                tracing::warn!("{done} of {}: {name} failed: {cause}", due.len());
                failures.push(format!("{name}: {cause} (see {})", self.folder(run).join(LOG).display()));
            }
            if reported.elapsed() >= REPORT_EVERY {
                write_report(self.study, self.out)?;
                reported = Instant::now();
            }
        }
    }

    fn start(&self, run: &Run) -> Result<Child> {
        let folder = self.folder(run);
        fs::create_dir_all(&folder)?;
        let _ = fs::remove_file(folder.join(FAILURE));
        let mut input = tempfile::tempfile_in(&folder)?;
        input.write_all(&serde_json::to_vec(&Assignment {
            config: run.config.changes(),
            tests: self.study.list_tests(run),
            episodes: self.study.environments[run.environment].episodes,
            evaluates_random_policy: !self.study.recolorings.is_empty(),
        })?)?;
        input.rewind()?;
        let log = File::options().create(true).append(true).open(folder.join(LOG))?;
        let mut command = Command::new(&self.command[0]);
        // In a group of its own it gets Ctrl-C once, from here.
        command.args(&self.command[1..]).arg(folder).env("CIL_LOG_FORMAT", "text").process_group(0);
        // SAFETY: the hook makes one system call.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Ok(command.stdin(input).stdout(log.try_clone()?).stderr(log).spawn()?)
    }

    fn note_failure(&self, run: &Run, status: ExitStatus) -> Result<String> {
        let log = format!("\n{}", String::from_utf8_lossy(&fs::read(self.folder(run).join(LOG)).unwrap_or_default()));
        let said =
            log.rsplit_once("\nerror: ").map(|(_, cause)| cause.split_whitespace().collect::<Vec<_>>().join(" "));
        // After any other end, the message is that of an earlier attempt.
        let cause =
            said.filter(|_| matches!(status.code(), Some(1 | 2))).unwrap_or_else(|| format!("it ended with {status}"));
        replace_file(&self.folder(run).join(FAILURE), cause.as_bytes())?;
        Ok(cause)
    }
}
