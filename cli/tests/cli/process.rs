//! Starting `cil` in a scratch folder.

use std::{
    fs,
    io::{Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    path::{Path, PathBuf},
    process::{Child, Command},
    time::{Duration, Instant},
};

use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

const PATIENCE: Duration = Duration::from_secs(400);
/// A run of twelve rollouts, with truncations and every part of the state in play.
pub const SHORT: &str = "lava-river --device cpu --set steps=6144 --set env.count=32 --set algo.unroll=16 \
    --set env.time_limit=20 --set cil.channels=[1,1,1] --set cil.mix=4 --set algo.normalize_rewards=true";

pub struct Scratch(TempDir);

/// Killed when dropped.
pub struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

pub fn wait_for<T>(what: &str, mut find: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = find() {
            return found;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// On `host`, an address of loopback that no other test uses, so that the port stays free across restarts.
pub fn free_addresses<const COUNT: usize>(host: &str) -> [SocketAddr; COUNT] {
    [(); COUNT].map(|()| TcpListener::bind((host, 0)).unwrap()).map(|listener| listener.local_addr().unwrap())
}

/// The variable's value if it is set, which makes a long check of a quick test.
pub fn effort(variable: &str, quick: u64) -> u64 {
    std::env::var(variable).map_or(quick, |text| text.parse().unwrap())
}

impl Scratch {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With the module `contract_envs` in its directory.
    pub fn with_contract_envs() -> Self {
        let scratch = Self::new();
        fs::write(scratch.path("contract_envs.py"), include_str!("contract_envs.py")).unwrap();
        scratch
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn start_with(&self, arguments: &str, variables: &[(&str, &str)]) -> Process {
        self.spawn(Command::new(env!("CARGO_BIN_EXE_cil")), arguments, variables)
    }

    /// `command` must execute `cil` with the `arguments` that are appended to it.
    pub fn spawn(&self, mut command: Command, arguments: &str, variables: &[(&str, &str)]) -> Process {
        let [stdout, stderr] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        // Cargo sets the library path, and users do not.
        command
            .env_remove("LD_LIBRARY_PATH")
            .env_remove("CIL_TOKEN")
            .envs(variables.iter().copied())
            .current_dir(&self.0);
        command.args(arguments.split_whitespace()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Process { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub fn start(&self, arguments: &str) -> Process {
        self.start_with(arguments, &[])
    }

    /// The output of a call that must succeed.
    pub fn run(&self, arguments: &str) -> String {
        self.start(arguments).succeeds()
    }

    pub fn json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run(&format!("{arguments} --json"))).unwrap()
    }

    pub fn weights_hash(&self, run: &str) -> String {
        let summary: Value = serde_json::from_slice(&fs::read(self.path(run).join("summary.json")).unwrap()).unwrap();
        summary["weights_sha256"].as_str().unwrap().into()
    }

    /// The `step` of each whole line of the run's metrics so far.
    pub fn logged_steps(&self, run: &str) -> Vec<u64> {
        let text = fs::read_to_string(self.path(run).join("metrics.jsonl")).unwrap_or_default();
        text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok()?["step"].as_u64()).collect()
    }
}

impl Process {
    pub fn log(&self) -> String {
        fs::read_to_string(&self.stderr).unwrap()
    }

    /// The rest of the first log line that has `text`, once it is there.
    pub fn logs(&mut self, text: &str) -> String {
        wait_for(text, || {
            let (exited, log) = (self.child.try_wait().unwrap().is_some(), self.log());
            let rest = log.split_once(text).and_then(|(_, rest)| rest.split_once('\n')).map(|(rest, _)| rest.into());
            assert!(rest.is_some() || !exited, "it ended without `{text}`:\n{log}");
            rest
        })
    }

    pub fn address(&mut self, service: &str) -> String {
        self.logs(&format!("serving {service} on ")).replace("http://", "")
    }

    /// The status and body of a GET from the `--http` listener. Each of `headers` ends in CRLF.
    pub fn request(&mut self, path: &str, headers: &str) -> (u16, Vec<u8>) {
        let (mut stream, mut response) = (TcpStream::connect(self.address("metrics")).unwrap(), Vec::new());
        write!(stream, "GET {path} HTTP/1.0\r\n{headers}\r\n").unwrap();
        stream.read_to_end(&mut response).unwrap();
        let body = response.windows(4).position(|four| four == b"\r\n\r\n").unwrap() + 4;
        (str::from_utf8(&response[9..12]).unwrap().parse().unwrap(), response.split_off(body))
    }

    /// The body of a successful one.
    pub fn get(&mut self, path: &str) -> Option<String> {
        let (status, body) = self.request(path, "");
        (status == 200).then(|| String::from_utf8(body).unwrap())
    }

    pub fn metric(&mut self, name: &str) -> Option<f64> {
        self.get("/metrics")?.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.parse().ok())
    }

    pub fn signal(&self, signal: i32) {
        // SAFETY: the child is ours and has not been waited for, so its id is still its own.
        assert_eq!(unsafe { libc::kill(self.child.id() as i32, signal) }, 0);
    }

    /// Whether it is still there. It must not have failed.
    pub fn is_running(&mut self) -> bool {
        let status = self.child.try_wait().unwrap();
        assert!(status.is_none_or(|status| status.success()), "{status:?}:\n{}", self.log());
        status.is_none()
    }

    /// From now on, allocations fail once its data has grown by `room`.
    pub fn cap_memory(&self, room: u64) {
        let cap = self.memory_bytes("VmData:") + room;
        let limit = libc::rlimit { rlim_cur: cap, rlim_max: cap };
        // SAFETY: as in `signal`, and the limit outlives the call.
        let outcome = unsafe { libc::prlimit(self.child.id() as i32, libc::RLIMIT_DATA, &limit, std::ptr::null_mut()) };
        assert_eq!(outcome, 0);
    }

    pub fn peak_memory_bytes(&self) -> u64 {
        self.memory_bytes("VmHWM:")
    }

    fn memory_bytes(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once(field).unwrap().1.split_whitespace().next().unwrap().parse::<u64>().unwrap() << 10
    }

    fn ends_with(&mut self, code: i32) {
        let status = wait_for("the process to end", || self.child.try_wait().unwrap());
        assert!(status.code() == Some(code) && !self.log().contains("panicked"), "{status}:\n{}", self.log());
    }

    pub fn succeeds(mut self) -> String {
        self.ends_with(0);
        fs::read_to_string(&self.stdout).unwrap()
    }

    /// With one message, which has `cause` in it. Returns the output.
    #[track_caller]
    pub fn fails(mut self, code: i32, cause: &str) -> String {
        self.ends_with(code);
        let log = self.log();
        assert!(log.contains(cause) && log.lines().filter(|line| line.starts_with("error:")).count() == 1, "{log}");
        fs::read_to_string(&self.stdout).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
