//! The child's life beside that of its actor, which some of these tests run as a process of its own.

use std::{
    env, fs,
    io::{BufRead, BufReader, stdin},
    os::unix::process::CommandExt,
    path::Path,
    process::{Command, Stdio},
    sync::{Arc, atomic::AtomicBool},
    thread,
    time::{Duration, Instant},
};

use cil_core::config::EnvConfig;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

use crate::player::{Player, assert_says, faulty, hosted};

/// Makes an environment, waits for the end of its input, and steps twice.
#[test]
#[ignore = "the other tests run it as their actor"]
fn actor() {
    let (Ok(name), Ok(kwargs)) = (env::var("ACTOR_ENV"), env::var("ACTOR_KWARGS")) else { return };
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::new(AtomicBool::new(false))).unwrap();
    let mut config = EnvConfig { kwargs: kwargs.parse().unwrap(), ..hosted(&name) };
    if let Err(error) = cil_envs::resolve(&mut config) {
        return println!("{error}");
    }
    let mut player = Player::new(&config, 1, 0);
    println!("\nready");
    stdin().lines().count();
    player.step(&[0]).and_then(|_| player.step(&[0])).unwrap();
    println!("stepped");
}

const FAULTY: &str = "gym:tests.samples:Faulty";

fn actor_command(name: &str, kwargs: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", "supervision::actor", "--ignored", "--nocapture"]).process_group(0);
    command.env("ACTOR_ENV", name).env("ACTOR_KWARGS", kwargs);
    command
}

fn printed(command: &mut Command) -> String {
    String::from_utf8(command.output().unwrap().stdout).unwrap()
}

fn wait_until(what: &str, condition: impl Fn() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(20), "{what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Where `Faulty` writes what it has done.
struct Record(TempDir);

impl Record {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn kwargs(&self, fault: &str) -> String {
        format!("fault = '{fault}'\nrecord = {:?}", self.0.path())
    }

    fn has(&self, name: &str) -> bool {
        self.0.path().join(name).exists()
    }

    /// The guardian, the worker, and two helpers.
    fn processes(&self) -> [Pid; 4] {
        let ids = fs::read_to_string(self.0.path().join("processes")).unwrap();
        let ids: Vec<_> = ids.split(' ').map(|id| Pid::from_raw(id.parse().unwrap()).unwrap()).collect();
        ids.try_into().unwrap()
    }

    /// A process that has ended has no command line, even before it is reaped.
    fn running(&self) -> usize {
        let runs = |id: &Pid| fs::read(format!("/proc/{id}/cmdline")).is_ok_and(|line| !line.is_empty());
        self.processes().into_iter().filter(runs).count()
    }
}

#[test]
fn the_child_outlives_its_thread_but_not_its_owner() {
    let record = Record::new();
    let config = faulty(&record.kwargs(""));
    let mut player = thread::spawn(move || Player::new(&config, 1, 0)).join().unwrap();
    assert_eq!(player.play(20, 0).len(), 20);
    assert_eq!(record.running(), 4);
    drop(player);
    assert!(record.has("closed"));
    assert_eq!(record.running(), 0);
}

#[test]
fn a_killed_worker_is_reported_and_takes_its_helpers_along() {
    let record = Record::new();
    let mut player = Player::new(&faulty(&record.kwargs("")), 1, 0);
    kill_process(record.processes()[1], Signal::KILL).unwrap();
    assert_says(&player.step(&[0]).unwrap_err(), &["has died", "SIGKILL"]);
    assert_eq!(record.running(), 0);
}

#[test]
fn nothing_outlives_a_killed_actor_even_in_a_hang() {
    let record = Record::new();
    let mut command = actor_command(FAULTY, &record.kwargs("hang"));
    let mut actor = command.stdin(Stdio::null()).stdout(Stdio::null()).spawn().unwrap();
    wait_until("it never hung", || record.has("hanging"));
    assert_eq!(record.running(), 4);
    let maps = fs::read_to_string(format!("/proc/{}/maps", record.processes()[1])).unwrap();
    assert!(maps.contains("/memfd:cil-envs") && !maps.contains("/dev/shm"), "the shared memory has no file");
    kill_process_group(Pid::from_child(&actor), Signal::KILL).unwrap();
    actor.wait().unwrap();
    wait_until("a process is left", || record.running() == 0);
}

#[test]
fn the_signals_that_stop_a_run_leave_the_child_to_the_actor() {
    let record = Record::new();
    let mut command = actor_command(FAULTY, &record.kwargs(""));
    let mut actor = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(actor.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line == "ready"));
    // A terminal signals the foreground group, and a service manager every process.
    kill_process_group(Pid::from_child(&actor), Signal::INT).unwrap();
    record.processes()[..2].iter().for_each(|&id| kill_process(id, Signal::TERM).unwrap());
    assert!(actor.wait().unwrap().success());
    assert!(lines.any(|line| line == "stepped"));
}

#[test]
fn what_an_environment_prints_goes_to_stderr() {
    let output = actor_command(FAULTY, "fault = 'print'").output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(stdout.contains("stepped") && !stdout.contains("from"), "{stdout}");
    assert_eq!(stderr, "from Python\nfrom C\n.{from a descriptor\n");
}

#[test]
fn the_example_is_found_in_the_current_folder_or_on_the_path() {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("examples");
    let elsewhere = tempfile::tempdir().unwrap();
    fs::write(elsewhere.path().join("socket.py"), "raise ImportError('this is not the standard module')").unwrap();
    let example = || actor_command("gym:my_env:MyEnv", "size = 5");
    assert_says(&printed(example().current_dir(&examples)), &["stepped"]);
    assert_says(&printed(example().current_dir(&elsewhere).env("PYTHONPATH", &examples)), &["stepped"]);
}

#[test]
fn a_missing_installation_says_what_to_do() {
    let empty = tempfile::tempdir().unwrap();
    let with_python = |python: &Path| printed(actor_command(FAULTY, "").env("CIL_PYTHON", python));
    assert_says(&with_python(&empty.path().join("python")), &["cannot run", "CIL_PYTHON"]);
    assert_says(&with_python(Path::new("false")), &["its Python, false, has died (exit status: 1)"]);
    assert!(
        Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(empty.path()).status().unwrap().success()
    );
    assert_says(&with_python(&empty.path().join("bin/python")), &["install gymnasium there", "CIL_PYTHON"]);
    let without_dmc = printed(actor_command("dmc:walker-walk", "").env("CIL_HOME", empty.path()));
    assert_says(&without_dmc, &["run `cil setup dmc`"]);
}
